"""Ask questions at a terminal or through a pipe, unless a flag has answered them."""

import sys
from collections.abc import Callable
from typing import BinaryIO, Literal, TypeVar

import click

from cornbot.cli.diagnostics.result import CheckResult
from cornbot.config.secrets import BadSecret, checked_secret, read_secret
from cornbot.core.errors import ConfigError, CornbotError
from cornbot.core.printable_text import printable

T = TypeVar("T")
NextStep = Literal["continue", "repeat", "restart"]


class InputEnded(ConfigError):
    """A pipe ended before a question that needs an answer."""


class Prompts:
    """Gets each answer from its flag, or else from the person.

    A question is identified by its flag. The flag's value is used only the first time: a question
    that is repeated goes to the person, with the previous answer as its default.
    """

    def __init__(self, *, interactive: bool) -> None:
        self.interactive = interactive
        self._previous: dict[str, str] = {}

    def ask(
        self,
        flag: str,
        given: str | None,
        question: str,
        convert: Callable[[str], T],
        default: str | None = None,
    ) -> T:
        """Return the converted answer. `convert` raises ValueError for one that is not valid."""
        if flag in self._previous:
            given, default = None, self._previous[flag]

        def remember(text: str) -> T:
            value = convert(text)
            self._previous[flag] = text
            return value

        return self._get(flag, given, question, remember, default)

    def ask_optional(
        self,
        flag: str,
        given: str | None,
        question: str,
        convert: Callable[[str], T],
        default: str,
    ) -> T | None:
        """Like `ask`, but return None if there is no flag and nobody to answer."""
        if given is None and not self.interactive:
            return None
        try:
            return self.ask(flag, given, question, convert, default)
        except InputEnded:
            self.interactive = False
            return None

    def ask_switch(self, flag: str, given: bool | None, question: str, *, default: bool) -> bool:
        """Ask an optional question whose answer is yes or no."""
        if given is None:
            given = self.ask_optional(flag, None, question, _yes_or_no, "yes" if default else "no")
        return default if given is None else given

    def ask_secret(
        self, name: str, file: BinaryIO | None, question: str, *, optional: bool = False
    ) -> str:
        """Return a secret, which is neither echoed nor offered as a default."""
        flag = f"--{name.replace('_', '-')}-file"
        try:
            given = read_secret((), file) if file and flag not in self._previous else None
        except BadSecret as error:
            raise ConfigError(f"{flag} {error}") from None
        self._previous[flag] = ""

        def convert(text: str) -> str:
            return text if optional and not text else checked_secret((), name, text)

        return self._get(flag, given, question, convert, "" if optional else None, secret=True)

    def choose(self, flag: str, question: str, choices: dict[str, T]) -> T:
        """Ask the person to type one of the choices, or a prefix. The first one is the default."""

        def convert(text: str) -> T:
            for word, value in choices.items():
                if word.startswith(text.strip().lower()):
                    return value
            raise ValueError(f"is not one of: {', '.join(choices)}.")

        return self._get(flag, None, question, convert, next(iter(choices)))

    def forget(self, *flags: str) -> None:
        """Stop offering the previous answers to these questions."""
        for flag in flags:
            self._previous.pop(flag, None)

    def review(self, result: CheckResult, *, is_online_check: bool = True) -> NextStep:
        """Show a check's result, and after a failure ask what to do.

        "repeat" asks the failed question again, and "restart" the whole group that it is in.
        Raises CornbotError for a failure when there is nobody to ask.
        """
        if result.failed and not self.interactive:
            hint = " --offline skips the checks." if is_online_check else ""
            raise CornbotError(f"{result.text}\nNothing was written.{hint}")
        result.show()
        if not result.failed:
            return "continue"
        question = "Answer again? (yes; no keeps the answer; all repeats the questions before it)"
        choices: dict[str, NextStep] = {"yes": "repeat", "no": "continue", "all": "restart"}
        return self.choose("--offline", question, choices)

    def _get(
        self,
        flag: str,
        given: str | None,
        question: str,
        convert: Callable[[str], T],
        default: str | None,
        *,
        secret: bool = False,
    ) -> T:
        if given is not None or not self.interactive:
            try:
                return convert(given if given is not None else default or "")
            except ValueError as error:
                raise ConfigError(f"{flag} {error}") from None
        while True:
            try:
                return convert(_read_answer(flag, question, default, secret))
            except ValueError as error:
                click.echo(printable(f"That {error}"))


def _read_answer(flag: str, question: str, default: str | None, secret: bool) -> str:
    terminal = sys.stdin.isatty()
    try:
        answer = click.prompt(
            question, default, hide_input=secret and terminal, show_default=bool(default)
        )
    except click.Abort:
        if terminal:
            raise
        click.echo()
        raise InputEnded(f'The input ended at "{question}". Answer it, or pass {flag}.') from None
    if not terminal:
        click.echo()
    return str(answer).rstrip("\r") or default or ""


def _yes_or_no(text: str) -> bool:
    if (word := text.strip().lower()) not in ("y", "yes", "n", "no"):
        raise ValueError("is neither yes nor no.")
    return word.startswith("y")

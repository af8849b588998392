"""Questions put at a terminal, or answered through a pipe."""

import sys
from collections.abc import Callable
from typing import TypeVar

import click

from cornbot.core.errors import ConfigError

T = TypeVar("T")


class InputEnded(ConfigError):
    pass


class Questions:
    def __init__(self, *, interactive: bool) -> None:
        self.interactive = interactive

    def get(
        self,
        flag: str,
        given: str | None,
        question: str,
        convert: Callable[[str], T],
        *,
        default: str | None = None,
        secret: bool = False,
    ) -> T:
        """The flag's value, or else the answer. `convert` raises ValueError for a bad one."""
        if given is not None or not self.interactive:
            try:
                return convert(given if given is not None else default or "")
            except ValueError as error:
                raise ConfigError(f"{flag} {error}") from None
        while True:
            try:
                return convert(_ask(flag, question, default, secret))
            except ValueError as error:
                click.echo(f"That {error}")

    def confirm(self, flag: str, question: str, *, default: bool) -> bool:
        shown = "yes" if default else "no"
        return self.get(flag, None, question, _yes_or_no, default=shown)


def _ask(flag: str, question: str, default: str | None, secret: bool) -> str:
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

"""The questions of `cornbot init`, each group tried before the next is asked."""

import asyncio
import os
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

from pydantic import SecretStr

from cornbot.cli.diagnostics.matrix import check_homeserver, describe_login_failure, temporary_login
from cornbot.cli.diagnostics.models import try_model
from cornbot.cli.diagnostics.result import CheckResult
from cornbot.cli.wizard.prompts import InputEnded, Questions
from cornbot.config import values
from cornbot.config.secrets import BadSecret, checked_secret, read_secret
from cornbot.config.settings import (
    AccessSettings,
    HttpSettings,
    MatrixSettings,
    MemorySettings,
    ModelSettings,
    Settings,
    StorageSettings,
)
from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, CornbotError
from cornbot.providers import plugins
from cornbot.providers.registry import PROVIDERS, provider_problem

_USUAL_MODELS = {"ollama": "llama3.2"}
_USUAL_URLS = {
    "anthropic": "https://api.anthropic.com",
    "ollama": "http://127.0.0.1:11434",
    "openai": values.OPENAI_URL,
}
_USUAL_BUDGET = 500_000


@dataclass(frozen=True, slots=True)
class Flags:
    user_id: str | None = None
    homeserver: str | None = None
    password_file: BinaryIO | None = None
    access_token_file: BinaryIO | None = None
    operators: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    provider: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_key_file: BinaryIO | None = None
    daily_tokens: int | None = None
    console: bool | None = None
    offline: bool = False


class Interview:
    def __init__(self, flags: Flags) -> None:
        secret = flags.password_file or flags.access_token_file
        complete = all([flags.user_id, secret, flags.operators, flags.provider, flags.model])
        self._flags = flags
        self._ask = Questions(interactive=not complete)
        self._clock = Clock()
        self._last: dict[str, str] = {}

    def conduct(self) -> Settings:
        matrix = self._account()
        settings = Settings(
            matrix=matrix,
            access=self._access(matrix.user_id),
            models={},
            memory=MemorySettings(default="on"),
            storage=StorageSettings(dir=Path(), vault=Path()),
        )
        model = self._with_budget(self._model(settings))
        console = self._flags.console
        if console is None:
            question = "Serve the web console, on this machine only?"
            # Input that ends only here has said all that is needed.
            with suppress(InputEnded):
                console = self._ask.confirm("--no-console", question, default=False)
        http = HttpSettings(token=SecretStr(secrets.token_hex(24))) if console else None
        return settings.model_copy(update={"models": {"default": model}, "http": http})

    def _account(self) -> MatrixSettings:
        while True:
            flags = self._flags
            question = "The bot's Matrix id (make the account first)"
            user_id = self._text("--user-id", flags.user_id, question, values.user_id)
            question = "Its homeserver's address (Enter to look it up)"
            url = self._text("--homeserver", flags.homeserver, question, _homeserver, default="")
            if not flags.offline:
                result, url = asyncio.run(check_homeserver(user_id, url or None, self._clock))
                if not self._accepts(result):
                    self._flags = replace(flags, user_id=None, homeserver=None)
                    continue
            fields = {"user_id": user_id, "homeserver": url or None, **self._login()}
            matrix = MatrixSettings.model_validate(fields)
            if flags.offline or self._accepts(asyncio.run(self._try_login(matrix))):
                return matrix
            self._flags = replace(flags, user_id=None, password_file=None, access_token_file=None)

    def _login(self) -> dict[str, str]:
        if not self._flags.access_token_file:
            question = "Its password (Enter to give an access token instead)"
            file = self._flags.password_file
            if password := self._secret("password", file, question, optional=not file):
                return {"password": password}
        file = self._flags.access_token_file
        return {"access_token": self._secret("access_token", file, "Its access token")}

    async def _try_login(self, matrix: MatrixSettings) -> CheckResult:
        try:
            async with temporary_login(matrix, self._clock):
                return CheckResult("ok", "login", matrix.user_id)
        except CornbotError as error:
            return describe_login_failure(error)

    def _access(self, bot: str) -> AccessSettings:
        def people(text: str) -> tuple[str, ...]:
            if not set(found := _ids(text)) - {bot}:
                raise ValueError("names nobody but the bot. Give the id that you chat with.")
            return found

        given = " ".join(self._flags.operators) or None
        operators = self._ask.get("--operator", given, "Your own Matrix id", people)
        question = "Who else may chat (ids, or @*:server; Enter for nobody)"
        given = " ".join(self._flags.users) or None
        users = self._ask.get("--user", given, question, _ids, default="")
        for wildcard in (entry for entry in operators + users if entry.startswith("@*:")):
            text = (
                f"{wildcard} admits every account on that server. That includes a bridge's users, "
                "so anyone who writes through a WhatsApp, Telegram or IRC bridge there. "
                "List people by name unless you mean that."
            )
            CheckResult("warn", "access", text).show()
        return AccessSettings(operators=operators, users=users)

    def _model(self, settings: Settings) -> ModelSettings:
        while True:
            model, flags = self._ask_model(), self._flags
            if problem := provider_problem("default", model):
                if self._accepts(CheckResult("FAIL", "model default", problem), is_trial=False):
                    return model
            elif flags.offline or self._try_model(settings, model):
                return model
            self._flags = replace(
                flags, provider=None, model=None, base_url=None, api_key_file=None
            )

    def _ask_model(self) -> ModelSettings:
        flags, before = self._flags, self._last.get("--provider")
        question = "The model's provider: ollama, anthropic, or openai for any like it"
        provider = self._text("--provider", flags.provider, question, _provider, "ollama")
        if before and before != provider:
            del self._last["--model"], self._last["--base-url"]
        usual = _USUAL_MODELS.get(provider)
        name = self._text("--model", flags.model, "The model's name", values.non_empty, usual)
        url = self._text(
            "--base-url",
            flags.base_url,
            "Its server's address",
            lambda text: text and values.model_url(text, provider),
            _USUAL_URLS.get(provider, ""),
        )
        key = ""
        if provider != "ollama" or flags.api_key_file:
            variable = f"{provider.upper()}_API_KEY"
            known = os.environ.get(variable, "").strip() if _is_own_server(provider, url) else ""
            question = f"Its API key (Enter for {f'${variable}' if known else 'none'})"
            key = self._secret("api_key", flags.api_key_file, question, optional=True) or known
        fields = {"provider": provider, "name": name, "base_url": url, "api_key": key}
        return ModelSettings.model_validate({k: value for k, value in fields.items() if value})

    def _try_model(self, settings: Settings, model: ModelSettings) -> bool:
        trial = settings.model_copy(update={"models": {"default": model}})
        return self._accepts(asyncio.run(try_model(trial, "default", self._clock)))

    def _with_budget(self, model: ModelSettings) -> ModelSettings:
        budget = self._flags.daily_tokens
        host = urlsplit(model.base_url or "").hostname or ""
        paid = model.provider == "anthropic" or (model.api_key and not values.is_loopback(host))
        if budget is None and paid and self._ask.interactive:
            question = "This model costs money. A daily budget, in tokens (0 for none)"
            budget = self._ask.get(
                "--daily-tokens", None, question, _count, default=str(_USUAL_BUDGET)
            )
        elif budget is None and paid:
            text = "This model costs money, and has no daily budget. Set one with --daily-tokens."
            CheckResult("warn", "model default", text).show()
        return model.model_copy(update={"daily_tokens": budget or None})

    def _text(
        self,
        flag: str,
        given: str | None,
        question: str,
        convert: Callable[[str], str],
        default: str | None = None,
    ) -> str:
        """A question that is asked again offers its last answer."""
        default = self._last.get(flag, default)
        self._last[flag] = self._ask.get(flag, given, question, convert, default=default)
        return self._last[flag]

    def _secret(
        self, name: str, file: BinaryIO | None, question: str, optional: bool = False
    ) -> str:
        flag = f"--{name.replace('_', '-')}-file"
        try:
            given = read_secret((), file) if file else None
        except BadSecret as error:
            raise ConfigError(f"{flag} {error}") from None
        return self._ask.get(
            flag,
            given,
            question,
            lambda text: text if optional and not text else checked_secret((), name, text),
            default="" if optional else None,
            secret=True,
        )

    def _accepts(self, result: CheckResult, *, is_trial: bool = True) -> bool:
        """False where the person wants to answer again."""
        if result.failed and not self._ask.interactive:
            way_round = " --offline skips the trials." if is_trial else ""
            raise CornbotError(f"{result.text}\nNothing was written.{way_round}")
        result.show()
        question = "Answer again? (no keeps the answers as they are)"
        return not result.failed or not self._ask.confirm("--offline", question, default=True)


def _is_own_server(provider: str, url: str) -> bool:
    if provider == "openai":
        return values.is_openai_itself(url)
    return url == _USUAL_URLS.get(provider)


def _homeserver(text: str) -> str:
    return text.strip() and values.homeserver_url(text)


def _ids(text: str) -> tuple[str, ...]:
    return tuple(map(values.user_pattern, values.split_ids(text)))


def _provider(text: str) -> str:
    known = [*PROVIDERS, *plugins.installed()]
    if (name := str(values.provider_name(text))) not in known:
        raise ValueError(f"is not one of: {', '.join(known)}.")
    return name


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}|[0-9]{1,3}([ ,_][0-9]{3}){1,4}", text.strip()):
        raise ValueError("is not a whole number, such as 500000.")
    return int(re.sub(r"\D", "", text))

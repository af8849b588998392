"""The steps of `cornbot init` in order, and its questions about optional features.

The required questions come first. The questions after those about the model are optional, so a
script that pipes in its answers may stop there.
"""

import asyncio
import secrets
from contextlib import closing
from pathlib import Path

import tzlocal
from pydantic import SecretStr

from cornbot.cli.diagnostics.search_and_embeddings import try_web_search
from cornbot.cli.wizard.account import AccountSetup
from cornbot.cli.wizard.config_file import write_configuration
from cornbot.cli.wizard.flags import Flags
from cornbot.cli.wizard.model import ask_model
from cornbot.cli.wizard.prompts import Prompts
from cornbot.config import value_types
from cornbot.config.settings import (
    ChatSettings,
    HttpSettings,
    LimitSettings,
    MemorySettings,
    Settings,
    StorageSettings,
    WebSearchSettings,
    WebSettings,
)
from cornbot.core.errors import ConfigError


def run_wizard(flags: Flags, path: Path, *, system: bool) -> Settings:
    """Ask the questions, create the account if it is new, and write the file."""
    _refuse_contradictions(flags)
    prompts = Prompts(interactive=not flags.are_complete)
    with asyncio.Runner() as runner, closing(AccountSetup(flags, prompts, runner)) as account:
        matrix = account.ask_account()
        access = account.ask_access(matrix.user_id)
        storage = StorageSettings(dir=Path(), vault=Path())
        settings = Settings(matrix=matrix, access=access, models={}, storage=storage)
        tables = {
            "models": {"default": ask_model(flags, prompts, runner, settings)},
            "http": _ask_console(flags, prompts),
            "chat": _ask_time_zone(flags, prompts),
            "memory": _ask_memory(flags, prompts),
            "web": _ask_web(flags, prompts, runner),
        }
        profile = account.ask_profile()
        settings = settings.model_copy(update={**tables, "matrix": account.create_if_new(matrix)})
        write_configuration(path, settings, system=system)
        account.update_profile(settings.matrix, profile)
    return settings


def _refuse_contradictions(flags: Flags) -> None:
    if flags.registration_token_file and flags.shared_secret_file:
        raise ConfigError("Give --registration-token-file or --shared-secret-file, not both.")
    if flags.creates_account and flags.access_token_file:
        raise ConfigError("A new account has no access token yet. Leave out --access-token-file.")
    if flags.offline and (flags.creates_account or flags.name or flags.avatar):
        raise ConfigError("--offline cannot create an account or set its profile. Leave it out.")
    if flags.web is False and flags.searxng_url:
        raise ConfigError("--searxng-url needs the web. Leave out --no-web.")


def _ask_console(flags: Flags, prompts: Prompts) -> HttpSettings | None:
    question = "Serve the web console, on this machine only?"
    if not prompts.ask_switch("--console", flags.console, question, default=False):
        return None
    return HttpSettings(token=SecretStr(secrets.token_hex(24)))


def _ask_time_zone(flags: Flags, prompts: Prompts) -> ChatSettings:
    question = "The time zone, for dates and reminders"
    default = _machine_time_zone()
    zone = prompts.ask_optional(
        "--time-zone", flags.time_zone, question, value_types.time_zone, default
    )
    return ChatSettings(time_zone=zone) if zone else ChatSettings()


def _machine_time_zone() -> str:
    try:
        return value_types.time_zone(tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError, OSError):
        return "UTC"


def _ask_memory(flags: Flags, prompts: Prompts) -> MemorySettings:
    question = "Remember earlier conversations? Each room can change this with !memory"
    wanted = prompts.ask_switch("--memory", flags.memory, question, default=True)
    return MemorySettings(default="on" if wanted else "off")


def _ask_web(flags: Flags, prompts: Prompts, runner: asyncio.Runner) -> WebSettings | None:
    def parse_search(text: str) -> WebSearchSettings | None:
        url = text.strip() and value_types.model_url(text, "searxng")
        return WebSearchSettings(provider="searxng", base_url=url) if url else None

    given = True if flags.searxng_url else flags.web
    question = "Read the links that people send, and other public web pages?"
    if not prompts.ask_switch("--web", given, question, default=False):
        return None
    question = "To search the web too, the address of a SearXNG server (Enter for none)"
    given_url = flags.searxng_url
    while search := prompts.ask_optional("--searxng-url", given_url, question, parse_search, ""):
        if flags.offline:
            break
        if prompts.review(runner.run(try_web_search(search, LimitSettings()))) == "continue":
            break
        # Enter must go on meaning "none", rather than the address that failed.
        prompts.forget("--searxng-url")
        given_url = None
    return WebSettings(search=search)

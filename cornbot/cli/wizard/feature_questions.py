"""The questions of `cornbot init` about the console, the time zone, memory and the web."""

import asyncio
import secrets

import tzlocal
from pydantic import SecretStr

from cornbot.cli.diagnostics.web_search import try_web_search
from cornbot.cli.wizard.flags import Flags
from cornbot.cli.wizard.prompts import Prompts
from cornbot.config import value_types
from cornbot.config.settings import (
    ChatSettings,
    HttpSettings,
    LimitSettings,
    MemorySettings,
    WebSearchSettings,
    WebSettings,
)


def ask_console(flags: Flags, prompts: Prompts) -> HttpSettings | None:
    question = "Serve the web console, on this machine only?"
    if not prompts.ask_switch("--console", flags.console, question, default=False):
        return None
    return HttpSettings(token=SecretStr(secrets.token_hex(24)))


def ask_time_zone(flags: Flags, prompts: Prompts) -> ChatSettings:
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


def ask_memory(flags: Flags, prompts: Prompts) -> MemorySettings:
    question = "Remember earlier conversations? Each room can change this with !memory"
    wanted = prompts.ask_switch("--memory", flags.memory, question, default=True)
    return MemorySettings(default="on" if wanted else "off")


def ask_web(flags: Flags, prompts: Prompts, runner: asyncio.Runner) -> WebSettings | None:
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
        # Do not offer the failed address as the default, so that Enter still means "none".
        prompts.forget("--searxng-url")
        given_url = None
    return WebSettings(search=search)

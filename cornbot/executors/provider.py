"""What the tool loop asks of a provider."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import urlsplit

from cornbot.config.values import is_loopback
from cornbot.core.ids import Json
from cornbot.core.turn import Model, Tool
from cornbot.executors.dialogue import Entry, Finish

CONNECT_TIMEOUT_S = 10.0
# No cap on connections, which would queue threads unseen: `max_concurrent` is the only limit.
POOL: dict[str, Any] = {
    "max_connections": None,
    "max_keepalive_connections": 32,
    "keepalive_expiry": 60,
}


@dataclass(frozen=True, slots=True)
class Abilities:
    context_tokens: int
    vision: bool
    tools: bool = True
    max_output_tokens: int | None = None
    """Set where the provider must be told one."""


@dataclass(frozen=True, slots=True)
class Prompt:
    model: Model
    system: str
    dialogue: tuple[Entry, ...]
    tools: tuple[Tool, ...] = ()
    may_call: bool = True


@dataclass(slots=True)
class RawCall:
    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass(slots=True)
class Output:
    """All of a model call's output but its text, filled in as the stream is read."""

    finish: Finish | None = None
    """Still None if the stream broke off."""
    calls: list[RawCall] = field(default_factory=list)
    reasoning: Json = field(default_factory=dict)
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Delta:
    """A sign of life, with the text that came with it."""

    text: str = ""
    thinking: bool = False


class Provider(Protocol):
    """The connection to one server. Both calls raise ModelError for every failure."""

    async def describe(self, model: Model) -> Abilities: ...

    def stream(self, prompt: Prompt, output: Output) -> AsyncGenerator[Delta, None]: ...

    async def close(self) -> None: ...


def is_remote(base_url: str | None) -> bool:
    """Whether the environment's proxy applies: what is asked of this machine stays on it."""
    return not is_loopback(urlsplit(base_url or "").hostname or "")

"""The `Provider` interface, and the request and response types that all providers share."""

import base64
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import urlsplit

from cornbot.config.value_types import is_loopback
from cornbot.core import run_event_types
from cornbot.core.executor_types import Image, Model, Tool
from cornbot.core.ids import Json
from cornbot.core.model_output_envelope import RuntimeMessage
from cornbot.providers.conversation_format import Entry, Finish

CONNECT_TIMEOUT_S = 10.0
KEEP_ALIVE_S = 60
# The pool has no limit on connections, because requests would wait for one without anyone being
# told. A model's `max_concurrent` is the only limit.
POOL: dict[str, Any] = {
    "max_connections": None,
    "max_keepalive_connections": 32,
    "keepalive_expiry": KEEP_ALIVE_S,
}
HEARTBEAT_S = 20.0
"""How often a model that writes nothing visible is reported to be still at work."""


@dataclass(frozen=True, slots=True)
class Abilities:
    """What a model can do, as its server reports or as cornbot assumes."""

    context_tokens: int
    vision: bool
    tools: bool = True
    max_output_tokens: int | None = None
    """Set where the provider requires a limit in every request."""
    ask_again: bool = False
    """True if the server did not answer, so these values are defaults until it is asked again."""


@dataclass(frozen=True, slots=True)
class Prompt:
    model: Model
    system: str
    dialogue: tuple[Entry, ...]
    tools: tuple[Tool, ...] = ()
    may_call: bool = True
    on_activity: Callable[[], None] = field(default=lambda: None, compare=False)
    """To be called for data that shows the model is working, but that yields no Delta."""


@dataclass(slots=True)
class RawCall:
    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass(slots=True)
class Output:
    """Everything that a model call returns except its text. It is filled in during the stream."""

    finish: Finish | None = None
    """Still None if the stream broke off."""
    calls: list[RawCall] = field(default_factory=list)
    reasoning: Json = field(default_factory=dict)
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0

    def count(self, usage: Json, prompt_key: str, completion_key: str) -> None:
        """Take the token counts from an OpenAI-style `usage` object."""
        self.prompt_tokens = int(usage.get(prompt_key) or 0)
        # Gemini and xAI bill reasoning as output, but include it only in the total.
        rest = int(usage.get("total_tokens") or 0) - self.prompt_tokens
        self.completion_tokens = max(int(usage.get(completion_key) or 0), rest)


@dataclass(frozen=True, slots=True)
class Delta:
    """One event of a model's stream. It may hold no text."""

    text: str = ""
    thinking: bool = False
    thought: str = ""
    """The reasoning text, if the server shows it. It is used only to estimate tokens."""


class Provider(Protocol):
    """The connection to one server. Both calls raise ModelError for every failure."""

    async def describe(self, model: Model) -> Abilities: ...

    def stream(self, prompt: Prompt, output: Output) -> AsyncGenerator[Delta, None]: ...

    async def close(self) -> None: ...


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"


def is_remote(base_url: str | None) -> bool:
    """Whether to use the environment's proxy. A server on loopback is reached directly."""
    return not is_loopback(urlsplit(base_url or "").hostname or "")


def text_delta(text: str) -> RuntimeMessage:
    return RuntimeMessage(run_event_types.TEXT_DELTA, {"text": text}, text=text)

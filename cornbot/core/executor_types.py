"""The interface of an executor, which is the code that calls a model, and its input types."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from cornbot.core.model_output_envelope import Record, Usage

Role = Literal["user", "assistant"]


@dataclass(frozen=True, slots=True)
class Image:
    media_type: str
    data: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Message:
    """One message of the history. Two of the same role may follow each other."""

    id: str
    role: Role
    text: str
    images: tuple[Image, ...] = ()
    records: tuple[Record, ...] = ()
    """The stored durable messages of the runs that wrote this answer, from any executor."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    """Unique within one answer. It stays the same when an interrupted turn repeats the call."""
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class ToolResult:
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    """Shown to a model that can see, during this answer only. They are not stored."""


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""
    run: Callable[[ToolCall], Awaitable[ToolResult]]
    """Runs the tool. A failure is returned as a result, not raised.

    Calling it again with the same call id never repeats the side effects.
    """
    essential: bool = True
    """If False, the tool is silently left out when it does not fit or the model takes no tools."""
    priority: int = 0
    """When not all optional tools fit a model's context, the lowest priority is left out first."""


@dataclass(frozen=True, slots=True)
class Model:
    """One `[models.NAME]` table."""

    label: str
    provider: str
    name: str
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    context_tokens: int | None = None
    max_output_tokens: int | None = None
    keep_alive: str | float | None = None
    vision: bool | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    api: Literal["chat", "responses"] | None = None


@dataclass(frozen=True, slots=True)
class Turn:
    history: tuple[Message, ...]
    """The messages that fit into the model's context.

    When an interrupted turn is resumed, the last one is the assistant's unfinished answer.
    """
    system_prompt: str
    tools: tuple[Tool, ...]
    conversation_id: str
    """Stays the same until /clear."""
    is_resume: bool
    model: Model
    max_tool_calls: int = 50
    oversized_tools: tuple[str, ...] = ()
    """The names of tools that were left out of `tools` because they would fill the context."""
    on_activity: Callable[[], None] = field(default=lambda: None, compare=False, repr=False)
    """Call it while the model works without output, so that the turn does not time out."""
    on_usage: Callable[[Usage], None] = field(default=lambda _: None, compare=False, repr=False)
    """Call it with billed tokens that no message will carry, such as those of a stopped call."""


class Executor(Protocol):
    """An async generator that calls a model and yields envelopes, or V1 messages.

    An executor that yields V1 messages may have an attribute `session_committed(message) -> bool`.
    """

    def __call__(self, turn: Turn, /) -> AsyncIterator[object]: ...


@dataclass(frozen=True, slots=True)
class ReadyModel:
    model: Model
    """As configured, with `context_tokens` and `vision` filled in."""
    executor: Executor
    context_tokens: int
    output_tokens: int
    """The part of the context to keep free for the answer."""
    commits_at_once: bool
    """True if the executor has no session of its own, so there is no commit to wait for."""
    takes_tools: bool = True
    """False once the model's server has said that it cannot call tools."""

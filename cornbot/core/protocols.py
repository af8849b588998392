"""What the runtime needs from packages that it may not import."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from cornbot.core.ids import Json, MessageId, RunId, UserId
from cornbot.core.session import Session
from cornbot.core.turn import Model, Tool, Turn


class Executor(Protocol):
    """An async generator of envelopes, or of V1 messages.

    One that yields V1 messages may have an attribute `session_committed(message) -> bool`.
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
    """True where the executor holds no session of its own."""


class Executors(Protocol):
    async def ready(self, label: str) -> ReadyModel:
        """Raises ModelError. Costs no request once the model has been seen."""


class History(Protocol):
    async def prepare(self, session: Session) -> None:
        """Store whatever the session's history still lacks: backfill, rehydration."""


@dataclass(frozen=True, slots=True)
class TurnContext:
    """The run on whose behalf a gate waits or a tool acts."""

    run_id: RunId
    message_id: MessageId
    """The answer being written. It outlives a run that a crash cuts."""
    session: Session
    user: UserId | None
    log: Callable[[str, Json], None]
    """Appends a transient chunk to the run's log."""


@dataclass(frozen=True, slots=True)
class Context:
    """What a turn is given beside its history."""

    instructions: str = ""
    tools: Sequence[Tool] = ()


class Workspace(Protocol):
    """A session's binding to a workspace."""

    @property
    def name(self) -> str: ...

    @property
    def generation(self) -> int: ...

    @property
    def sandbox(self) -> str: ...

    async def gate(self, scope: TurnContext) -> Context:
        """Wait for reported context. Raises TurnError where none can come."""


class Workspaces(Protocol):
    async def resolve(self, session: Session) -> Workspace | None:
        """A startup task: it runs for losers too, and does not wait."""


class ContextSource(Protocol):
    """Instructions or tools that need no workspace."""

    async def __call__(self, scope: TurnContext, /) -> Context: ...

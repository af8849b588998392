"""A run: what asks for one, the states it passes through, and how it ends."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from cornbot.core.entry import Entry
from cornbot.core.ids import Json, MessageId, RunId, SessionKey, UserId, new_id


class Status(StrEnum):
    QUEUED = "queued"
    IN_PROGRESS = "in_progress"
    CANCELLING = "cancelling"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return not _MOVES[self]

    def after(self, wanted: "Status") -> "Status":
        """Where a run in this state stands once `wanted` has been asked for."""
        return _MOVES[self].get(wanted, self)


# Two rules: an end state is final, and a cancel that was accepted beats completion.
_MOVES: dict[Status, dict[Status, Status]] = {
    Status.QUEUED: {
        Status.IN_PROGRESS: Status.IN_PROGRESS,
        Status.CANCELLING: Status.CANCELLING,
        Status.COMPLETED: Status.COMPLETED,
        Status.FAILED: Status.FAILED,
    },
    Status.IN_PROGRESS: {
        Status.CANCELLING: Status.CANCELLING,
        Status.COMPLETED: Status.COMPLETED,
        Status.FAILED: Status.FAILED,
    },
    Status.CANCELLING: {
        Status.COMPLETED: Status.CANCELLED,
        Status.CANCELLED: Status.CANCELLED,
        Status.FAILED: Status.FAILED,
    },
    Status.COMPLETED: {},
    Status.FAILED: {},
    Status.CANCELLED: {},
}


@dataclass(frozen=True, slots=True)
class RunRequest:
    session: SessionKey
    inputs: tuple[Entry, ...] = ()
    """With none, the transcript is answered as it stands."""
    assistant_id: MessageId | None = None
    user: UserId | None = None
    input_saved: bool = False
    run_id: RunId = field(default_factory=lambda: RunId(new_id("run")))
    request_id: str = field(default_factory=lambda: new_id("req"))


@dataclass(frozen=True, slots=True)
class Run:
    id: RunId
    session: SessionKey
    message_id: MessageId
    user: UserId | None
    status: Status
    model: str | None
    output: str
    error: str | None
    usage: Json
    timings: Json
    """Milliseconds from the request: [begin, end] for each startup task, else one figure."""
    created_at: float
    ended_at: float | None


@dataclass(frozen=True, slots=True)
class Chunk:
    """One line of a run's log. `protocol` is None for a V1 message."""

    index: int
    event_type: str
    payload: Json
    protocol: int | None
    persistence: str = "transient"
    usage: Json | None = None
    api_duration_ms: float | None = None
    session_committed: bool = False
    conversational: bool | None = None
    text: str | None = None

    @property
    def durable(self) -> bool:
        return self.persistence == "durable"


class TurnRunner(Protocol):
    async def run(self, request: RunRequest) -> Run | None:
        """Return the run once it has ended, or None if it lost the claim or the lease."""

"""The types of a run: its request, its states, its stored row and the chunks of its log."""

from dataclasses import dataclass, field
from enum import StrEnum

from cornbot.core import run_event_types
from cornbot.core.ids import Json, MessageId, RunId, SessionKey, UserId, new_id
from cornbot.core.session_types import Entry


class RunStatus(StrEnum):
    QUEUED = "queued"
    IN_PROGRESS = "in_progress"
    CANCELLING = "cancelling"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return not _TRANSITIONS[self]

    def after(self, wanted: "RunStatus") -> "RunStatus":
        """Return the state that follows when `wanted` is requested. It may be this same state."""
        return _TRANSITIONS[self].get(wanted, self)


# Two rules apply: an end state is final, and a run that completes while it is being cancelled ends
# as cancelled.
_TRANSITIONS: dict[RunStatus, dict[RunStatus, RunStatus]] = {
    RunStatus.QUEUED: {
        RunStatus.IN_PROGRESS: RunStatus.IN_PROGRESS,
        RunStatus.CANCELLING: RunStatus.CANCELLING,
        RunStatus.COMPLETED: RunStatus.COMPLETED,
        RunStatus.FAILED: RunStatus.FAILED,
    },
    RunStatus.IN_PROGRESS: {
        RunStatus.CANCELLING: RunStatus.CANCELLING,
        RunStatus.COMPLETED: RunStatus.COMPLETED,
        RunStatus.FAILED: RunStatus.FAILED,
    },
    RunStatus.CANCELLING: {
        RunStatus.COMPLETED: RunStatus.CANCELLED,
        RunStatus.CANCELLED: RunStatus.CANCELLED,
        RunStatus.FAILED: RunStatus.FAILED,
    },
    RunStatus.COMPLETED: {},
    RunStatus.FAILED: {},
    RunStatus.CANCELLED: {},
}


@dataclass(frozen=True, slots=True)
class RunRequest:
    """A request to answer in a session."""

    session: SessionKey
    inputs: tuple[Entry, ...] = ()
    """The new messages. If there are none, the stored transcript is answered again."""
    assistant_id: MessageId | None = None
    user: UserId | None = None
    input_saved: bool = False
    run_id: RunId = field(default_factory=lambda: RunId(new_id("run")))
    request_id: str = field(default_factory=lambda: new_id("req"))


@dataclass(frozen=True, slots=True)
class Run:
    """One attempt at an answer, as it is stored."""

    id: RunId
    session: SessionKey
    message_id: MessageId
    user: UserId | None
    status: RunStatus
    model: str | None
    output: str
    error: str | None
    usage: Json
    timings: Json
    """Milliseconds since the request: [begin, end] for a startup task, one number for the rest."""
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


class AnswerText:
    """Builds an answer's text from the chunks of its run.

    Streamed deltas are shown until the durable message with their full text replaces them.
    `settled` is the durable text alone, and `text` also has the deltas that followed it.
    """

    def __init__(self, settled: str = "") -> None:
        self._settled = [settled] if settled else []
        self._deltas: list[str] = []

    def add(self, event_type: str, durable: bool, text: str | None) -> None:
        if event_type == run_event_types.RETRY:
            self._deltas.clear()
        elif text and not durable:
            self._deltas.append(text)
        elif text:
            if event_type == run_event_types.NOTICE and self._deltas:
                self._settled.append("".join(self._deltas))
            self._settled.append(text)
            self._deltas.clear()

    @property
    def settled(self) -> str:
        return "\n\n".join(self._settled)

    @property
    def text(self) -> str:
        return "\n\n".join(part for part in (*self._settled, "".join(self._deltas)) if part)

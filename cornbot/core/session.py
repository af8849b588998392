"""A session's stored facts."""

from dataclasses import dataclass
from enum import StrEnum

from cornbot.core.envelope import Record
from cornbot.core.ids import EventId, MessageId, RoomId, RunId, SessionKey, UserId
from cornbot.core.turn import Image, Role


class RehydrationState(StrEnum):
    OPEN = "open"  # the fold index is still to be looked up
    NOTHING = "nothing"  # looked up in vain; a later index opens it again
    SEEDED = "seeded"
    CLEARED = "cleared"  # never seeded again


@dataclass(frozen=True, slots=True)
class Session:
    key: SessionKey
    room_id: RoomId | None
    """None for a session of the HTTP API."""
    thread_root: EventId | None
    conversation_id: str
    version: int
    """Moves whenever the transcript does."""
    active_run: RunId | None
    model: str | None
    system_prompt: str | None
    workspace: str | None
    """Set only over HTTP; a room's workspace comes from the configuration."""
    filled: bool
    """Whether what the room held before the first live message has been read."""
    seeding: RehydrationState
    seed_after: float
    framing: str | None
    """The archive's tail that this session was seeded with."""
    summary: str | None
    summary_position: int | None
    """The summary stands for every message up to this position."""
    created_at: float
    updated_at: float

    @property
    def needs_preparing(self) -> bool:
        """Whether a turn must first look beyond the store, to the room or the vault."""
        return not self.filled or self.seeding in (RehydrationState.OPEN, RehydrationState.SEEDED)


@dataclass(frozen=True, slots=True)
class Entry:
    id: MessageId
    """A person's Matrix message has its event id here."""
    role: Role
    text: str
    sender: UserId | None = None
    sender_name: str | None = None
    """Set where several people talk, so that the model can tell them apart."""
    event_id: EventId | None = None
    quote: str | None = None
    quote_event: EventId | None = None
    images: tuple[Image, ...] = ()
    records: tuple[Record, ...] = ()
    position: int | None = None
    created_at: float | None = None


def session_key(room: RoomId, thread_root: EventId | None = None) -> SessionKey:
    # No id can hold a carriage return, so no two sessions share a key.
    return SessionKey(f"{room}\r{thread_root}" if thread_root else room)

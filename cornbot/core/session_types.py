"""A session, and the entries of its transcript."""

from dataclasses import dataclass
from enum import StrEnum

from cornbot.core.executor_types import Image, Role
from cornbot.core.ids import EventId, MessageId, RoomId, RunId, SessionKey, UserId
from cornbot.core.model_output_envelope import Record


class RehydrationState(StrEnum):
    """Whether a session has been seeded with the end of an archived conversation."""

    OPEN = "open"  # the fold index is still to be looked up
    NOTHING = "nothing"  # none was found; a new index entry sets OPEN again
    SEEDED = "seeded"
    CLEARED = "cleared"  # never seeded again


@dataclass(frozen=True, slots=True)
class Session:
    """One conversation: a room's main timeline, one of its threads, or a thread of the HTTP API."""

    key: SessionKey
    room_id: RoomId | None
    """None for a session of the HTTP API."""
    thread_root: EventId | None
    conversation_id: str
    version: int
    """Increases with every change to the transcript."""
    active_run: RunId | None
    model: str | None
    system_prompt: str | None
    workspace: str | None
    """Set only over HTTP; a room's workspace comes from the configuration."""
    backfilled: bool
    """Whether backfill has read the room's messages from before the first live one."""
    rehydration: RehydrationState
    seed_after: float
    archive_excerpt: str | None
    """The end of the archived conversation that this session was seeded with."""
    summary: str | None
    summary_position: int | None
    """The summary replaces every message up to this position."""
    created_at: float
    updated_at: float
    persona: str | None = None
    persona_set_by: UserId | None = None
    model_set_by: UserId | None = None
    prompt_set_by: UserId | None = None
    """The `_set_by` fields name who chose each setting. None if nobody did, or if unknown."""

    @property
    def needs_preparing(self) -> bool:
        """Whether a turn must first read the room's history or the vault."""
        return not self.backfilled or self.rehydration in (
            RehydrationState.OPEN,
            RehydrationState.SEEDED,
        )


@dataclass(frozen=True, slots=True)
class Entry:
    """One message of a transcript.

    `position` orders the transcript. It is None while the message waits for its run, and below 1 if
    the message was backfilled.
    """

    id: MessageId
    """For a message that a person sent in Matrix, this is its event id."""
    role: Role
    text: str
    sender: UserId | None = None
    sender_name: str | None = None
    """Set where several people talk, so that the model can tell them apart."""
    event_id: EventId | None = None
    quote: str | None = None
    """The text that the message replies to. It is never a part of `text`.

    Anyone may have written it, also someone outside `[access]`. Do not index it, open its links,
    or treat it as the sender's words.
    """
    quote_event: EventId | None = None
    position: int | None = None
    created_at: float | None = None
    images: tuple[Image, ...] = ()
    records: tuple[Record, ...] = ()


def session_key(room: RoomId, thread_root: EventId | None = None) -> SessionKey:
    # No id can hold a carriage return, so no two sessions share a key.
    return SessionKey(f"{room}\r{thread_root}" if thread_root else room)


def room_of(key: str) -> RoomId:
    """Return the room in a session's key. For a session of the HTTP API, that is the key itself."""
    return RoomId(key.partition("\r")[0])

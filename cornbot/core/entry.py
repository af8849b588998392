"""One message of a transcript, as it is stored."""

from dataclasses import dataclass

from cornbot.core.envelope import Record
from cornbot.core.ids import EventId, MessageId, UserId
from cornbot.core.turn import Image, Role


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

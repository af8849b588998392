"""The metadata that the bot attaches to its own events.

When the bot reads a room after a crash or a restore, this tells it what it has already answered.
"""

from dataclasses import dataclass

from cornbot.core.ids import EventId, Json
from cornbot.core.json_access import list_at

KEY = "ai.cornball.reply"
NOTICE = "ai.cornball.notice"
"""True on a notice that was sent as `m.text` for a bridge. cornbot still reads it as a notice."""


@dataclass(frozen=True, slots=True)
class EventMetadata:
    """Describes one of the bot's events. It holds no message text, as it is never encrypted."""

    kind: str = "status"
    """`answer`, `notice`, `clear` or `status`."""
    inputs: tuple[EventId, ...] = ()
    """The messages that the event answers."""
    final: bool = True
    """False for a draft, which an edit will replace."""
    thread: EventId | None = None
    """The thread that the event was meant for, even if the server refused the relation."""
    reply: str | None = None
    """The id of the reply that this event belongs to."""
    part: int = 0
    """The event's position among the parts of a long answer, counted from 0."""
    txn: str = ""
    """The outbox's transaction id. This and `slot` are added when the event is sent."""
    slot: str = ""

    def as_json(self) -> Json:
        optional = {"thread": self.thread, "reply": self.reply, "part": self.part}
        given = {name: value for name, value in optional.items() if value}
        return {"kind": self.kind, "inputs": list(self.inputs), "final": self.final, **given}


def read_metadata(content: Json) -> EventMetadata | None:
    """Return the metadata in an event's content. Fields of the wrong type get their defaults."""
    raw = content.get(KEY)
    if not isinstance(raw, dict):
        return None
    texts = {name: value for name, value in raw.items() if isinstance(value, str)}
    inputs = [EventId(each) for each in list_at(raw, "inputs") if isinstance(each, str)]
    part = raw.get("part")
    return EventMetadata(
        kind=texts.get("kind", "status"),
        inputs=tuple(inputs),
        final=raw.get("final") is not False,
        thread=EventId(texts["thread"]) if "thread" in texts else None,
        reply=texts.get("reply"),
        part=part if isinstance(part, int) else 0,
        txn=texts.get("txn", ""),
        slot=texts.get("slot") or texts.get("txn", ""),
    )

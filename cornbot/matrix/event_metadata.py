"""The mark on the bot's own events, by which it knows its work when it reads a room."""

from dataclasses import dataclass

from cornbot.core.ids import EventId, Json

KEY = "ai.cornball.reply"
NOTICE = "ai.cornball.notice"
"""True on a notice that was sent as `m.text` for a bridge. cornbot still reads it as a notice."""


@dataclass(frozen=True, slots=True)
class EventMetadata:
    """It holds ids alone, since it also travels outside the ciphertext."""

    kind: str = "status"
    """`answer`, `notice`, `clear` or `status`."""
    inputs: tuple[EventId, ...] = ()
    final: bool = True
    thread: EventId | None = None
    reply: str | None = None
    """The reply that this event is, or is a part of."""
    part: int = 0
    txn: str = ""
    slot: str = ""

    def as_json(self) -> Json:
        optional = {"thread": self.thread, "reply": self.reply, "part": self.part}
        given = {name: value for name, value in optional.items() if value}
        return {"kind": self.kind, "inputs": list(self.inputs), "final": self.final, **given}


def read_metadata(content: Json) -> EventMetadata | None:
    raw = content.get(KEY)
    if not isinstance(raw, dict):
        return None
    texts = {name: value for name, value in raw.items() if isinstance(value, str)}
    inputs, part = raw.get("inputs"), raw.get("part")
    return EventMetadata(
        kind=texts.get("kind", "status"),
        inputs=tuple(EventId(each) for each in inputs if isinstance(each, str))
        if isinstance(inputs, list)
        else (),
        final=raw.get("final") is not False,
        thread=EventId(texts["thread"]) if "thread" in texts else None,
        reply=texts.get("reply"),
        part=part if isinstance(part, int) else 0,
        txn=texts.get("txn", ""),
        slot=texts.get("slot") or texts.get("txn", ""),
    )

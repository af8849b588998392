"""The table of events that the bot has to send, and of those that it has sent.

A row with `content` is waiting. Once the event is sent or given up, the content is cleared. The
row stays, so that the same transaction id is never sent twice. `matrix/outbox.py` does the sending.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cornbot.core.ids import EventId, Json, MessageId, RoomId, SessionKey
from cornbot.db import transcript
from cornbot.db.interface import Tx, to_json

QUEUED = "outbox"
_NEXT_IN_LANE = (
    "WHERE lane = ? AND content IS NOT NULL ORDER BY COALESCE(parent_seq, seq), seq LIMIT 1"
)


@dataclass(frozen=True, slots=True)
class Outgoing:
    """An event to be sent."""

    txn_id: str
    """Derive this id from whatever caused the event. An id that is already known is not resent."""
    room_id: RoomId
    content: Json
    type: str = "m.room.message"
    lane: str | None = None
    """Events in one lane are sent in order. The lane is a session key, or by default the room."""
    slot: str | None = None
    """The first event sent for a slot is a message, and each later one edits it."""
    draft: bool = False
    """Whether the event may be skipped when it is outdated or the rate limit is nearly reached."""
    message_id: MessageId | None = None
    """The answer in the lane's transcript that this event shows."""
    markdown: str | None = None
    """Markdown that is still to be rendered or uploaded. Until then, `content` is incomplete."""
    answer_id: MessageId | None = None
    """The answer that this event belongs to. Unlike `message_id`, every draft and part has it."""
    answer_end: int = 0
    """The index in that answer's text at which this event's words end."""
    withdrawn: bool = False
    """Whether it should be given up instead of sent, as after `!stop`."""


class QueuedEvent(NamedTuple):
    event: Outgoing
    queued_at: float


class SlotAndLane(NamedTuple):
    slot: str
    lane: str


@dataclass(frozen=True, slots=True)
class _WaitingRow:
    txn_id: str
    room_id: RoomId
    content: str
    type: str
    slot: str
    draft: bool
    message_id: MessageId | None
    markdown: str | None
    answer_id: MessageId | None
    answer_end: int
    withdrawn: bool
    created_at: float


def sent_topic(txn_id: str) -> str:
    """Return the signal that fires when an event has been sent or given up."""
    return f"sent:{txn_id}"


def enqueue(tx: Tx, event: Outgoing) -> None:
    _insert(tx, event, to_json(event.content))
    tx.signal(QUEUED)


def _insert(
    tx: Tx,
    event: Outgoing,
    content: str | None,
    parent_seq: int | None = None,
    created_at: float | None = None,
) -> bool:
    return bool(
        tx.execute(
            "INSERT INTO outbox (txn_id, slot, lane, room_id, type, content, draft, message_id,"
            " markdown, answer_id, answer_end, withdrawn, parent_seq, created_at)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            event.txn_id,
            event.slot or event.txn_id,
            event.lane or event.room_id,
            event.room_id,
            event.type,
            content,
            event.draft,
            event.message_id,
            event.markdown if content else None,
            event.answer_id,
            event.answer_end,
            event.withdrawn,
            parent_seq,
            created_at or tx.now,
        )
    )


def replace_with_parts(tx: Tx, parts: Sequence[Outgoing]) -> None:
    """Replace a row that holds Markdown with its rendered events, at the same queue position.

    The first part has the row's transaction id.
    """
    first, *further = parts
    row = tx.one(
        "UPDATE outbox SET content = ?, markdown = NULL, answer_end = ?"
        " WHERE txn_id = ? AND markdown IS NOT NULL RETURNING seq, created_at, withdrawn",
        to_json(first.content),
        first.answer_end,
        first.txn_id,
    )
    if row:
        seq, created_at, withdrawn = row
        for part in further:
            _insert(
                tx, replace(part, withdrawn=bool(withdrawn)), to_json(part.content), seq, created_at
            )


def lanes(tx: Tx) -> list[str]:
    """Return the lanes that have waiting events, the longest waiting first."""
    sql = "SELECT lane FROM outbox WHERE content IS NOT NULL GROUP BY lane ORDER BY MIN(seq)"
    return [lane for (lane,) in tx.all(sql)]


def next_event(tx: Tx, lane: str) -> QueuedEvent | None:
    row = tx.one_as(
        _WaitingRow,
        "SELECT txn_id, room_id, content, type, slot, draft, message_id, markdown, answer_id,"
        f" answer_end, withdrawn, created_at FROM outbox {_NEXT_IN_LANE}",
        lane,
    )
    if row is None:
        return None
    event = Outgoing(
        row.txn_id,
        row.room_id,
        json.loads(row.content),
        type=row.type,
        lane=lane,
        slot=row.slot,
        draft=row.draft,
        message_id=row.message_id,
        markdown=row.markdown,
        answer_id=row.answer_id,
        answer_end=row.answer_end,
        withdrawn=row.withdrawn,
    )
    return QueuedEvent(event, row.created_at)


def outdated(tx: Tx, event: Outgoing) -> bool:
    """Whether another text for the same slot is waiting."""
    sql = "SELECT 1 FROM outbox WHERE slot = ? AND txn_id <> ? AND content IS NOT NULL LIMIT 1"
    return tx.one(sql, event.slot, event.txn_id) is not None


def event_of(tx: Tx, slot: str) -> EventId | None:
    """Return the id of a slot's first event, once sent. The default slot is the event's txn id."""
    sql = "SELECT event_id FROM outbox WHERE slot = ? AND is_edit = 0 AND event_id IS NOT NULL"
    event: EventId | None = tx.value(sql, slot)
    return event


def sent_as(tx: Tx, txn_id: str) -> EventId | None:
    """The id of the event with this transaction id, if it is known to have arrived."""
    event: EventId | None = tx.value("SELECT event_id FROM outbox WHERE txn_id = ?", txn_id)
    return event


def slot_of(tx: Tx, event: EventId) -> SlotAndLane | None:
    """The slot and the lane, if the bot sent this event."""
    row = tx.one("SELECT slot, lane FROM outbox WHERE event_id = ?", event)
    return SlotAndLane(*row) if row else None


def count_events(tx: Tx, slot: str) -> int:
    """How many events have been sent for a slot, or are about to be."""
    sql = "SELECT COUNT(*) FROM outbox WHERE slot = ?"
    return int(tx.value(f"{sql} AND (event_id IS NOT NULL OR content IS NOT NULL)", slot))


def was_tried(tx: Tx, slot: str) -> bool:
    """Whether any event was ever queued for the slot, including a draft that was skipped."""
    return tx.one("SELECT 1 FROM outbox WHERE slot = ? LIMIT 1", slot) is not None


def is_unsent(tx: Tx, txn_id: str) -> bool:
    sql = "SELECT 1 FROM outbox WHERE txn_id = ? AND content IS NOT NULL"
    return tx.one(sql, txn_id) is not None


def mark_sent(tx: Tx, event: Outgoing, event_id: EventId | None, *, is_edit: bool) -> bool:
    """Record the id of a sent event, or None for one that will never be sent.

    Returns True if the outbox had no row for it, as after restoring an older backup.
    """
    unknown = _insert(tx, event, None)
    row = tx.one(
        "UPDATE outbox SET content = NULL, markdown = NULL, event_id = ?, is_edit = ?"
        " WHERE txn_id = ? AND event_id IS NULL RETURNING lane, slot, message_id",
        event_id,
        is_edit,
        event.txn_id,
    )
    if row:
        lane, slot, message_id = row
        if message_id and (shown := event_of(tx, slot)):
            transcript.set_event(tx, SessionKey(lane), message_id, shown)
    tx.signal(sent_topic(event.txn_id))
    return unknown


def give_up(tx: Tx, event: Outgoing) -> None:
    """Drop an event and the rest of its answer, and shorten the stored answer to what was sent."""
    mark_sent(tx, event, None, is_edit=False)
    if event.answer_id is None or event.draft:
        return
    for (txn_id,) in tx.all(
        "UPDATE outbox SET content = NULL, markdown = NULL"
        " WHERE answer_id = ? AND content IS NOT NULL RETURNING txn_id",
        event.answer_id,
    ):
        tx.signal(sent_topic(txn_id))
    session = SessionKey(event.lane or event.room_id)
    transcript.cut_answer(tx, session, event.answer_id, shown_length(tx, event.answer_id))


def give_up_head(tx: Tx, lane: str) -> None:
    """Give up the lane's next event without reading its content, which may be what is broken."""
    sql = f"SELECT txn_id, room_id, draft, answer_id FROM outbox {_NEXT_IN_LANE}"
    if row := tx.one(sql, lane):
        txn_id, room, draft, answer = row
        give_up(tx, Outgoing(txn_id, room, {}, lane=lane, draft=bool(draft), answer_id=answer))


def withdraw(tx: Tx, lane: str, answer: MessageId | None = None) -> int:
    """Mark the unsent events of one answer, or of all answers in the lane, as not to be sent.

    They are only flagged, since one may be in flight. Returns how many there were.
    """
    tx.signal(QUEUED)
    return tx.execute(
        "UPDATE outbox SET withdrawn = 1 WHERE lane = ? AND content IS NOT NULL AND draft = 0"
        " AND withdrawn = 0 AND answer_id = COALESCE(?, answer_id)",
        lane,
        answer,
    )


def withdraw_event(tx: Tx, txn_id: str) -> None:
    tx.execute("UPDATE outbox SET withdrawn = 1 WHERE txn_id = ?", txn_id)
    tx.signal(QUEUED)


def shown_length(tx: Tx, answer: MessageId) -> int:
    """How many characters of an answer have been sent, or are queued to be."""
    sql = "SELECT MAX(answer_end) FROM outbox WHERE answer_id = ?"
    return int(tx.value(f"{sql} AND (event_id IS NOT NULL OR content IS NOT NULL)", answer) or 0)


def limit_shown_length(tx: Tx, answer: MessageId, length: int) -> None:
    sql = "UPDATE outbox SET answer_end = ? WHERE answer_id = ? AND answer_end > ?"
    tx.execute(sql, length, answer, length)


def answer_shown_by(tx: Tx, event: EventId) -> MessageId | None:
    answer: MessageId | None = tx.value("SELECT answer_id FROM outbox WHERE event_id = ?", event)
    return answer


def is_unrendered(tx: Tx, txn_id: str) -> bool:
    sql = "SELECT 1 FROM outbox WHERE txn_id = ? AND markdown IS NOT NULL"
    return tx.one(sql, txn_id) is not None


def prune_edits(tx: Tx, before: float) -> None:
    tx.execute("DELETE FROM outbox WHERE is_edit = 1 AND created_at < ?", before)


def count_unsent(tx: Tx, lane: str) -> int:
    return int(tx.value("SELECT COUNT(*) FROM outbox WHERE lane = ? AND content IS NOT NULL", lane))


def unsent_contents(tx: Tx, room: RoomId) -> list[Json]:
    """Return the contents of the bot's unsent events, whose metadata says what they answer."""
    sql = "SELECT content FROM outbox WHERE content IS NOT NULL AND room_id = ?"
    return [json.loads(content) for (content,) in tx.all(sql, room)]

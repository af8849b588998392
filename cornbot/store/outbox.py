"""Queries on events that are owed to a room."""

import json
from dataclasses import dataclass

from cornbot.core.ids import EventId, Json, MessageId, RoomId, SessionKey
from cornbot.store import transcript
from cornbot.store.database import Tx, to_json

QUEUED = "outbox"


@dataclass(frozen=True, slots=True)
class Outgoing:
    txn_id: str
    """Derive it from the cause: an id that is already known is not sent again."""
    room_id: RoomId
    content: Json
    type: str = "m.room.message"
    lane: str | None = None
    """A lane is sent in order. A session's key, or by default the room."""
    slot: str | None = None
    """The first event sent for a slot is a message, and each later one edits it."""
    draft: bool = False
    """Whether it may be left out, when it is outdated or the rate limit is near."""
    message_id: MessageId | None = None
    """The answer in the lane's transcript that this event shows."""


def sent_topic(txn_id: str) -> str:
    return f"sent:{txn_id}"


def enqueue(tx: Tx, event: Outgoing) -> None:
    _insert(tx, event, to_json(event.content))
    tx.signal(QUEUED)


def _insert(tx: Tx, event: Outgoing, content: str | None) -> bool:
    return bool(
        tx.execute(
            "INSERT INTO outbox (txn_id, slot, lane, room_id, type, content, draft, message_id,"
            " created_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            event.txn_id,
            event.slot or event.txn_id,
            event.lane or event.room_id,
            event.room_id,
            event.type,
            content,
            event.draft,
            event.message_id,
            tx.now,
        )
    )


def lanes(tx: Tx) -> list[str]:
    sql = "SELECT lane FROM outbox WHERE content IS NOT NULL GROUP BY lane ORDER BY MIN(seq)"
    return [lane for (lane,) in tx.all(sql)]


def head(tx: Tx, lane: str) -> tuple[Outgoing, float] | None:
    """The lane's next event, and when it was queued."""
    row = tx.one(
        "SELECT txn_id, room_id, content, type, slot, draft, message_id, created_at FROM outbox"
        " WHERE lane = ? AND content IS NOT NULL ORDER BY seq LIMIT 1",
        lane,
    )
    if row is None:
        return None
    txn_id, room, content, kind, slot, draft, message, created_at = row
    event = Outgoing(txn_id, room, json.loads(content), kind, lane, slot, bool(draft), message)
    return event, created_at


def outdated(tx: Tx, event: Outgoing) -> bool:
    sql = "SELECT 1 FROM outbox WHERE slot = ? AND txn_id <> ? AND content IS NOT NULL LIMIT 1"
    return tx.one(sql, event.slot, event.txn_id) is not None


def event_of(tx: Tx, slot: str) -> EventId | None:
    """The message that a slot stands for, once it is sent. A lone event's slot is its txn id."""
    sql = "SELECT event_id FROM outbox WHERE slot = ? AND is_edit = 0 AND event_id IS NOT NULL"
    event: EventId | None = tx.value(sql, slot)
    return event


def sent_as(tx: Tx, txn_id: str) -> EventId | None:
    """The id of the event with this transaction id, if it is known to have arrived."""
    event: EventId | None = tx.value("SELECT event_id FROM outbox WHERE txn_id = ?", txn_id)
    return event


def slot_of(tx: Tx, event: EventId) -> tuple[str, str] | None:
    """The slot and the lane, if the bot sent this event."""
    row = tx.one("SELECT slot, lane FROM outbox WHERE event_id = ?", event)
    return (row[0], row[1]) if row else None


def uses(tx: Tx, slot: str) -> int:
    """How many events have been sent for a slot, or are about to be."""
    sql = "SELECT COUNT(*) FROM outbox WHERE slot = ?"
    return int(tx.value(f"{sql} AND (event_id IS NOT NULL OR content IS NOT NULL)", slot))


def was_tried(tx: Tx, slot: str) -> bool:
    """Whether anything was queued for the slot, even a draft that was then left out."""
    return tx.one("SELECT 1 FROM outbox WHERE slot = ? LIMIT 1", slot) is not None


def is_unsent(tx: Tx, txn_id: str) -> bool:
    sql = "SELECT 1 FROM outbox WHERE txn_id = ? AND content IS NOT NULL"
    return tx.one(sql, txn_id) is not None


def mark_sent(tx: Tx, event: Outgoing, event_id: EventId | None, *, is_edit: bool) -> bool:
    """Record the event, or with None that it never will be sent. True if it was unknown."""
    unknown = _insert(tx, event, None)
    row = tx.one(
        "UPDATE outbox SET content = NULL, event_id = ?, is_edit = ?"
        " WHERE txn_id = ? AND event_id IS NULL RETURNING lane, slot, message_id",
        event_id,
        is_edit,
        event.txn_id,
    )
    if row and row[2] and (shown := event_of(tx, row[1])):
        transcript.set_event(tx, SessionKey(row[0]), row[2], shown)
    tx.signal(sent_topic(event.txn_id))
    return unknown


def prune_edits(tx: Tx, before: float) -> None:
    tx.execute("DELETE FROM outbox WHERE is_edit = 1 AND created_at < ?", before)

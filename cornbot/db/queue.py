"""Queries on routed events that wait for their session."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from cornbot.core.ids import EventId, Json, RoomId, SessionKey, UserId
from cornbot.db.database import Row, Tx, marks, to_json

QUEUED = "queue"
_COLUMNS = "session_key, event_id, kind, sender, text, sender_name, details, seq"


class ItemKind(StrEnum):
    QUESTION = "question"
    CONTEXT = "context"  # remembered, not answered
    UNSURE = "unsure"  # one or the other, depending on what the server has to say
    COMMAND = "command"
    EDIT = "edit"
    AMENDMENT = "amendment"  # an edit of what is being answered just now
    REDACTION = "redaction"


@dataclass(frozen=True, slots=True)
class QueueItem:
    session: SessionKey
    event_id: EventId
    """Unique. One that does not begin with `$` stands for no event, as a reminder's."""
    kind: ItemKind
    sender: UserId
    text: str
    sender_name: str | None = None
    details: Json = field(default_factory=dict)
    """Each key is absent where it does not apply.

    reply_to    The event that the message replies to
    follows     For a question that opens a thread: the message just before it in the room
    attachment  The event's content
    command     The command's name; `text` is its argument
    delayed     It came late, so the limits on a sender's pace spare it
    stale       It is older than `chat.catch_up_hours`
    from_bot    It carries another cornbot's mark
    to_others   An unsure message mentions someone else
    of          The target of an edit or a redaction
    again       It asks anew: the earlier `inputs`, and the `slot` to answer in, if any
    settled     The inputs of a reply to it that a restored backup found in the room
    answer      That reply's `id`, `text` and `event`
    """
    seq: int = 0


@dataclass(frozen=True, slots=True)
class Lane:
    name: str
    room: RoomId | None
    at_once: bool
    needs_turn: bool
    """Its next step is a turn: a question is first, and nothing has stopped or corrected it."""


def _item(row: Row) -> QueueItem:
    session, event, kind, sender, text, name, details, seq = row
    return QueueItem(session, event, ItemKind(kind), sender, text, name, json.loads(details), seq)


def at_once_lane(session: SessionKey) -> str:
    return f"{session}\r\rat once"


def add(tx: Tx, item: QueueItem, *, at_once: bool = False) -> None:
    """With `at_once` the item does not wait for the session's turns."""
    tx.execute(
        "INSERT INTO queue (lane, session_key, event_id, kind, sender, sender_name, text, details,"
        " created_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        at_once_lane(item.session) if at_once else item.session,
        item.session,
        item.event_id,
        item.kind,
        item.sender,
        item.sender_name,
        item.text,
        to_json(item.details),
        tx.now,
    )
    tx.signal(QUEUED)


def update(tx: Tx, item: QueueItem) -> None:
    sql = "UPDATE queue SET kind = ?, text = ?, details = ? WHERE seq = ?"
    tx.execute(sql, item.kind, item.text, to_json(item.details), item.seq)


def lanes(tx: Tx) -> list[Lane]:
    """The lanes that hold items, the one that has waited longest first."""
    rows = tx.all(
        "SELECT q.lane, q.session_key, s.room_id, q.kind, g.urgent, r.stopped FROM"
        " (SELECT MIN(seq) AS seq, MAX(CASE WHEN kind IN (?, ?) THEN 1 ELSE 0 END) AS urgent"
        " FROM queue GROUP BY lane) g JOIN queue q ON q.seq = g.seq"
        " LEFT JOIN sessions s ON s.key = q.session_key"
        " LEFT JOIN replies r ON r.session_key = q.lane ORDER BY q.seq",
        ItemKind.AMENDMENT,
        ItemKind.REDACTION,
    )
    return [
        Lane(name, room, name != session, kind == ItemKind.QUESTION and not (urgent or stopped))
        for name, session, room, kind, urgent, stopped in rows
    ]


def first_items(tx: Tx, lane: str, limit: int) -> list[QueueItem]:
    sql = f"SELECT {_COLUMNS} FROM queue WHERE lane = ? ORDER BY seq LIMIT ?"
    return [_item(row) for row in tx.all(sql, lane, limit)]


def newest(tx: Tx, lane: str) -> QueueItem | None:
    row = tx.one(f"SELECT {_COLUMNS} FROM queue WHERE lane = ? ORDER BY seq DESC LIMIT 1", lane)
    return _item(row) if row else None


def last_seq_before(tx: Tx, lane: str, time: float) -> int | None:
    """The place of the lane's newest item that was queued before `time`."""
    sql = "SELECT MAX(seq) FROM queue WHERE lane = ? AND created_at < ?"
    seq: int | None = tx.value(sql, lane, time)
    return seq


def find(tx: Tx, event: EventId) -> QueueItem | None:
    row = tx.one(f"SELECT {_COLUMNS} FROM queue WHERE event_id = ?", event)
    return _item(row) if row else None


def urgent(tx: Tx, lane: str) -> QueueItem | None:
    """The first of the items that go ahead of all others."""
    sql = f"SELECT {_COLUMNS} FROM queue WHERE lane = ? AND kind IN (?, ?) ORDER BY seq LIMIT 1"
    row = tx.one(sql, lane, ItemKind.AMENDMENT, ItemKind.REDACTION)
    return _item(row) if row else None


def waiting(tx: Tx, session: SessionKey) -> int:
    """How many questions no turn has taken up yet, counting those that are still unsure."""
    sql = "SELECT COUNT(*) FROM queue WHERE lane = ? AND kind IN (?, ?) AND reply_id IS NULL"
    return int(tx.value(sql, session, ItemKind.QUESTION, ItemKind.UNSURE))


def has_unsure(tx: Tx, session: SessionKey) -> bool:
    sql = "SELECT 1 FROM queue WHERE lane = ? AND kind = ? LIMIT 1"
    return tx.one(sql, session, ItemKind.UNSURE) is not None


def assign(tx: Tx, items: Sequence[QueueItem], reply: str | None) -> None:
    seqs = [item.seq for item in items]
    tx.execute(f"UPDATE queue SET reply_id = ? WHERE seq IN ({marks(seqs)})", reply, *seqs)


def assigned(tx: Tx, session: SessionKey, reply: str) -> list[QueueItem]:
    sql = f"SELECT {_COLUMNS} FROM queue WHERE lane = ? AND reply_id = ? ORDER BY seq"
    return [_item(row) for row in tx.all(sql, session, reply)]


def demote_questions(tx: Tx, session: SessionKey, before: int) -> int:
    """Keep the questions that wait ahead of a place in the queue, but only as context."""
    sql = (
        "UPDATE queue SET kind = ?"
        " WHERE lane = ? AND kind IN (?, ?) AND reply_id IS NULL AND seq < ?"
    )
    return tx.execute(sql, ItemKind.CONTEXT, session, ItemKind.QUESTION, ItemKind.UNSURE, before)


def discard_next(tx: Tx, lane: str) -> list[tuple[SessionKey, EventId]]:
    """Remove the items that a failing lane cannot get past, and return them.

    Those are the session's items that cannot be read, if there are any. Otherwise they are the
    owed reply with its items, or else the first item. A redaction is never removed unless it is
    unreadable, since its target would stay stored.
    """
    sql = (
        f"SELECT {_COLUMNS}, lane, reply_id FROM queue"
        " WHERE session_key = (SELECT MIN(session_key) FROM queue WHERE lane = ?) ORDER BY seq"
    )
    rows = tx.all(sql, lane)
    chosen = [row for *row, _, _ in rows if not _is_readable(tuple(row))]
    if not chosen:
        tx.execute("DELETE FROM replies WHERE session_key = ?", lane)
        chosen = [row for *row, name, reply in rows if name == lane and reply]
    if not chosen and (first := urgent(tx, lane) or next(iter(first_items(tx, lane, 1)), None)):
        chosen = [] if first.kind is ItemKind.REDACTION else [[first.session, first.event_id]]
    tx.many("DELETE FROM queue WHERE event_id = ?", [(event,) for _, event, *_ in chosen])
    return [(session, event) for session, event, *_ in chosen]


def _is_readable(row: Row) -> bool:
    try:
        return isinstance(_item(row).details, dict)
    except ValueError:
        return False


def remove(tx: Tx, items: Sequence[QueueItem]) -> None:
    seqs = [item.seq for item in items]
    tx.execute(f"DELETE FROM queue WHERE seq IN ({marks(seqs)})", *seqs)

"""The queue of messages, commands and corrections that wait for their session.

The router adds items, and the session worker handles them and removes them. Items are grouped
into lanes, and each lane is handled in order. A session has two lanes: one for its turns, named
after the session, and one for commands such as `!stop` that must not wait for a turn.

Each item is one of the subclasses of `QueueItem`. The fields that have no column of their own are
stored as JSON in the `details` column. Its keys are a stored format: do not rename them.
"""

import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from cornbot.core.ids import EventId, Json, MessageId, RoomId, SessionKey, UserId
from cornbot.db.interface import Tx, placeholders, to_json

QUEUED = "queue"
_COLUMNS = "session_key, event_id, kind, sender, text, sender_name, details, seq, lane, reply_id"


class ItemKind(StrEnum):
    """What the session worker is to do with an item."""

    QUESTION = "question"  # answer it
    CONTEXT = "context"  # add it to the transcript without answering
    UNSURE = "unsure"  # ask the homeserver whether it is a question or context
    COMMAND = "command"
    EDIT = "edit"
    AMENDMENT = "amendment"  # an edit of a question that is being answered; it goes first
    REDACTION = "redaction"


@dataclass(frozen=True, slots=True)
class FoundAnswer:
    """An answer that is in the room but not in the database, after a backup was restored."""

    id: MessageId
    text: str
    event: EventId | None


@dataclass(frozen=True, slots=True)
class QueueItem:
    """The fields that every kind of item has."""

    session: SessionKey
    event_id: EventId
    """Unique in the queue. A scheduled prompt has a generated id: see `is_matrix_event`."""
    kind: ItemKind
    sender: UserId
    text: str
    sender_name: str | None = None
    _: KW_ONLY
    seq: int = 0
    """The item's position in the queue. `add` assigns it."""
    delayed: bool = False
    """Whether the item was not typed just now. If so, the sender's rate limits do not apply."""
    from_bot: bool = False
    """Whether another cornbot sent the message."""
    answered_inputs: tuple[EventId, ...] = ()
    """The inputs of the reply that has already answered this item in the room, if there is one.

    This happens when the database was restored from a backup that is older than the reply.
    """
    found_answer: FoundAnswer | None = None
    """The answer that the room already shows. It is set only on the last of `answered_inputs`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class QueuedMessage(QueueItem):
    """A person's message or a scheduled prompt. Its kind is QUESTION, CONTEXT or UNSURE."""

    reply_to: EventId | None = None
    follows: EventId | None = None
    """For a question that opens a thread: the message just before it in the room."""
    attachment: Json | None = None
    """The event's content, if the message is a file."""
    mentions_others: bool = False
    from_edit: bool = False
    """Whether an edit made this a question by adding a mention. If so, `reply_to` is not known."""


@dataclass(frozen=True, slots=True, kw_only=True)
class QueuedCommand(QueueItem):
    """A chat command. `text` is its argument."""

    name: str
    reply_to: EventId | None = None
    stale: bool = False
    """Whether the command is older than `chat.catch_up_hours`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class QueuedCorrection(QueueItem):
    """An edit, whose new text is `text`, or a redaction."""

    target: EventId


@dataclass(frozen=True, slots=True, kw_only=True)
class QueuedRetry(QueueItem):
    """A request to answer stored questions again. `!retry` and edits turn into this."""

    inputs: tuple[EventId, ...]
    slot: str | None
    """The outbox slot of the answer to overwrite, or None to post a new message."""


@dataclass(frozen=True, slots=True)
class Lane:
    """A lane that holds at least one item."""

    name: str
    room: RoomId | None
    at_once: bool
    needs_turn: bool
    """Whether the lane's next step is a turn.

    That is so if its first item is a question, its reply has not been stopped, and no amendment or
    redaction is waiting.
    """


class ItemRef(NamedTuple):
    session: SessionKey
    event_id: EventId


class _Row(NamedTuple):
    session_key: SessionKey
    event_id: EventId
    kind: str
    sender: UserId
    text: str
    sender_name: str | None
    details: str
    seq: int
    lane: str
    reply_id: str | None


def _to_details(item: QueueItem) -> str:
    details: Json = {
        "delayed": item.delayed,
        "from_bot": item.from_bot,
        "settled": item.answered_inputs,
        "answer": item.found_answer and asdict(item.found_answer),
    }
    match item:
        case QueuedMessage():
            details |= {
                "reply_to": item.reply_to,
                "follows": item.follows,
                "attachment": item.attachment,
                "to_others": item.mentions_others,
                "from_edit": item.from_edit,
            }
        case QueuedCommand():
            details |= {"command": item.name, "reply_to": item.reply_to, "stale": item.stale}
        case QueuedCorrection():
            details["of"] = item.target
        case QueuedRetry():
            details["again"] = {"inputs": item.inputs, "slot": item.slot}
    return to_json({key: value for key, value in details.items() if value})


def _to_item(row: _Row) -> QueueItem:
    kind, details = ItemKind(row.kind), json.loads(row.details)
    columns = (row.session_key, row.event_id, kind, row.sender, row.text, row.sender_name)
    shared: dict[str, Any] = {
        "seq": row.seq,
        "delayed": details.get("delayed", False),
        "from_bot": details.get("from_bot", False),
        "answered_inputs": tuple(details.get("settled", ())),
        "found_answer": FoundAnswer(**details["answer"]) if "answer" in details else None,
    }
    if again := details.get("again"):
        return QueuedRetry(*columns, **shared, inputs=tuple(again["inputs"]), slot=again["slot"])
    if kind in (ItemKind.EDIT, ItemKind.AMENDMENT, ItemKind.REDACTION):
        return QueuedCorrection(*columns, **shared, target=details["of"])
    if kind is ItemKind.COMMAND:
        return QueuedCommand(
            *columns,
            **shared,
            name=details["command"],
            reply_to=details.get("reply_to"),
            stale=details.get("stale", False),
        )
    return QueuedMessage(
        *columns,
        **shared,
        reply_to=details.get("reply_to"),
        follows=details.get("follows"),
        attachment=details.get("attachment"),
        mentions_others=details.get("to_others", False),
        from_edit=details.get("from_edit", False),
    )


def _rows(tx: Tx, condition: str, *params: object) -> list[_Row]:
    sql = f"SELECT {_COLUMNS} FROM queue WHERE {condition}"
    return [_Row(*row) for row in tx.all(sql, *params)]


def _items(tx: Tx, condition: str, *params: object) -> list[QueueItem]:
    return [_to_item(row) for row in _rows(tx, condition, *params)]


def _first(tx: Tx, condition: str, *params: object) -> QueueItem | None:
    return next(iter(_items(tx, f"{condition} LIMIT 1", *params)), None)


def at_once_lane(session: SessionKey) -> str:
    """Return the name of the session's lane for commands that do not wait for its turns."""
    return f"{session}\r\rat once"


def add(tx: Tx, item: QueueItem, *, at_once: bool = False) -> None:
    """Append an item, unless its event is queued already, and wake the session worker."""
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
        _to_details(item),
        tx.now,
    )
    tx.signal(QUEUED)


def update(tx: Tx, item: QueueItem) -> None:
    """Replace the item that is at position `item.seq`."""
    sql = "UPDATE queue SET kind = ?, text = ?, details = ? WHERE seq = ?"
    tx.execute(sql, item.kind, item.text, _to_details(item), item.seq)


def remove(tx: Tx, items: Sequence[QueueItem]) -> None:
    seqs = [item.seq for item in items]
    tx.execute(f"DELETE FROM queue WHERE seq IN ({placeholders(seqs)})", *seqs)


def lanes(tx: Tx) -> list[Lane]:
    """Return the lanes that hold items, the one that has waited longest first."""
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
    return _items(tx, "lane = ? ORDER BY seq LIMIT ?", lane, limit)


def newest(tx: Tx, lane: str) -> QueueItem | None:
    return _first(tx, "lane = ? ORDER BY seq DESC", lane)


def find(tx: Tx, event: EventId) -> QueueItem | None:
    return _first(tx, "event_id = ?", event)


def first_urgent(tx: Tx, lane: str) -> QueueItem | None:
    """Return the lane's first amendment or redaction. These go ahead of all other items."""
    condition = "lane = ? AND kind IN (?, ?) ORDER BY seq"
    return _first(tx, condition, lane, ItemKind.AMENDMENT, ItemKind.REDACTION)


def redaction_targets(tx: Tx) -> set[EventId]:
    """Return the events whose redaction is queued in any session."""
    items = _items(tx, "kind = ?", ItemKind.REDACTION)
    return {item.target for item in items if isinstance(item, QueuedCorrection)}


def last_seq_before(tx: Tx, lane: str, time: float) -> int | None:
    """Return the position of the lane's newest item that was queued before `time`."""
    sql = "SELECT MAX(seq) FROM queue WHERE lane = ? AND created_at < ?"
    seq: int | None = tx.value(sql, lane, time)
    return seq


def count_waiting(tx: Tx, session: SessionKey) -> int:
    """Count the questions, unsure ones included, that are not assigned to a reply yet."""
    sql = "SELECT COUNT(*) FROM queue WHERE lane = ? AND kind IN (?, ?) AND reply_id IS NULL"
    return int(tx.value(sql, session, ItemKind.QUESTION, ItemKind.UNSURE))


def has_unsure(tx: Tx, session: SessionKey) -> bool:
    sql = "SELECT 1 FROM queue WHERE lane = ? AND kind = ? LIMIT 1"
    return tx.one(sql, session, ItemKind.UNSURE) is not None


def assign(tx: Tx, items: Sequence[QueueItem], reply: str | None) -> None:
    """Mark the items as the inputs of a reply. If `reply` is None, mark them as waiting again."""
    seqs = [item.seq for item in items]
    tx.execute(f"UPDATE queue SET reply_id = ? WHERE seq IN ({placeholders(seqs)})", reply, *seqs)


def assigned(tx: Tx, session: SessionKey, reply: str) -> list[QueueItem]:
    return _items(tx, "lane = ? AND reply_id = ? ORDER BY seq", session, reply)


def commands_before(tx: Tx, session: SessionKey, before: int) -> list[QueueItem]:
    """Return the commands ahead of position `before`, including one that is running."""
    return _items(tx, "lane = ? AND kind = ? AND seq < ?", session, ItemKind.COMMAND, before)


def demote_questions(tx: Tx, session: SessionKey, before: int) -> int:
    """Turn the waiting questions ahead of position `before` into context, and count them."""
    sql = (
        "UPDATE queue SET kind = ?"
        " WHERE lane = ? AND kind IN (?, ?) AND reply_id IS NULL AND seq < ?"
    )
    return tx.execute(sql, ItemKind.CONTEXT, session, ItemKind.QUESTION, ItemKind.UNSURE, before)


def discard_next(tx: Tx, lane: str) -> list[ItemRef]:
    """Remove the items that a failing lane cannot get past, and return them.

    If the session has items that cannot be parsed, those are removed. Otherwise the pending reply
    and its items are removed, or, if there are none, the lane's first item. A redaction that can be
    parsed is never removed, because the redacted message would then stay in the database.
    """
    condition = "session_key = (SELECT MIN(session_key) FROM queue WHERE lane = ?) ORDER BY seq"
    rows = _rows(tx, condition, lane)
    chosen = [row for row in rows if not _is_readable(row)]
    if not chosen:
        tx.execute("DELETE FROM replies WHERE session_key = ?", lane)
        chosen = [row for row in rows if row.lane == lane and row.reply_id]
    if not chosen:
        first = first_urgent(tx, lane) or _first(tx, "lane = ? ORDER BY seq", lane)
        if first and first.kind is not ItemKind.REDACTION:
            chosen = [row for row in rows if row.seq == first.seq]
    tx.many("DELETE FROM queue WHERE seq = ?", [(row.seq,) for row in chosen])
    return [ItemRef(row.session_key, row.event_id) for row in chosen]


def _is_readable(row: _Row) -> bool:
    try:
        _to_item(row)
    except (ValueError, KeyError, TypeError, AttributeError):
        return False
    return True

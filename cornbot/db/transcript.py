"""Queries on a session's transcript: its messages, with their images and records.

Messages are ordered by `position`. Live messages count up from 1, and backfilled ones count down
from 0. A pending message has no position yet, and is not part of the history.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from cornbot.core import run_event_types
from cornbot.core.executor_types import Image
from cornbot.core.ids import EventId, MessageId, SessionKey, new_id
from cornbot.core.model_output_envelope import Record
from cornbot.core.session_types import Entry, RehydrationState
from cornbot.db import sessions
from cornbot.db.interface import Row, Tx, placeholders, to_json

# The first fields of `Entry`, in the same order.
_COLUMNS = "id, role, text, sender, sender_name, event_id, quote, quote_event, position, created_at"
_ID, _TEXT, _POSITION = map(_COLUMNS.split(", ").index, ("id", "text", "position"))
_JOIN_DETAILS = (
    "FROM messages m JOIN {} d ON d.session_key = m.session_key AND d.message_id = m.id"
    " WHERE m.session_key = ? AND m.position BETWEEN ? AND ?"
)
_MAX_POSITION = 2**62
_PAGE_SIZE = 100
_IMAGES_KEPT = 8
_CHARS_PER_MESSAGE = 20


class StoredCopy(NamedTuple):
    """An event, as one session has stored it."""

    session: SessionKey
    entry: Entry


class Window(NamedTuple):
    """Consecutive messages, with their images and records."""

    entries: list[Entry]
    is_complete: bool
    """Whether these are all the messages in the requested range."""


def save(tx: Tx, key: SessionKey, entries: Sequence[Entry]) -> None:
    """Store entries as pending, until `append` gives them a position."""
    for entry in entries:
        _insert(tx, key, entry, None)


def append(tx: Tx, key: SessionKey, entries: Sequence[Entry]) -> set[MessageId]:
    """Put entries at the end. An entry that is already a live message keeps its place and text.

    Returns the ids of the entries that were not stored before, not even as pending.
    """
    end = tx.value("SELECT MAX(position) FROM messages WHERE session_key = ?", key)
    inserted = set()
    for position, entry in enumerate(entries, max(end or 0, 0) + 1):
        if _insert(tx, key, entry, position):
            inserted.add(entry.id)
            continue
        tx.execute(
            "UPDATE messages SET position = ?, text = ?"
            " WHERE session_key = ? AND id = ? AND (position IS NULL OR position < 1)",
            position,
            entry.text,
            key,
            entry.id,
        )
    sessions.touch(tx, key)
    return inserted


def prepend(tx: Tx, key: SessionKey, entries: Sequence[Entry]) -> None:
    """Put backfilled entries, given oldest first, ahead of all others."""
    start = tx.value("SELECT MIN(position) FROM messages WHERE session_key = ?", key)
    for position, entry in enumerate(entries, min(start or 0, 0) - len(entries)):
        _insert(tx, key, entry, position)
    sessions.touch(tx, key)


def _insert(tx: Tx, key: SessionKey, entry: Entry, position: int | None) -> bool:
    inserted = tx.execute(
        f"INSERT INTO messages (session_key, {_COLUMNS})"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        key,
        entry.id,
        entry.role,
        entry.text,
        entry.sender,
        entry.sender_name,
        entry.event_id,
        entry.quote,
        entry.quote_event,
        position,
        entry.created_at or tx.now,
    )
    add_images(tx, key, entry)
    return bool(inserted)


def add_images(tx: Tx, key: SessionKey, entry: Entry) -> None:
    sql = "INSERT INTO images VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
    for number, image in enumerate(entry.images):
        tx.execute(sql, key, entry.id, number, image.media_type, image.data)


def set_text(tx: Tx, key: SessionKey, message: MessageId, text: str) -> bool:
    _drop_summary_covering(tx, key, message)
    sql = "UPDATE messages SET text = ? WHERE session_key = ? AND id = ?"
    return bool(tx.execute(sql, text, key, message))


def cut_answer(tx: Tx, key: SessionKey, message: MessageId, length: int) -> None:
    """Keep only the first `length` characters of an answer, because the rest was never shown.

    The tool calls that it made stay, since they did happen. An answer with nothing left is removed.
    """
    entry = find(tx, key, message)
    if entry is None or not entry.text[length:].strip():
        return
    shown = entry.text[:length]
    where = "FROM records WHERE session_key = ? AND message_id = ?"
    # The built-in executors give the model their recorded steps in place of the answer's text.
    steps = tx.all(
        f"SELECT seq, payload {where} AND event_type = ?", key, message, run_event_types.MODEL_STEP
    )
    for seq, payload in steps:
        step = json.loads(payload)
        if not isinstance(step, dict) or not step.get("calls"):
            tx.execute("DELETE FROM records WHERE seq = ?", seq)
        elif str(step.get("text")).strip() not in shown:
            silent = to_json({**step, "text": ""})
            tx.execute("UPDATE records SET payload = ? WHERE seq = ?", silent, seq)
    sql = f"SELECT 1 {where} AND event_type <> ? LIMIT 1"
    if shown.strip() or tx.one(sql, key, message, run_event_types.NOTICE):
        set_text(tx, key, message, shown)
        sessions.touch(tx, key)
    else:
        remove(tx, key, [message])


def set_event(tx: Tx, key: SessionKey, message: MessageId, event: EventId) -> None:
    sql = "UPDATE messages SET event_id = ? WHERE session_key = ? AND id = ?"
    tx.execute(sql, event, key, message)


def find(tx: Tx, key: SessionKey, message: MessageId) -> Entry | None:
    sql = f"SELECT {_COLUMNS} FROM messages WHERE session_key = ? AND id = ?"
    return tx.one_as(Entry, sql, key, message)


def copies_of(tx: Tx, event: EventId) -> list[StoredCopy]:
    """Return every stored copy of an event. A thread, for example, has a copy of its root."""
    rows = tx.all("SELECT session_key, id FROM messages WHERE event_id = ?", event)
    return [StoredCopy(key, entry) for key, message in rows if (entry := find(tx, key, message))]


def all_messages(tx: Tx, key: SessionKey) -> list[Entry]:
    """Return all messages in order, without their images and records."""
    return tx.all_as(
        Entry,
        f"SELECT {_COLUMNS} FROM messages WHERE session_key = ? AND position IS NOT NULL"
        " ORDER BY position",
        key,
    )


def last(tx: Tx, key: SessionKey, count: int, before: int | None = None) -> list[Entry]:
    """Return the newest `count` messages before a position, oldest first."""
    return [Entry(*row) for row in reversed(_page(tx, key, count, None, before, "DESC"))]


def tail(tx: Tx, key: SessionKey, chars: int, after: int | None) -> Window:
    """Return at least `chars` characters of the newest messages after a position."""
    rows: list[Row] = []
    complete = False
    while chars > 0 and not complete:
        page = _page(tx, key, _PAGE_SIZE, after, rows[-1][_POSITION] if rows else None, "DESC")
        complete = len(page) < _PAGE_SIZE
        chars -= _size_in_chars(page)
        rows += page
    return Window(_with_details(tx, key, rows[::-1]), complete)


def front(tx: Tx, key: SessionKey, chars: int, after: int | None) -> Window:
    """Return at least `chars` characters of the oldest messages after a position."""
    rows: list[Row] = []
    complete = False
    while chars > 0 and not complete:
        page = _page(tx, key, _PAGE_SIZE, rows[-1][_POSITION] if rows else after, None, "ASC")
        complete = len(page) < _PAGE_SIZE
        chars -= _size_in_chars(page)
        rows += page
    return Window(_with_details(tx, key, rows), complete)


def _page(
    tx: Tx,
    key: SessionKey,
    count: int,
    after: int | None,
    before: int | None,
    order: Literal["ASC", "DESC"],
) -> list[Row]:
    """Return up to `count` messages between two positions, as plain rows.

    Every turn reads its whole history, so for speed the caller builds each `Entry` only once.
    """
    return tx.all(
        f"SELECT {_COLUMNS} FROM messages WHERE session_key = ? AND position > ? AND position < ?"
        f" ORDER BY position {order} LIMIT ?",
        key,
        -_MAX_POSITION if after is None else after,
        _MAX_POSITION if before is None else before,
        count,
    )


def _size_in_chars(rows: Sequence[Row]) -> int:
    return sum([len(row[_TEXT]) + _CHARS_PER_MESSAGE for row in rows])


def _with_details(tx: Tx, key: SessionKey, rows: Sequence[Row]) -> list[Entry]:
    if not rows:
        return []
    span = rows[0][_POSITION], rows[-1][_POSITION]
    images, records = _images_from(tx, key, span), _records_from(tx, key, span)
    entries = []
    for row in rows:
        fields: Row = (*row, tuple(images.get(row[_ID], ())), tuple(records.get(row[_ID], ())))
        entries.append(Entry(*fields))
    return entries


def _records_from(tx: Tx, key: SessionKey, span: tuple[int, int]) -> dict[str, list[Record]]:
    rows = tx.all(
        "SELECT d.payload, m.id, d.event_type, d.protocol, d.conversational"
        f" {_JOIN_DETAILS.format('records')} AND m.role = 'assistant' ORDER BY m.position, d.seq",
        key,
        *span,
    )
    # Parsing the payloads as one JSON array takes half as long as parsing them one by one.
    payloads = json.loads(f"[{','.join([row[0] for row in rows])}]")
    found: dict[str, list[Record]] = {}
    for payload, (_, owner, event_type, protocol, flag) in zip(payloads, rows, strict=True):
        record = Record(event_type, payload, protocol, None if flag is None else bool(flag))
        found.setdefault(owner, []).append(record)
    return found


def _images_from(tx: Tx, key: SessionKey, span: tuple[int, int]) -> dict[str, list[Image]]:
    found: dict[str, list[Image]] = {}
    if not tx.one("SELECT 1 FROM images WHERE session_key = ? LIMIT 1", key):
        return found
    for owner, media_type, data in tx.all(
        f"SELECT m.id, d.media_type, d.data {_JOIN_DETAILS.format('images')}"
        " ORDER BY m.position DESC, d.number LIMIT ?",
        key,
        *span,
        _IMAGES_KEPT,
    ):
        found.setdefault(owner, []).append(Image(media_type, bytes(data)))
    return found


def with_images(tx: Tx, key: SessionKey, entry: Entry) -> Entry:
    sql = "SELECT media_type, data FROM images WHERE session_key = ? AND message_id = ?"
    rows = tx.all(f"{sql} ORDER BY number", key, entry.id)
    return replace(entry, images=tuple(Image(kind, bytes(data)) for kind, data in rows))


def has_conversation_record(tx: Tx, key: SessionKey) -> bool:
    """Whether `is_conversation_message` holds for any stored record."""
    found = tx.one(
        "SELECT 1 FROM records WHERE session_key = ? AND (conversational = 1"
        " OR (conversational IS NULL AND event_type IN ('user', 'assistant'))) LIMIT 1",
        key,
    )
    return found is not None


def remove(tx: Tx, key: SessionKey, messages: Sequence[MessageId]) -> None:
    for message in messages:
        _drop_summary_covering(tx, key, message)
    for table, column in (("messages", "id"), ("records", "message_id"), ("images", "message_id")):
        sql = (
            f"DELETE FROM {table} WHERE session_key = ? AND {column} IN ({placeholders(messages)})"
        )
        tx.execute(sql, key, *messages)
    sessions.touch(tx, key)


def remove_pending(tx: Tx, key: SessionKey, entries: Sequence[Entry]) -> None:
    stored = (find(tx, key, entry.id) for entry in entries)
    remove(tx, key, [entry.id for entry in stored if entry and entry.position is None])


def remove_quotes_of(tx: Tx, event: EventId) -> int:
    quoting = tx.all("SELECT session_key, id FROM messages WHERE quote_event = ?", event)
    for key, message in quoting:
        _drop_summary_covering(tx, key, message)
        sessions.touch(tx, key)
    sql = "UPDATE messages SET quote = NULL, quote_event = NULL WHERE quote_event = ?"
    return tx.execute(sql, event)


def _drop_summary_covering(tx: Tx, key: SessionKey, message: MessageId) -> None:
    tx.execute(
        "UPDATE sessions SET summary = NULL, summary_position = NULL WHERE key = ? AND"
        " summary_position >= (SELECT position FROM messages WHERE session_key = ? AND id = ?)",
        key,
        key,
        message,
    )


def reset(tx: Tx, key: SessionKey) -> None:
    """Start a new conversation, which is neither backfilled nor seeded."""
    for table in ("messages", "records", "images"):
        tx.execute(f"DELETE FROM {table} WHERE session_key = ?", key)
    tx.execute(
        "UPDATE sessions SET conversation_id = ?, filled = 1, seeding = ?, framing = NULL,"
        " summary = NULL, summary_position = NULL WHERE key = ?",
        new_id("conv"),
        RehydrationState.CLEARED,
        key,
    )
    sessions.touch(tx, key)


def prune_pending(tx: Tx, before: float) -> None:
    """Drop the input of runs that lost their claim and were never retried."""
    sql = "SELECT session_key, id FROM messages WHERE position IS NULL AND created_at < ?"
    for key, message in tx.all(sql, before):
        remove(tx, key, [message])


def store_attachment(tx: Tx, key: SessionKey, entry: Entry) -> None:
    """Store the text and images read from a message's file, unless the message is gone."""
    if set_text(tx, key, entry.id, entry.text):
        add_images(tx, key, entry)
        sessions.touch(tx, key)

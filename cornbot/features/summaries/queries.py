"""Queries for summarising a long session."""

from dataclasses import dataclass

from cornbot.core.ids import RoomId, SessionKey, UserId
from cornbot.db import sessions
from cornbot.db.interface import Tx


@dataclass(frozen=True, slots=True)
class HistorySize:
    chars: int
    records: int
    images: int


def size_after(tx: Tx, key: SessionKey, after: int | None) -> HistorySize:
    """Measure the messages after a position, without reading them into Python."""
    rows = "(SELECT COUNT(*) FROM {} d WHERE d.session_key = m.session_key AND d.message_id = m.id)"
    [sums] = tx.all(
        "SELECT SUM(LENGTH(text) + LENGTH(COALESCE(quote, '') || COALESCE(sender_name, '')) + 4),"
        f" SUM({rows.format('records')}), SUM({rows.format('images')})"
        " FROM messages m WHERE session_key = ? AND position > ?",
        key,
        -(2**62) if after is None else after,
    )
    return HistorySize(*(int(each or 0) for each in sums))


def store(tx: Tx, key: SessionKey, summary: str, position: int) -> None:
    sql = "UPDATE sessions SET summary = ?, summary_position = ? WHERE key = ?"
    tx.execute(sql, summary, position, key)
    sessions.touch(tx, key)


def delete_covering_user(tx: Tx, user: UserId) -> None:
    """Delete the summaries of the sessions in which this user has written."""
    _delete(tx, "key IN (SELECT session_key FROM messages WHERE sender = ?)", user)


def delete_in_room(tx: Tx, room: RoomId) -> None:
    _delete(tx, "room_id = ?", room)


def _delete(tx: Tx, condition: str, value: str) -> None:
    sql = (
        "UPDATE sessions SET summary = NULL, summary_position = NULL"
        f" WHERE summary IS NOT NULL AND {condition} RETURNING key"
    )
    for (key,) in tx.all(sql, value):
        sessions.touch(tx, key)

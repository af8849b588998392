"""Queries for summarising a long session."""

from cornbot.core.ids import SessionKey
from cornbot.db import sessions
from cornbot.db.database import Tx


def bulk(tx: Tx, key: SessionKey, after: int | None) -> tuple[int, int, int]:
    """The characters, records and images past a position, without reading them into Python."""
    held = "(SELECT COUNT(*) FROM {} d WHERE d.session_key = m.session_key AND d.message_id = m.id)"
    [row] = tx.all(
        "SELECT SUM(LENGTH(text) + LENGTH(COALESCE(quote, '') || COALESCE(sender_name, '')) + 4),"
        f" SUM({held.format('records')}), SUM({held.format('images')})"
        " FROM messages m WHERE session_key = ? AND position > ?",
        key,
        -(2**62) if after is None else after,
    )
    return int(row[0] or 0), int(row[1] or 0), int(row[2] or 0)


def store(tx: Tx, key: SessionKey, summary: str, position: int) -> None:
    sql = "UPDATE sessions SET summary = ?, summary_position = ? WHERE key = ?"
    tx.execute(sql, summary, position, key)
    sessions.touch(tx, key)

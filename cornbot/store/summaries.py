"""Queries for summarising a long session."""

from cornbot.core.ids import SessionKey
from cornbot.store import sessions
from cornbot.store.database import Tx


def bulk(tx: Tx, key: SessionKey) -> int:
    """Roughly how many characters the session holds, without reading them into Python."""
    return int(
        tx.value(
            "SELECT (SELECT COALESCE(SUM(LENGTH(text) + 20), 0) FROM messages"
            " WHERE session_key = ?) + (SELECT COALESCE(SUM(LENGTH(payload)), 0) FROM records"
            " WHERE session_key = ?) + (SELECT COUNT(*) * 1000 FROM images WHERE session_key = ?)",
            key,
            key,
            key,
        )
    )


def store(tx: Tx, key: SessionKey, summary: str, position: int) -> None:
    sql = "UPDATE sessions SET summary = ?, summary_position = ? WHERE key = ?"
    tx.execute(sql, summary, position, key)
    sessions.touch(tx, key)

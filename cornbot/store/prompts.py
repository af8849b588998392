"""Queries that tie a session's own system prompt to the event that set it."""

from cornbot.core.ids import EventId, SessionKey
from cornbot.store import sessions
from cornbot.store.database import Tx


def put(tx: Tx, key: SessionKey, prompt: str | None, event: EventId) -> None:
    sessions.set_system_prompt(tx, key, prompt)
    tx.execute("DELETE FROM prompt_sources WHERE session_key = ?", key)
    tx.execute("INSERT INTO prompt_sources VALUES (?, ?)", key, event)


def follow(tx: Tx, source: SessionKey, target: SessionKey) -> None:
    """Call it before the prompt is copied, so that a redaction reaches the copy too."""
    if sessions.get(tx, target).system_prompt is None:
        tx.execute("DELETE FROM prompt_sources WHERE session_key = ?", target)
        tx.execute(
            "INSERT INTO prompt_sources SELECT ?, event_id FROM prompt_sources"
            " WHERE session_key = ?",
            target,
            source,
        )


def forget(tx: Tx, event: EventId) -> None:
    sql = "DELETE FROM prompt_sources WHERE event_id = ? RETURNING session_key"
    for (key,) in tx.all(sql, event):
        sessions.set_system_prompt(tx, key, None)

"""Queries that tie a session's own system prompt to the event that set it."""

from cornbot.core.ids import EventId, SessionKey
from cornbot.store import sessions
from cornbot.store.database import Tx


def put(tx: Tx, key: SessionKey, prompt: str | None, event: EventId) -> None:
    sessions.set_system_prompt(tx, key, prompt)
    tx.execute("DELETE FROM prompt_sources WHERE session_key = ?", key)
    tx.execute("INSERT INTO prompt_sources VALUES (?, ?)", key, event)


def forget(tx: Tx, event: EventId) -> None:
    sql = "DELETE FROM prompt_sources WHERE event_id = ? RETURNING session_key"
    for (key,) in tx.all(sql, event):
        sessions.set_system_prompt(tx, key, None)

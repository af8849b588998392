"""Queries on the sessions that exist for a single chat completion."""

from collections.abc import Sequence

from cornbot.core.ids import SessionKey, new_id
from cornbot.core.session_types import Entry
from cornbot.db import runs, sessions, transcript
from cornbot.db.interface import Tx

_PREFIX = "completion"


def new_key() -> SessionKey:
    return SessionKey(new_id(_PREFIX))


def is_temporary(key: SessionKey) -> bool:
    return key.startswith(_PREFIX)


def create(
    tx: Tx, key: SessionKey, model: str, system_prompt: str | None, history: Sequence[Entry]
) -> None:
    sessions.ensure(tx, key)
    sessions.set_model(tx, key, model)
    sessions.set_system_prompt(tx, key, system_prompt)
    transcript.append(tx, key, history)


def prune(tx: Tx, idle_since: float) -> None:
    """Delete the temporary sessions last used before `idle_since`, with their messages and runs."""
    rows = tx.all(
        "SELECT key FROM sessions WHERE room_id IS NULL AND key LIKE ? AND active_run IS NULL"
        " AND updated_at < ?",
        f"{_PREFIX}%",
        idle_since,
    )
    for (key,) in rows:
        transcript.reset(tx, key)
        for run in runs.recent(tx, 1, key):
            runs.forget(tx, key, run.message_id)
        tx.execute("DELETE FROM sessions WHERE key = ?", key)

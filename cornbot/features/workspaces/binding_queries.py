"""Which generation each session is bound to, and which snapshot it has pinned."""

from dataclasses import dataclass

from cornbot.core.ids import SessionKey
from cornbot.db.database import Tx

DRIFT_TOPIC = "workspaces.drift"


@dataclass(frozen=True, slots=True)
class Binding:
    workspace: str
    generation: int
    snapshot: str | None = None
    told: str | None = None


def get(tx: Tx, key: SessionKey) -> Binding | None:
    row = tx.one(
        "SELECT workspace, generation, snapshot, told FROM bindings WHERE session_key = ?", key
    )
    return Binding(*row) if row else None


def bind(tx: Tx, key: SessionKey, workspace: str, generation: int, snapshot: str | None) -> None:
    unbind(tx, key)
    tx.execute(
        "INSERT INTO bindings (session_key, workspace, generation, snapshot) VALUES (?, ?, ?, ?)",
        key,
        workspace,
        generation,
        snapshot,
    )


def unbind(tx: Tx, key: SessionKey) -> None:
    tx.execute("DELETE FROM bindings WHERE session_key = ?", key)


def owe_notice(tx: Tx, key: SessionKey) -> None:
    tx.execute("UPDATE bindings SET owed = 1 WHERE session_key = ?", key)
    tx.signal(DRIFT_TOPIC)


def untold(tx: Tx, workspace: str, newest: str, since: float, limit: int) -> list[SessionKey]:
    """Sessions in use since then that have just fallen behind, the most recent first."""
    rows = tx.all(
        "SELECT session_key FROM bindings JOIN sessions ON sessions.key = session_key"
        " WHERE bindings.workspace = ? AND snapshot <> ? AND told IS NULL"
        " AND room_id IS NOT NULL AND updated_at >= ? ORDER BY updated_at DESC LIMIT ?",
        workspace,
        newest,
        since,
        limit,
    )
    return [key for (key,) in rows]


def owed(tx: Tx) -> list[SessionKey]:
    return [key for (key,) in tx.all("SELECT session_key FROM bindings WHERE owed = 1")]


def mark_told(tx: Tx, key: SessionKey, snapshot: str | None) -> None:
    tx.execute("UPDATE bindings SET owed = 0, told = ? WHERE session_key = ?", snapshot, key)

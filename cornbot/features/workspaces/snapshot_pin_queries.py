"""Queries on bindings, which record the workspace generation and snapshot that a session uses."""

from dataclasses import dataclass

from cornbot.core.ids import RoomId, SessionKey
from cornbot.db.interface import Tx

NOTICE_TOPIC = "workspaces.drift"


@dataclass(frozen=True, slots=True)
class Binding:
    workspace: str
    generation: int
    snapshot: str | None = None
    """The hash of the pinned snapshot."""
    notified_of: str | None = None
    """The newer snapshot that the session has been told about."""


def get(tx: Tx, key: SessionKey) -> Binding | None:
    sql = "SELECT workspace, generation, snapshot, told AS notified_of FROM bindings"
    return tx.one_as(Binding, f"{sql} WHERE session_key = ?", key)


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


def unbind_room(tx: Tx, room: RoomId) -> None:
    # Match on the session key, not through `sessions`, whose rows may already have been deleted.
    prefix = f"{room}\r"
    in_thread = "substr(session_key, 1, CAST(? AS INTEGER)) = ?"
    tx.execute(
        f"DELETE FROM bindings WHERE session_key = ? OR {in_thread}", room, len(prefix), prefix
    )


def request_notice(tx: Tx, key: SessionKey) -> None:
    tx.execute("UPDATE bindings SET owed = 1 WHERE session_key = ?", key)
    tx.signal(NOTICE_TOPIC)


def newly_outdated(
    tx: Tx, workspace: str, newest: str, since: float, limit: int
) -> list[SessionKey]:
    """Return recently used sessions whose pinned snapshot is outdated, most recent first.

    Sessions that have already been told of a change are left out.
    """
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


def awaiting_notice(tx: Tx) -> list[SessionKey]:
    return [key for (key,) in tx.all("SELECT session_key FROM bindings WHERE owed = 1")]


def mark_notified(tx: Tx, key: SessionKey, snapshot: str | None) -> None:
    tx.execute("UPDATE bindings SET owed = 0, told = ? WHERE session_key = ?", snapshot, key)

"""Queries on seeds. A seed records which archive a session continues.

The text from the end of the archive is stored as the session's `archive_excerpt`. "Withholding" an
archive means deleting that excerpt but keeping the seed. The next turn then reads the archive
again, if everyone in the room may see it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from cornbot.core.ids import EventId, RoomId, SessionKey
from cornbot.core.session_types import RehydrationState
from cornbot.db import sessions
from cornbot.db.interface import Tx


@dataclass(frozen=True, slots=True)
class Seed:
    path: str
    archive_room: RoomId | None
    """The room that the archive is filed under."""


def find(tx: Tx, key: SessionKey) -> Seed | None:
    return tx.one_as(Seed, "SELECT path, archive_room FROM seeds WHERE session_key = ?", key)


def store_seed(
    tx: Tx,
    key: SessionKey,
    path: str,
    room: RoomId | None,
    excerpt: str | None,
    events: Sequence[str] = (),
) -> None:
    """Seed a session, unless it has been cleared. `events` are those that the excerpt quotes."""
    sql = "UPDATE sessions SET seeding = ?, framing = ? WHERE key = ? AND seeding <> ?"
    if tx.execute(sql, RehydrationState.SEEDED, excerpt, key, RehydrationState.CLEARED):
        tx.execute("DELETE FROM seeds WHERE session_key = ?", key)
        tx.execute("INSERT INTO seeds VALUES (?, ?, ?, ?)", key, path, room, " ".join(events))
        sessions.touch(tx, key)


def withhold(tx: Tx, key: SessionKey) -> None:
    tx.execute("UPDATE sessions SET framing = NULL WHERE key = ?", key)
    sessions.touch(tx, key)


def withhold_quoting(tx: Tx, event: EventId) -> None:
    # In LIKE, an underscore in the id matches any character. A false match only causes a re-read.
    for (key,) in tx.all("SELECT session_key FROM seeds WHERE events LIKE ?", f"%{event}%"):
        withhold(tx, key)


def mark_unseeded(tx: Tx, key: SessionKey) -> None:
    sql = "UPDATE sessions SET seeding = ? WHERE key = ? AND seeding IN (?, ?) AND framing IS NULL"
    tx.execute(sql, RehydrationState.NOTHING, key, RehydrationState.OPEN, RehydrationState.SEEDED)


def postpone(tx: Tx, key: SessionKey, seconds: float) -> None:
    tx.execute("UPDATE sessions SET seed_after = ? WHERE key = ?", tx.now + seconds, key)


def look_up_again(tx: Tx, key: SessionKey) -> None:
    sql = "UPDATE sessions SET seeding = ?, seed_after = 0 WHERE key = ? AND seeding IN (?, ?)"
    tx.execute(sql, RehydrationState.OPEN, key, RehydrationState.OPEN, RehydrationState.NOTHING)


def withhold_all(tx: Tx) -> None:
    for (key,) in tx.all("SELECT key FROM sessions WHERE framing IS NOT NULL"):
        withhold(tx, key)


def delete_for_path(tx: Tx, path: str) -> None:
    """Delete the seeds that were taken from an archive."""
    _delete(tx, "path = ?", path)


def delete_for_room(tx: Tx, room: RoomId) -> None:
    """Delete the seeds from a room's archives, and the seeds of the room's own sessions."""
    _delete(tx, "archive_room = ?", room)
    _delete(tx, "session_key IN (SELECT key FROM sessions WHERE room_id = ?)", room)


def _delete(tx: Tx, condition: str, value: str) -> None:
    for (key,) in tx.all(f"DELETE FROM seeds WHERE {condition} RETURNING session_key", value):
        withhold(tx, key)

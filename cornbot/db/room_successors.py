"""Queries on rooms that take after another room."""

from dataclasses import dataclass

from cornbot.core.ids import RoomId, SessionKey
from cornbot.core.session import RehydrationState
from cornbot.db import sessions, transcript
from cornbot.db.database import Tx
from cornbot.features.archive import cleared_sessions
from cornbot.features.reminders import queries

CHANGED = "fold.heirs"


@dataclass(frozen=True, slots=True)
class RoomSuccessor:
    room: RoomId
    parent: RoomId
    is_upgrade: int
    carrying: int


def every(tx: Tx) -> list[RoomSuccessor]:
    rows = tx.all(
        "SELECT room_id, parent, is_upgrade, carrying FROM heirs ORDER BY room_id, parent"
    )
    return [RoomSuccessor(*row) for row in rows]


def add(tx: Tx, room: RoomId, parent: RoomId, *, is_upgrade: bool = False) -> bool:
    """Returns False if it was known."""
    sql = "INSERT INTO heirs VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    added = bool(tx.execute(sql, room, parent, is_upgrade, is_upgrade))
    if added:
        tx.signal(CHANGED)
    return added


def carried(tx: Tx, room: RoomId) -> None:
    tx.execute("UPDATE heirs SET carrying = 0 WHERE room_id = ?", room)


def versions(tx: Tx, room: RoomId) -> list[RoomId]:
    """The room, then each room that it has been upgraded to."""
    line = [room]
    sql = "SELECT room_id FROM heirs WHERE parent = ? AND is_upgrade = 1"
    while (successor := tx.value(sql, line[-1])) and successor not in line:
        line.append(successor)
    return line


def copy_room_settings(tx: Tx, old: RoomId, new: RoomId) -> None:
    if row := tx.one("SELECT listen, stream FROM rooms WHERE room_id = ?", old):
        sql = "UPDATE rooms SET listen = COALESCE(listen, ?), stream = COALESCE(stream, ?)"
        tx.execute(f"{sql} WHERE room_id = ?", *row, new)


def move_session(tx: Tx, source: SessionKey, target: SessionKey) -> None:
    """Give the target the source's conversation, ahead of its own. Both must exist."""
    old = sessions.get(tx, source)
    queries.follow(tx, old, sessions.get(tx, target))
    sessions.copy_prompt_source(tx, source, target)
    ends = "SELECT MIN(position), MAX(position) FROM messages WHERE session_key = ?"
    first, last = tx.all(ends, target)[0][0], tx.all(ends, source)[0][1]
    # Below 1, like backfilled messages, so that no position in the target has to move.
    shift = min(first or 0, 0) - 1 - (last or 0)
    tx.execute("UPDATE messages SET position = position + ? WHERE session_key = ?", shift, source)
    cleared_sessions.move_messages(tx, source, target)
    tx.execute(
        "UPDATE sessions SET conversation_id = ?, model = COALESCE(model, ?),"
        " system_prompt = COALESCE(system_prompt, ?), summary = ?, summary_position = ?"
        " WHERE key = ?",
        old.conversation_id,
        old.model,
        old.system_prompt,
        old.summary,
        None if old.summary_position is None else old.summary_position + shift,
        target,
    )
    if old.seeding in (RehydrationState.SEEDED, RehydrationState.CLEARED):
        tx.execute("UPDATE sessions SET seeding = ? WHERE key = ?", old.seeding, target)
        tx.execute("DELETE FROM seeds WHERE session_key = ?", target)
        tx.execute("UPDATE seeds SET session_key = ? WHERE session_key = ?", target, source)
    if tx.one("SELECT 1 FROM sessions WHERE key = ? AND engaged = 1", source):
        sessions.mark_bot_addressed(tx, target)
    # Its summary and framing would be out of any redaction's reach.
    transcript.reset(tx, source)
    sessions.touch(tx, target)

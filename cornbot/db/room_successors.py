"""Queries on rooms that take after another room."""

from dataclasses import dataclass

from cornbot.core.ids import RoomId
from cornbot.db.database import Tx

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

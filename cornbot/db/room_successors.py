"""Map upgraded rooms, segment rooms and topic rooms to the room they came from."""

from dataclasses import dataclass

from cornbot.core.ids import RoomId
from cornbot.db.interface import Tx

CHANGED = "fold.heirs"


@dataclass(frozen=True, slots=True)
class RoomSuccessor:
    room: RoomId
    parent: RoomId
    is_upgrade: bool
    carrying: bool
    """Whether the parent's threads and fold entries are still to be moved here."""


def list_all(tx: Tx) -> list[RoomSuccessor]:
    sql = "SELECT room_id AS room, parent, is_upgrade, carrying FROM heirs ORDER BY room_id, parent"
    return tx.all_as(RoomSuccessor, sql)


def add(tx: Tx, room: RoomId, parent: RoomId, *, is_upgrade: bool = False) -> bool:
    """Record where a room came from. Return False if that was already known."""
    sql = "INSERT INTO heirs VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    added = bool(tx.execute(sql, room, parent, is_upgrade, is_upgrade))
    if added:
        tx.signal(CHANGED)
    return added


def mark_carried_over(tx: Tx, room: RoomId) -> None:
    """Record that an upgraded room's threads and fold entries have all been moved."""
    tx.execute("UPDATE heirs SET carrying = 0 WHERE room_id = ?", room)


def parents(tx: Tx, room: RoomId) -> list[RoomId]:
    """Return the rooms that this one came from. A topic can have several."""
    sql = "SELECT parent FROM heirs WHERE room_id = ? ORDER BY parent"
    return [parent for (parent,) in tx.all(sql, room)]


def versions(tx: Tx, room: RoomId) -> list[RoomId]:
    """Return the room, followed by each room that it has been upgraded to."""
    chain = [room]
    sql = "SELECT room_id FROM heirs WHERE parent = ? AND is_upgrade = 1"
    while (successor := tx.value(sql, chain[-1])) and successor not in chain:
        chain.append(successor)
    return chain

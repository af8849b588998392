"""Queries on stored room state: members, segments, fold indexes and tombstones."""

import json
from dataclasses import dataclass

from cornbot.core.ids import Json, RoomId, UserId
from cornbot.db import rooms
from cornbot.db.interface import Row, Tx, placeholders
from cornbot.features.archive.archive_format import one_line
from cornbot.matrix.room_state_view import Room

_SELECT = "SELECT room_id, state_key, sender, content FROM room_state"


@dataclass(frozen=True, slots=True)
class StoredStateEvent:
    room: RoomId
    key: str
    sender: UserId
    content: Json


def _state_event(row: Row) -> StoredStateEvent:
    room, key, sender, content = row
    return StoredStateEvent(room, key, sender, json.loads(content))


def find(tx: Tx, room: RoomId, kind: str, key: str = "") -> StoredStateEvent | None:
    found = rooms.state(tx, room, kind, key)
    return StoredStateEvent(room, key, *found) if found else None


def all_of_type(tx: Tx, room: RoomId, kind: str) -> list[StoredStateEvent]:
    return [
        _state_event(row) for row in tx.all(f"{_SELECT} WHERE room_id = ? AND type = ?", room, kind)
    ]


def possibly_containing(tx: Tx, kind: str, texts: list[str]) -> list[StoredStateEvent]:
    """Return state of one type, from any room, that may contain one of the texts.

    The search is loose, because JSON may escape a character. Check each result.
    """
    patterns = [
        "%" + "".join(c if c.isascii() and (c.isalnum() or c in "-.") else "%" for c in text) + "%"
        for text in texts
    ]
    likes = " OR ".join(["content LIKE ?"] * len(patterns)) or "1 = 0"
    return [
        _state_event(row)
        for row in tx.all(f"{_SELECT} WHERE type = ? AND ({likes})", kind, *patterns)
    ]


def members(tx: Tx, room: RoomId, *memberships: str) -> set[UserId]:
    """Return the users who have one of these memberships in the room.

    The result is empty if the bot has left the room, because the stored state may be outdated.
    """
    rows = tx.all(
        "SELECT state_key FROM room_state s JOIN rooms r ON r.room_id = s.room_id"
        " WHERE s.room_id = ? AND r.membership = 'join' AND type = 'm.room.member'"
        f" AND s.membership IN ({placeholders(memberships)})",
        room,
        *memberships,
    )
    return {user for (user,) in rows}


def drop(tx: Tx, room: RoomId, kind: str) -> None:
    tx.execute("DELETE FROM room_state WHERE room_id = ? AND type = ?", room, kind)


def tombstones_to_follow(tx: Tx) -> list[StoredStateEvent]:
    """Return the tombstones that lead to a room that the bot has not seen yet."""
    return [
        tombstone
        for tombstone in map(_state_event, tx.all(f"{_SELECT} WHERE type = 'm.room.tombstone'"))
        if isinstance(successor := tombstone.content.get("replacement_room"), str)
        and not tx.one("SELECT 1 FROM rooms WHERE room_id = ?", successor)
    ]


def unambiguous_names(tx: Tx, user: UserId) -> dict[str, str]:
    """Return the user's display name in each room where nobody else has the same one."""
    sql = "SELECT room_id FROM room_state WHERE type = 'm.room.member' AND state_key = ?"
    names = {}
    for (room_id,) in tx.all(sql, user):
        room = Room(tx, room_id)
        name = room.display_name(user)
        others = {UserId(member.key) for member in all_of_type(tx, room_id, "m.room.member")} - {
            user
        }
        if all(room.display_name(other) != name for other in others):
            names[room_id] = one_line(name, 120)
    return names

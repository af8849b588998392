"""Queries on the bot's membership of rooms, and on their state and preferences."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cornbot.core.ids import EventId, Json, RoomId, UserId
from cornbot.db.interface import Tx, placeholders, to_json

INVITED = "rooms.invited"
MEMBER_LEFT = "rooms.emptied"


@dataclass(frozen=True, slots=True)
class Invitation:
    room_id: RoomId
    inviter: UserId | None


class StoredState(NamedTuple):
    sender: UserId
    content: Json


@dataclass(frozen=True, slots=True)
class RoomPreferences:
    """What `!listen` and `!stream` have set. None means the default."""

    listen: str | None
    stream: bool | None


def set_membership(tx: Tx, room: RoomId, membership: str, inviter: UserId | None = None) -> None:
    tx.execute(
        "INSERT INTO rooms (room_id, membership, inviter) VALUES (?, ?, ?) ON CONFLICT (room_id)"
        " DO UPDATE SET membership = excluded.membership,"
        " inviter = COALESCE(excluded.inviter, rooms.inviter)",
        room,
        membership,
        inviter,
    )
    if membership == "invite":
        tx.signal(INVITED)


def mark_invitation_answered(tx: Tx, room: RoomId) -> None:
    sql = "UPDATE rooms SET membership = 'answered' WHERE room_id = ? AND membership = 'invite'"
    tx.execute(sql, room)


def invitations(tx: Tx) -> dict[str, Invitation]:
    """Return the unanswered invitations by room."""
    rows = tx.all_as(Invitation, "SELECT room_id, inviter FROM rooms WHERE membership = 'invite'")
    return {row.room_id: row for row in rows}


def joined(tx: Tx) -> list[RoomId]:
    return [room for (room,) in tx.all("SELECT room_id FROM rooms WHERE membership = 'join'")]


def preferences(tx: Tx, room: RoomId) -> RoomPreferences:
    stored = tx.one_as(RoomPreferences, "SELECT listen, stream FROM rooms WHERE room_id = ?", room)
    return stored or RoomPreferences(None, None)


def set_listen(tx: Tx, room: RoomId, listen: str | None) -> None:
    tx.execute("UPDATE rooms SET listen = ? WHERE room_id = ?", listen, room)


def set_stream(tx: Tx, room: RoomId, stream: bool | None) -> None:
    tx.execute("UPDATE rooms SET stream = ? WHERE room_id = ?", stream, room)


def put_state(
    tx: Tx,
    room: RoomId,
    kind: str,
    key: str,
    sender: UserId,
    content: Json,
    event: EventId | None = None,
) -> None:
    membership = content.get("membership") if kind == "m.room.member" else None
    tx.execute(
        "INSERT INTO room_state VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (room_id, type, state_key)"
        " DO UPDATE SET sender = excluded.sender, content = excluded.content,"
        " membership = excluded.membership, event_id = excluded.event_id",
        room,
        kind,
        key,
        sender,
        to_json(content),
        membership if isinstance(membership, str) else None,
        event,
    )


def redact_state(tx: Tx, room: RoomId, event: EventId) -> None:
    """Remove the text of a redacted state event, if it is a room name, a topic or a membership."""
    sql = "SELECT type, state_key, sender, membership FROM room_state WHERE room_id = ?"
    for kind, key, sender, membership in tx.all(f"{sql} AND event_id = ?", room, event):
        if kind == "m.room.member":
            put_state(tx, room, kind, key, sender, {"membership": membership})
        elif kind in ("m.room.name", "m.room.topic"):
            put_state(tx, room, kind, key, sender, {})


def replace_state(
    tx: Tx,
    room: RoomId,
    kinds: Sequence[str],
    current: Mapping[tuple[str, str], tuple[UserId, Json, EventId | None]],
) -> int:
    """Make `current` the room's whole state of those types. Return how many entries changed."""
    sql = "SELECT type, state_key, content FROM room_state WHERE room_id = ?"
    rows = tx.all(f"{sql} AND type IN ({placeholders(kinds)})", room, *kinds)
    stored = {(kind, key): json.loads(content) for kind, key, content in rows}
    gone = [(room, *place) for place in stored.keys() - current.keys()]
    tx.many("DELETE FROM room_state WHERE room_id = ? AND type = ? AND state_key = ?", gone)
    changed = [place for place, (_, content, _) in current.items() if stored.get(place) != content]
    for kind, key in changed:
        put_state(tx, room, kind, key, *current[kind, key])
    return len(gone) + len(changed)


def member_count(tx: Tx, room: RoomId) -> int:
    """Return how many users have any membership in the room, even those who left."""
    sql = "SELECT COUNT(*) FROM room_state WHERE room_id = ? AND type = 'm.room.member'"
    return int(tx.value(sql, room))


def has_member_outside(tx: Tx, room: RoomId, server: str) -> bool:
    """Whether anyone from another server is, or has been, in the room."""
    sql = "SELECT 1 FROM room_state WHERE room_id = ? AND type = 'm.room.member'"
    return tx.one(f"{sql} AND state_key NOT LIKE ? LIMIT 1", room, f"%:{server}") is not None


def state(tx: Tx, room: RoomId, kind: str, key: str = "") -> StoredState | None:
    sql = "SELECT sender, content FROM room_state WHERE room_id = ? AND type = ? AND state_key = ?"
    row = tx.one(sql, room, kind, key)
    if row is None:
        return None
    sender, content = row
    return StoredState(sender, json.loads(content))


def states(
    tx: Tx, room: RoomId, places: Sequence[tuple[str, str]]
) -> dict[tuple[str, str], StoredState]:
    """Return the state that exists at these (type, state key) pairs, with one query."""
    kinds, keys = sorted({kind for kind, _ in places}), sorted({key for _, key in places})
    rows = tx.all(
        "SELECT type, state_key, sender, content FROM room_state WHERE room_id = ?"
        f" AND type IN ({placeholders(kinds)}) AND state_key IN ({placeholders(keys)})",
        room,
        *kinds,
        *keys,
    )
    return {
        (kind, key): StoredState(sender, json.loads(content))
        for kind, key, sender, content in rows
        if (kind, key) in places
    }


def has_state(tx: Tx, room: RoomId, kinds: Sequence[str]) -> bool:
    sql = f"SELECT 1 FROM room_state WHERE room_id = ? AND type IN ({placeholders(kinds)})"
    return tx.one(f"{sql} AND content <> '{{}}' LIMIT 1", room, *kinds) is not None


def members(tx: Tx, room: RoomId, memberships: Sequence[str], limit: int) -> list[UserId]:
    rows = tx.all(
        "SELECT state_key FROM room_state WHERE room_id = ? AND type = 'm.room.member'"
        f" AND membership IN ({placeholders(memberships)}) LIMIT ?",
        room,
        *memberships,
        limit,
    )
    return [user for (user,) in rows]


def find_emptied(tx: Tx, bot: UserId) -> list[RoomId]:
    """Return the joined rooms that everyone else has left.

    Rooms that the bot created are not included, because they hold folded conversations.
    """
    rows = tx.all(
        "SELECT room_id FROM rooms r WHERE membership = 'join'"
        " AND NOT EXISTS (SELECT 1 FROM room_state s WHERE s.room_id = r.room_id"
        " AND s.type = 'm.room.member' AND s.membership IN ('join', 'invite') AND s.state_key <> ?)"
        " AND EXISTS (SELECT 1 FROM room_state s WHERE s.room_id = r.room_id"
        " AND s.type = 'm.room.create' AND s.sender <> ?)",
        bot,
        bot,
    )
    return [room for (room,) in rows]


def copy_preferences(tx: Tx, old: RoomId, new: RoomId) -> None:
    if row := tx.one("SELECT listen, stream FROM rooms WHERE room_id = ?", old):
        sql = "UPDATE rooms SET listen = COALESCE(listen, ?), stream = COALESCE(stream, ?)"
        tx.execute(f"{sql} WHERE room_id = ?", *row, new)

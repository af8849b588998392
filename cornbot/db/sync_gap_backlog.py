"""Store the work that is left over when /sync skips some of a room's events, leaving a gap.

A `HeldUpdate` is a newer update of the room, which waits until the gap has been read. A `Recheck`
says when to fetch a gap, or the room's state, again.
"""

import json
from dataclasses import dataclass

from cornbot.core.ids import Json, RoomId
from cornbot.db.interface import Tx, to_json

RECHECKS = "backlog.rechecks"
STATE = ""
"""The value of `Recheck.gap` that means: fetch the room's state again, instead of a gap."""


@dataclass(frozen=True, slots=True)
class HeldUpdate:
    """One room's part of a /sync answer, which waits until the gap before it has been read."""

    seq: int
    body: Json
    held_at: float


@dataclass(frozen=True, slots=True)
class Recheck:
    """A gap, or a room's state, that is to be fetched again at `due_at`."""

    room: RoomId
    gap: str
    body: Json
    due_at: float


def hold(tx: Tx, room: RoomId, body: Json) -> None:
    sql = "INSERT INTO held_updates (room_id, body, held_at) VALUES (?, ?, ?)"
    tx.execute(sql, room, to_json(body), tx.now)


def held_counts(tx: Tx) -> dict[RoomId, int]:
    rows = tx.all("SELECT room_id, COUNT(*) FROM held_updates GROUP BY room_id")
    return {room: int(count) for room, count in rows}


def first_held(tx: Tx, room: RoomId) -> HeldUpdate:
    sql = "SELECT seq, body, held_at FROM held_updates WHERE room_id = ? ORDER BY seq LIMIT 1"
    [(seq, body, held_at)] = tx.all(sql, room)
    return HeldUpdate(seq, json.loads(body), held_at)


def release(tx: Tx, held: HeldUpdate) -> None:
    tx.execute("DELETE FROM held_updates WHERE seq = ?", held.seq)


def schedule(tx: Tx, room: RoomId, gap: str, body: Json, delay_s: float) -> None:
    """Add a recheck, or replace the one that waits."""
    tx.execute(
        "INSERT INTO rechecks VALUES (?, ?, ?, ?) ON CONFLICT (room_id, gap)"
        " DO UPDATE SET body = excluded.body, due_at = excluded.due_at",
        *(room, gap, to_json(body), tx.now + delay_s),
    )
    tx.signal(RECHECKS)


def rechecks(tx: Tx) -> list[Recheck]:
    rows = tx.all("SELECT room_id, gap, body, due_at FROM rechecks ORDER BY due_at")
    return [Recheck(room, gap, json.loads(body), due_at) for room, gap, body, due_at in rows]


def finish(tx: Tx, recheck: Recheck) -> bool:
    """Remove a recheck. Return False, and keep it, if it was scheduled anew since it was read."""
    sql = "DELETE FROM rechecks WHERE room_id = ? AND gap = ? AND due_at = ?"
    return bool(tx.execute(sql, recheck.room, recheck.gap, recheck.due_at))

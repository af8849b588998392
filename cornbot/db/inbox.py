"""The table of events that /sync has delivered and `matrix/inbox.py` has not routed yet."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal

from cornbot.core.ids import EventId, Json, RoomId
from cornbot.db import seen_events
from cornbot.db.interface import Tx, to_json

_COLUMNS = "kind, room_id, body, seq, received_at, parked"
_LONGEST_ID = 255


class Parked(IntEnum):
    """Whether an encrypted event is waiting for its key."""

    NO = 0
    WAITING = 1
    SENDER_NOTIFIED = 2


@dataclass(frozen=True, slots=True)
class Delivery:
    """One raw event. If `kind` is "keys", it holds a /sync response's encryption data instead."""

    kind: Literal["keys", "state", "event"]
    room_id: RoomId
    raw: Json
    live: bool = True
    """False for history from before the first start, or before the invitation."""
    delayed: bool = False
    """Whether the event arrived while the bot was catching up on missed events."""
    seq: int = 0
    received_at: float = 0
    parked: int = Parked.NO
    age_s: float | None = None
    """The event's age on arrival. None in rows from earlier versions."""
    tracked: bool = False
    """Whether `admit` stores the event's id. False for events from a /sync `state` section."""
    boundary: bool = False
    """Whether all earlier events in the room count as history, and not as live events."""


@dataclass(frozen=True, slots=True)
class _InboxRow:
    kind: Literal["keys", "state", "event"]
    room_id: RoomId
    body: str
    seq: int
    received_at: float
    parked: int


def _to_delivery(row: _InboxRow) -> Delivery:
    # Earlier versions stored no age.
    raw, live, delayed, *age = json.loads(row.body)
    return Delivery(
        row.kind,
        row.room_id,
        raw,
        live=live,
        delayed=delayed,
        seq=row.seq,
        received_at=row.received_at,
        parked=row.parked,
        age_s=age[0] if age else None,
    )


def admit(tx: Tx, delivery: Delivery) -> Delivery | None:
    """Store the event's id, and return None if the event has been delivered before.

    A repeated state event is returned as history, since it may have become current again.
    """
    event = delivery.raw.get("event_id")
    if not (delivery.tracked and isinstance(event, str) and len(event) <= _LONGEST_ID):
        return delivery
    if seen_events.add(tx, delivery.room_id, event, boundary=delivery.boundary):
        return delivery
    return replace(delivery, live=False) if delivery.kind == "state" else None


def add(tx: Tx, deliveries: Sequence[Delivery]) -> list[Delivery]:
    """Store deliveries, and return them with `seq` and `received_at` filled in."""
    stored = []
    for each in deliveries:
        event_id = each.raw.get("event_id")
        seq = tx.value(
            "INSERT INTO inbox (kind, room_id, event_id, body, received_at)"
            " VALUES (?, ?, ?, ?, ?) RETURNING seq",
            each.kind,
            each.room_id,
            event_id if isinstance(event_id, str) else None,
            to_json([each.raw, each.live, each.delayed, each.age_s]),
            tx.now,
        )
        stored.append(replace(each, seq=seq, received_at=tx.now))
    return stored


def waiting(tx: Tx, limit: int) -> list[Delivery]:
    sql = f"SELECT {_COLUMNS} FROM inbox WHERE parked = 0 ORDER BY seq LIMIT ?"
    return [_to_delivery(row) for row in tx.all_as(_InboxRow, sql, limit)]


def parked(tx: Tx, after: int, limit: int) -> list[Delivery]:
    sql = f"SELECT {_COLUMNS} FROM inbox WHERE parked > 0 AND seq > ? ORDER BY seq LIMIT ?"
    return [_to_delivery(row) for row in tx.all_as(_InboxRow, sql, after, limit)]


def park(tx: Tx, seq: int, state: Parked) -> bool:
    return bool(tx.execute("UPDATE inbox SET parked = ? WHERE seq = ?", int(state), seq))


def remove(tx: Tx, seq: int) -> bool:
    return bool(tx.execute("DELETE FROM inbox WHERE seq = ?", seq))


def remove_parked(tx: Tx, event: EventId) -> None:
    tx.execute("DELETE FROM inbox WHERE parked > 0 AND event_id = ?", event)


def holds_state_of(tx: Tx, room: RoomId) -> bool:
    """Whether newer room state may be pending. If so, room keys must not be shared yet."""
    sql = (
        "SELECT 1 FROM rechecks r JOIN room_state s ON s.room_id = r.room_id"
        " WHERE r.room_id = ? AND r.gap = '' AND s.type = 'm.room.encryption'"
    )
    return has_unrouted_state(tx, room) or tx.one(sql, room) is not None


def has_unrouted_state(tx: Tx, room: RoomId) -> bool:
    sql = (
        "SELECT 1 FROM inbox WHERE parked = 0 AND kind = 'state' AND room_id = ?"
        " UNION ALL SELECT 1 FROM held_updates WHERE room_id = ? LIMIT 1"
    )
    return tx.one(sql, room, room) is not None

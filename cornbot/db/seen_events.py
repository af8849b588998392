"""The ids of the events that have been received, so that none is handled twice."""

from collections.abc import Sequence
from dataclasses import dataclass

from cornbot.core.ids import RoomId
from cornbot.db.interface import Tx, placeholders

_BOUNDARIES_KEPT = 100


@dataclass(frozen=True, slots=True)
class Seen:
    """When an event was first received."""

    at: float
    boundary: bool
    """Whether every earlier event in the room has been handled, or is only old history."""


def add(tx: Tx, room: RoomId, event: str, *, boundary: bool) -> bool:
    """Record that an event was received. Return False if it had been seen before."""
    sql = "INSERT INTO seen_events VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    return bool(tx.execute(sql, event, room, int(boundary), tx.now))


def among(tx: Tx, events: Sequence[str]) -> dict[str, Seen]:
    """Return those of the events that have been seen, by id."""
    sql = "SELECT event_id, seen_at, boundary FROM seen_events"
    sql += f" WHERE event_id IN ({placeholders(events)})"
    return {event: Seen(at, bool(boundary)) for event, at, boundary in tx.all(sql, *events)}


def prune(tx: Tx, before: float) -> None:
    """Delete the ids of the events that were seen before the time `before`.

    In each room, the newest of those are kept and marked as boundaries. An event whose id was
    deleted then lies before a boundary, so it is not mistaken for a new one.
    """
    tx.execute("UPDATE seen_events SET boundary = 1 WHERE boundary = 0 AND seen_at < ?", before)
    tx.execute(
        "DELETE FROM seen_events WHERE event_id IN (SELECT event_id FROM (SELECT event_id,"
        " RANK() OVER (PARTITION BY room_id ORDER BY seen_at DESC) AS place"
        " FROM seen_events WHERE boundary = 1 AND seen_at < ?) AS old WHERE place > ?)",
        before,
        _BOUNDARIES_KEPT,
    )

"""Queries on segment rooms that are being created (`filings`) and folds in progress (`folds`)."""

from dataclasses import dataclass

from cornbot.core.ids import EventId, RoomId
from cornbot.db.interface import Tx

SEGMENT_REQUESTED = "fold.filings"


@dataclass(frozen=True, slots=True)
class PendingSegment:
    """A segment room that `!clear` asked for, or that needs a new name."""

    operation: str
    """Goes into the room's creation content, so that a retry can find the room."""
    home: RoomId
    path: str
    since: float
    tried: bool
    """Whether a room may already have been created for it."""
    room_id: RoomId | None


@dataclass(frozen=True, slots=True)
class FoldPlan:
    """What the model chose for a segment. It is stored first, so that a retry does the same."""

    topic: str
    summary: str
    operation: str
    """Identifies the topic room, if one has to be created."""
    begun_at: float
    """When the fold began. It waits only so long for someone who cannot be invited."""


def request_segment(
    tx: Tx, operation: str, home: RoomId, path: str, opening: EventId | None
) -> None:
    tx.execute(
        "INSERT INTO filings (operation, home, path, opening, since) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT DO NOTHING",
        operation,
        home,
        path,
        opening,
        tx.now,
    )
    tx.signal(SEGMENT_REQUESTED)


def pending_segments(tx: Tx) -> list[PendingSegment]:
    sql = "SELECT operation, home, path, since, tried, room_id FROM filings WHERE done = 0"
    return tx.all_as(PendingSegment, f"{sql} ORDER BY since")


def segments_of(tx: Tx, path: str) -> list[RoomId | None]:
    """Return the segment rooms of an archive. None stands for one that is not created yet."""
    sql = "SELECT room_id FROM filings WHERE path = ? AND (done = 0 OR room_id IS NOT NULL)"
    return [room for (room,) in tx.all(sql, path)]


def record_progress(tx: Tx, operation: str, room: RoomId | None, *, done: bool = False) -> None:
    sql = "UPDATE filings SET tried = 1, room_id = ?, done = ? WHERE operation = ?"
    tx.execute(sql, room, done, operation)


def rename_segments(tx: Tx, opening: EventId) -> list[RoomId]:
    """Ask for new names for the segments that are named after this event, and return them."""
    sql = "UPDATE filings SET done = 0 WHERE opening = ? AND room_id IS NOT NULL RETURNING room_id"
    tx.signal(SEGMENT_REQUESTED)
    return [room for (room,) in tx.all(sql, opening)]


def plans_in_progress(tx: Tx) -> dict[RoomId, FoldPlan]:
    rows = tx.all("SELECT segment, topic, summary, operation, begun_at FROM folds")
    return {segment: FoldPlan(*plan) for segment, *plan in rows}


def begin_fold(tx: Tx, segment: RoomId, plan: FoldPlan) -> None:
    end_fold(tx, segment)
    row = (segment, plan.topic, plan.summary, plan.operation, plan.begun_at)
    tx.execute("INSERT INTO folds VALUES (?, ?, ?, ?, ?)", *row)


def end_fold(tx: Tx, segment: RoomId) -> None:
    tx.execute("DELETE FROM folds WHERE segment = ?", segment)


def drop_summaries(tx: Tx) -> None:
    tx.execute("UPDATE folds SET summary = ''")


def delete_for_room(tx: Tx, room: RoomId) -> None:
    """Delete what is stored about a segment room, or about the segments of a home room."""
    of_home = "SELECT room_id FROM heirs WHERE parent = ?"
    tx.execute(f"DELETE FROM folds WHERE segment = ? OR segment IN ({of_home})", room, room)
    tx.execute("DELETE FROM filings WHERE home = ? OR room_id = ?", room, room)

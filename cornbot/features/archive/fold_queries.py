"""Queries on the segments and folds that are under way."""

from dataclasses import dataclass

from cornbot.core.ids import EventId, RoomId
from cornbot.db.database import Tx

FILINGS = "fold.filings"


@dataclass(frozen=True, slots=True)
class Filing:
    operation: str
    home: RoomId
    path: str
    since: float
    tried: int
    """Whether a room may already have been created for it."""
    room_id: RoomId | None


@dataclass(frozen=True, slots=True)
class Plan:
    topic: str
    summary: str
    operation: str


_FILING = "SELECT operation, home, path, since, tried, room_id FROM filings"


def ask_for_segment(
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
    tx.signal(FILINGS)


def filings_due(tx: Tx) -> list[Filing]:
    return [Filing(*row) for row in tx.all(f"{_FILING} WHERE done = 0 ORDER BY since")]


def segments_of(tx: Tx, path: str) -> list[RoomId | None]:
    """The rooms that were made for an archive. None stands for one that is still to be made."""
    sql = "SELECT room_id FROM filings WHERE path = ? AND (done = 0 OR room_id IS NOT NULL)"
    return [room for (room,) in tx.all(sql, path)]


def note_filing(tx: Tx, operation: str, room: RoomId | None, *, done: bool = False) -> None:
    sql = "UPDATE filings SET tried = 1, room_id = ?, done = ? WHERE operation = ?"
    tx.execute(sql, room, done, operation)


def rename_segments(tx: Tx, opening: EventId) -> list[RoomId]:
    """Have the segments that are named after this event named again. Returns their rooms."""
    sql = "UPDATE filings SET done = 0 WHERE opening = ? AND room_id IS NOT NULL RETURNING room_id"
    tx.signal(FILINGS)
    return [room for (room,) in tx.all(sql, opening)]


def plans(tx: Tx) -> dict[RoomId, Plan]:
    rows = tx.all("SELECT segment, topic, summary, operation FROM folds")
    return {row[0]: Plan(*row[1:]) for row in rows}


def begin_fold(tx: Tx, segment: RoomId, plan: Plan) -> None:
    end_fold(tx, segment)
    row = (segment, plan.topic, plan.summary, plan.operation)
    tx.execute("INSERT INTO folds VALUES (?, ?, ?, ?)", *row)


def end_fold(tx: Tx, segment: RoomId) -> None:
    tx.execute("DELETE FROM folds WHERE segment = ?", segment)


def drop_summaries(tx: Tx) -> None:
    tx.execute("UPDATE folds SET summary = ''")


def delete_for_room(tx: Tx, room: RoomId) -> None:
    """Delete what is stored about a segment room, or about the segments of a home room."""
    of_home = "SELECT room_id FROM heirs WHERE parent = ?"
    tx.execute(f"DELETE FROM folds WHERE segment = ? OR segment IN ({of_home})", room, room)
    tx.execute("DELETE FROM filings WHERE home = ? OR room_id = ?", room, room)

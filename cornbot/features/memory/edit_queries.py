"""Queries on edits of archived messages, which the index applies on top of their archives."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cornbot.core.ids import EventId, RoomId, UserId
from cornbot.db.interface import Tx, select_in
from cornbot.matrix.events import Edit


@dataclass(frozen=True, slots=True)
class StoredEdit:
    target: EventId
    sender: UserId
    text: str


def add_edit(tx: Tx, edit: Edit) -> None:
    tx.execute(
        "INSERT INTO memory_edits (event_id, target, room_id, sender, text) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT DO NOTHING",
        *(edit.id, edit.target, edit.room, edit.sender, edit.new.text),
    )


def edits_of(tx: Tx, room: RoomId, ids: Iterable[str]) -> list[StoredEdit]:
    """Return the edits of these messages, each message's oldest first."""
    sql = "SELECT target, sender, text FROM memory_edits WHERE room_id = ? AND target IN ({})"
    return [StoredEdit(*row) for row in select_in(tx, f"{sql} ORDER BY seq", ids, room)]


def remove_edits(tx: Tx, events: Collection[str]) -> list[str]:
    """Delete the stored edits whose own id or whose target is in `events`. Return their targets."""
    return [
        target
        for column in ("event_id", "target")
        for (target,) in select_in(
            tx, f"DELETE FROM memory_edits WHERE {column} IN ({{}}) RETURNING target", events
        )
    ]

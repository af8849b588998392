"""A stored queue of the changes, such as edits and erasures, that the index has yet to apply."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum

from cornbot.core.ids import EventId
from cornbot.db.interface import Tx

CHANGED = "memory.changed"


class ChangeKind(StrEnum):
    """The reason for a change. The comments say what `Change.subject` holds for each kind."""

    EDIT = "edit"  # a message's id
    MESSAGE = "message"  # the id of a message that was erased or excluded
    OPT_OUT = "opt_out"  # a user
    MODE = "mode"  # a room
    ERASE_USER = "erase_user"
    ERASE_ROOM = "erase_room"


@dataclass(frozen=True, slots=True)
class Change:
    seq: int
    kind: ChangeKind
    subject: str


def add_changes(
    tx: Tx, kind: ChangeKind, subjects: Collection[str], cause: EventId | None = None
) -> None:
    sql = "INSERT INTO memory_changes (kind, subject, cause) VALUES (?, ?, ?)"
    tx.many(sql, [(kind, subject, cause) for subject in subjects])
    if subjects:
        tx.signal(CHANGED)


def due_changes(tx: Tx) -> list[Change]:
    return tx.all_as(
        Change,
        "SELECT seq, kind, subject FROM memory_changes c"
        " WHERE NOT EXISTS (SELECT 1 FROM queue q WHERE q.event_id = c.cause) ORDER BY seq",
    )


def has_changes(tx: Tx) -> bool:
    return tx.one("SELECT 1 FROM memory_changes LIMIT 1") is not None


def remove_changes(tx: Tx, changes: Iterable[Change]) -> None:
    tx.many("DELETE FROM memory_changes WHERE seq = ?", [(change.seq,) for change in changes])

"""Export what memory's tables hold about a person, and erase messages, a person or a room."""

from collections.abc import Collection

from cornbot.core.ids import Json, RoomId, UserId
from cornbot.db.interface import Tx
from cornbot.features.memory.answer_provenance import forget_derived_answers
from cornbot.features.memory.edit_queries import remove_edits
from cornbot.features.memory.index_change_queue import ChangeKind, add_changes


def export(tx: Tx, user: UserId) -> dict[str, list[Json]]:
    def rows(table: str, columns: str, where: str) -> list[Json]:
        found = tx.all(f"SELECT {columns} FROM {table} WHERE {where} = ?", user)
        return [dict(zip(columns.split(", "), row, strict=True)) for row in found]

    return {
        "memory_opt_outs": rows("memory_opt_outs", "user_id", "user_id"),
        "room_memberships": rows("memory_presence", "room_id, began, ended", "user_id"),
        "edits_of_archived_messages": rows("memory_edits", "room_id, target, text", "sender"),
    }


def erase_messages(tx: Tx, ids: Collection[str]) -> None:
    add_changes(tx, ChangeKind.MESSAGE, {*ids, *remove_edits(tx, ids)})
    forget_derived_answers(tx, "message_id", ids)


def erase_user(tx: Tx, user: UserId) -> None:
    forget_derived_answers(tx, "sender", [user])
    tx.execute("DELETE FROM memory_edits WHERE sender = ?", user)
    for table in ("memory_opt_outs", "memory_presence"):
        tx.execute(f"DELETE FROM {table} WHERE user_id = ?", user)
    add_changes(tx, ChangeKind.ERASE_USER, [user])


def erase_room(tx: Tx, room: RoomId) -> None:
    forget_derived_answers(tx, "room_id", [room])
    tx.execute(
        "DELETE FROM memory_given"
        " WHERE session_key IN (SELECT key FROM sessions WHERE room_id = ?)",
        room,
    )
    times = ("presence", "hidden_history", "send_times", "change_times")
    for table in ("modes", "exclusions", "edits", *times):
        tx.execute(f"DELETE FROM memory_{table} WHERE room_id = ?", room)
    add_changes(tx, ChangeKind.ERASE_ROOM, [room])

"""Queries on what stays out of memory, on the index's pending work, and on what answers were given.

`on_off_modes.py` and `membership_history.py` hold the queries on their own tables.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from cornbot.core.ids import EventId, Json, MessageId, RoomId, SessionKey, UserId
from cornbot.core.session_types import Entry
from cornbot.db import queue, replies, runs
from cornbot.db.interface import Row, Tx, placeholders
from cornbot.features.memory.index_types import Passage
from cornbot.matrix.events import Edit
from cornbot.matrix.stored_room_state import Room

CHANGED = "memory.changed"
_BATCH = 500
# An answer is taken to draw on this many of the best messages that it was given.
_DRAWN_ON = 5


class ChangeKind(StrEnum):
    """Why the index has to look again, and what the change's subject is."""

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


@dataclass(frozen=True, slots=True)
class StoredEdit:
    target: EventId
    sender: UserId
    text: str


@dataclass(frozen=True, slots=True)
class StoredCopy:
    text: str
    event_id: EventId | None


@dataclass(frozen=True, slots=True)
class SessionState:
    """What tells whether the index is behind a session."""

    key: SessionKey
    room_id: RoomId
    thread_root: EventId | None
    conversation_id: str
    version: int
    unfinished_answer: MessageId | None
    """None until some of it is stored. So a turn's claim leaves the stamp as it is, and the turn's
    search does not have to index the session first."""

    @property
    def stamp(self) -> str:
        return f"{self.conversation_id} {self.version} {self.unfinished_answer}"


def select_in(tx: Tx, sql: str, values: Iterable[object], *before: object) -> Iterator[Row]:
    """Run a statement whose `{}` stands for a list of any length. `before` is bound ahead of it."""
    waiting = list(values)
    for start in range(0, len(waiting), _BATCH):
        part = waiting[start : start + _BATCH]
        yield from tx.all(sql.format(placeholders(part)), *before, *part)


# Sessions

_SESSIONS = (
    "SELECT s.key, s.room_id, s.thread_root, s.conversation_id, s.version,"
    " m.id AS unfinished_answer FROM sessions s LEFT JOIN runs r ON r.id = s.active_run"
    " LEFT JOIN messages m ON m.session_key = s.key AND m.id = r.message_id"
    " WHERE s.room_id IS NOT NULL"
)


def sessions_changed_since(tx: Tx, time: float) -> list[SessionState]:
    return tx.all_as(SessionState, f"{_SESSIONS} AND s.updated_at >= ? ORDER BY s.updated_at", time)


def session_state(tx: Tx, key: str) -> SessionState | None:
    return tx.one_as(SessionState, f"{_SESSIONS} AND s.key = ?", key)


def count_messages(tx: Tx, key: SessionKey, up_to: int) -> int:
    sql = "SELECT COUNT(*) FROM messages WHERE session_key = ? AND position <= ?"
    return int(tx.value(sql, key, up_to))


def entries_from(tx: Tx, key: SessionKey, position: int) -> list[Entry]:
    """Return a session's messages without their quotations, which may be an outsider's words."""
    return tx.all_as(
        Entry,
        "SELECT id, role, text, sender, sender_name, event_id, position, created_at FROM messages"
        " WHERE session_key = ? AND position >= ? ORDER BY position",
        key,
        position,
    )


def stored_copies(tx: Tx, passages: Sequence[Passage]) -> dict[tuple[str, str], StoredCopy]:
    """Return these messages as their sessions now hold them, by session and id."""
    keys = list({passage.source.name for passage in passages})
    sql = "SELECT session_key, id, text, event_id FROM messages WHERE position IS NOT NULL"
    sql += f" AND session_key IN ({placeholders(keys)}) AND id IN ({{}})"
    rows = select_in(tx, sql, {passage.message.id for passage in passages}, *keys)
    return {(key, message): StoredCopy(text, event) for key, message, text, event in rows}


# What stays out


def exclude(tx: Tx, room: RoomId, ids: Iterable[str]) -> None:
    """Keep messages out of memory that the index does not hold yet."""
    sql = "INSERT INTO memory_exclusions VALUES (?, ?) ON CONFLICT DO NOTHING"
    tx.many(sql, [(message, room) for message in ids])


def exclude_queued(tx: Tx, room: RoomId, key: SessionKey | None, after: int) -> None:
    """Exclude what was sent after the queue item `after`, in one session or in the whole room."""
    tx.execute(
        "INSERT INTO memory_exclusions SELECT q.event_id, s.room_id"
        " FROM queue q JOIN sessions s ON s.key = q.session_key"
        " WHERE s.room_id = ? AND s.key = COALESCE(?, s.key) AND q.seq > ? ON CONFLICT DO NOTHING",
        *(room, key, after),
    )


def forget(tx: Tx, room: RoomId, ids: Collection[str]) -> None:
    """Take messages out of memory for good, with the answers that drew on them."""
    exclude(tx, room, ids)
    add_changes(tx, ChangeKind.MESSAGE, ids)
    forget_copies(tx, "message_id", ids)


def excluded_among(tx: Tx, ids: Iterable[str]) -> set[str]:
    sql = "SELECT message_id FROM memory_exclusions WHERE message_id IN ({})"
    return {message for (message,) in select_in(tx, sql, ids)}


def being_corrected(tx: Tx) -> set[str]:
    """Return the messages whose edit or redaction still waits in the queue, and their answers."""
    sql = "SELECT subject FROM memory_changes c JOIN queue q ON q.event_id = c.cause"
    events = {*queue.redaction_targets(tx), *(subject for (subject,) in tx.all(sql))}
    return {*events, *(reply.id for event in events for reply in replies.answers_for(tx, event))}


def opted_out(tx: Tx) -> set[UserId]:
    return {user for (user,) in tx.all("SELECT user_id FROM memory_opt_outs")}


def has_opted_out(tx: Tx, user: UserId) -> bool:
    return tx.one("SELECT 1 FROM memory_opt_outs WHERE user_id = ?", user) is not None


def set_opted_out(tx: Tx, user: UserId, is_out: bool) -> None:
    tx.execute("DELETE FROM memory_opt_outs WHERE user_id = ?", user)
    if is_out:
        tx.execute("INSERT INTO memory_opt_outs VALUES (?)", user)
        forget_copies(tx, "sender", [user])
    add_changes(tx, ChangeKind.OPT_OUT, [user])


def display_names(tx: Tx, user: UserId) -> set[str]:
    """Return the user's names in all rooms. Legacy archives of shared rooms have no more."""
    sql = "SELECT room_id FROM room_state WHERE type = 'm.room.member' AND state_key = ?"
    return {Room(tx, room).display_name(user) for (room,) in tx.all(sql, user)}


# Edits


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
    """Delete these edits, and the edits of these messages. Return the messages concerned."""
    return [
        target
        for column in ("event_id", "target")
        for (target,) in select_in(
            tx, f"DELETE FROM memory_edits WHERE {column} IN ({{}}) RETURNING target", events
        )
    ]


# The index's pending work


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


# What answers were given


def record_given(
    tx: Tx, key: SessionKey, answer: MessageId, passages: Sequence[Passage], *, by_tool: bool
) -> None:
    """Note the passages, best first. Of earlier answers, only what erasure needs is kept."""
    tx.execute(
        "DELETE FROM memory_given WHERE session_key = ? AND by_tool = 0"
        " AND (answer = ? AND ? = 0 OR answer <> ? AND place >= ?)",
        *(key, answer, int(by_tool), answer, _DRAWN_ON),
    )
    rows = [
        (key, answer, p.message.id, p.message.event, p.source.room, p.message.sender, n, by_tool)
        for n, p in enumerate(passages)
    ]
    tx.many("INSERT INTO memory_given VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)


def given_to_last_answer(tx: Tx, key: SessionKey) -> list[str]:
    answer = tx.value(
        "SELECT id FROM messages WHERE session_key = ? AND role = 'assistant'"
        " AND position IS NOT NULL ORDER BY position DESC LIMIT 1",
        key,
    )
    sql = "SELECT message_id FROM memory_given WHERE session_key = ? AND answer = ? ORDER BY place"
    return list(dict.fromkeys(message for (message,) in tx.all(sql, key, answer)))


def forget_copies(tx: Tx, column: str, values: Collection[str]) -> None:
    """Deal with the answers that were given the messages with these values in `column`.

    They stay in their conversations, but leave memory, since they may repeat the messages. Their
    stored tool results, which do quote them, are deleted.
    """
    sql = f"DELETE FROM memory_given WHERE {column} IN ({{}})"
    rows = list(select_in(tx, f"{sql} RETURNING session_key, answer, place, by_tool", values))
    for key, answer in {(key, answer) for key, answer, _, by_tool in rows if by_tool}:
        # By id alone, because `!clear` or an upgrade may have given it another key.
        tx.execute("DELETE FROM records WHERE message_id = ?", answer)
        runs.forget(tx, key, answer)
    answers = {(answer, key) for key, answer, place, _ in rows if place < _DRAWN_ON}
    tx.many(
        "INSERT INTO memory_exclusions SELECT ?, room_id FROM sessions WHERE key = ?"
        " ON CONFLICT DO NOTHING",
        answers,
    )
    add_changes(tx, ChangeKind.MESSAGE, {answer for answer, _ in answers})


# Export and erasure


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
    forget_copies(tx, "message_id", ids)


def erase_user(tx: Tx, user: UserId) -> None:
    forget_copies(tx, "sender", [user])
    tx.execute("DELETE FROM memory_edits WHERE sender = ?", user)
    for table in ("memory_opt_outs", "memory_presence"):
        tx.execute(f"DELETE FROM {table} WHERE user_id = ?", user)
    add_changes(tx, ChangeKind.ERASE_USER, [user])


def erase_room(tx: Tx, room: RoomId) -> None:
    forget_copies(tx, "room_id", [room])
    tx.execute(
        "DELETE FROM memory_given"
        " WHERE session_key IN (SELECT key FROM sessions WHERE room_id = ?)",
        room,
    )
    for table in ("modes", "exclusions", "edits", "presence", "hidden_history", "send_times"):
        tx.execute(f"DELETE FROM memory_{table} WHERE room_id = ?", room)
    add_changes(tx, ChangeKind.ERASE_ROOM, [room])

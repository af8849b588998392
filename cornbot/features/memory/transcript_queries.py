"""Queries on the sessions and messages that the index is built from."""

from collections.abc import Sequence
from dataclasses import dataclass

from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey, UserId
from cornbot.core.session_types import Entry
from cornbot.db.interface import Tx, placeholders, select_in
from cornbot.features.memory.index_types import Passage
from cornbot.matrix.room_state_view import Room

_SESSIONS = (
    "SELECT s.key, s.room_id, s.thread_root, s.conversation_id, s.version,"
    " m.id AS unfinished_answer FROM sessions s LEFT JOIN runs r ON r.id = s.active_run"
    " LEFT JOIN messages m ON m.session_key = s.key AND m.id = r.message_id"
    " WHERE s.room_id IS NOT NULL"
)


@dataclass(frozen=True, slots=True)
class StoredCopy:
    text: str
    event_id: EventId | None


@dataclass(frozen=True, slots=True)
class SessionState:
    """The fields of a session that show whether the index is out of date for it."""

    key: SessionKey
    room_id: RoomId
    thread_root: EventId | None
    conversation_id: str
    version: int
    unfinished_answer: MessageId | None
    """The answer that is being written, or None until a part of it has been stored.

    Starting a turn therefore does not change `stamp`, and the turn's search does not have to index
    the session first.
    """

    @property
    def stamp(self) -> str:
        return f"{self.conversation_id} {self.version} {self.unfinished_answer}"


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


def display_names(tx: Tx, user: UserId) -> set[str]:
    """Return the user's names in all rooms, since legacy archives know speakers only by name."""
    sql = "SELECT room_id FROM room_state WHERE type = 'm.room.member' AND state_key = ?"
    return {Room(tx, room).display_name(user) for (room,) in tx.all(sql, user)}

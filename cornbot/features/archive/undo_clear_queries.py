"""Queries on the last cleared conversation of each session, which `!undo` brings back.

The messages stay in their tables under another session key, so that a redaction still finds them
by event id. The table `shelves` holds the rest of what is needed to restore the session.
"""

import json
from dataclasses import dataclass

from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey, UserId
from cornbot.core.session_types import Entry, RehydrationState, room_of
from cornbot.db import sessions, transcript
from cornbot.db.interface import Tx, to_json

_TABLES = ("messages", "records", "images")
_SUFFIX = "\r\rcleared"
_MOST_COMMANDS = 100


@dataclass(frozen=True, slots=True)
class _ClearedSession:
    conversation_id: str
    rehydration: RehydrationState


def clear_commands(tx: Tx, key: SessionKey) -> list[EventId]:
    """Return the `!clear` commands that `!undo` would take back, oldest first."""
    stored = tx.value("SELECT clears FROM shelves WHERE session_key = ?", key)
    return list(json.loads(stored)) if stored else []


def clear(tx: Tx, key: SessionKey, command: EventId) -> None:
    """Reset the session, and keep its conversation for `!undo`.

    If the conversation is empty, the one that was kept earlier stays.
    """
    session, earlier = sessions.get(tx, key), clear_commands(tx, key)
    if earlier and not transcript.last(tx, key, 1):
        sql = "UPDATE shelves SET clears = ? WHERE session_key = ?"
        tx.execute(sql, to_json([*earlier[-_MOST_COMMANDS:], command]), key)
    else:
        _delete(tx, key)
        row = (key, session.conversation_id, session.rehydration, to_json([command]))
        tx.execute("INSERT INTO shelves VALUES (?, ?, ?, ?)", *row)
        move_messages(tx, key, _cleared_key(key))
    transcript.reset(tx, key)


def restore(tx: Tx, key: SessionKey) -> None:
    """Put the cleared conversation back, ahead of any messages that came since."""
    sql = "SELECT conversation_id, seeding AS rehydration FROM shelves WHERE session_key = ?"
    cleared = tx.one_as(_ClearedSession, sql, key)
    if cleared is None:
        return
    end = tx.value("SELECT MAX(position) FROM messages WHERE session_key = ?", _cleared_key(key))
    sql = "UPDATE messages SET position = position + ? WHERE session_key = ?"
    tx.execute(sql, max(end or 0, 0), key)
    move_messages(tx, _cleared_key(key), key)
    tx.execute(
        "UPDATE sessions SET conversation_id = ?, seeding = ?, summary = NULL,"
        " summary_position = NULL WHERE key = ?",
        cleared.conversation_id,
        cleared.rehydration,
        key,
    )
    tx.execute("DELETE FROM shelves WHERE session_key = ?", key)
    sessions.touch(tx, key)


def messages(tx: Tx, key: SessionKey) -> list[Entry]:
    return transcript.all_messages(tx, _cleared_key(key))


def with_messages_of(tx: Tx, user: UserId) -> list[SessionKey]:
    """Return the sessions whose cleared conversation has a message from this user."""
    rows = tx.all("SELECT DISTINCT session_key FROM messages WHERE sender = ?", user)
    return [key.removesuffix(_SUFFIX) for (key,) in rows if key.endswith(_SUFFIX)]


def remove(tx: Tx, key: SessionKey, message: MessageId) -> None:
    """Remove one message from the session's cleared conversation."""
    transcript.remove(tx, _cleared_key(key), [message])


def delete_in_room(tx: Tx, room: RoomId) -> None:
    """Delete the cleared conversations of a room's main timeline and threads."""
    for (key,) in tx.all("SELECT session_key FROM shelves"):
        if room_of(key) == room:
            _delete(tx, key)


def delete_older_than(tx: Tx, cutoff: float) -> None:
    """Delete the cleared conversations whose last message is older than `cutoff`."""
    sql = (
        "SELECT s.session_key FROM shelves s JOIN messages m ON m.session_key = s.session_key || ?"
        " GROUP BY s.session_key HAVING MAX(m.created_at) < ?"
    )
    for (key,) in tx.all(sql, _SUFFIX, cutoff):
        _delete(tx, key)


def move_messages(tx: Tx, source: SessionKey, target: SessionKey) -> None:
    """Move a session's messages, with their records and images, to another session key.

    If both sessions have the same message, the target's copy is kept.
    """
    both = "SELECT a.id FROM messages a JOIN messages b ON b.id = a.id AND b.session_key = ?"
    if duplicates := tx.all(f"{both} WHERE a.session_key = ?", target, source):
        transcript.remove(tx, source, [MessageId(message) for (message,) in duplicates])
    for table in _TABLES:
        tx.execute(f"UPDATE {table} SET session_key = ? WHERE session_key = ?", target, source)


def _delete(tx: Tx, key: SessionKey) -> None:
    tx.execute("DELETE FROM shelves WHERE session_key = ?", key)
    for table in _TABLES:
        tx.execute(f"DELETE FROM {table} WHERE session_key = ?", _cleared_key(key))


def _cleared_key(key: SessionKey) -> SessionKey:
    return SessionKey(key + _SUFFIX)

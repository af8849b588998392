"""Queries on the last cleared conversation of a session, which /undo brings back."""

import json

from cornbot.core.ids import EventId, MessageId, SessionKey
from cornbot.core.session import RehydrationState
from cornbot.db import sessions, transcript
from cornbot.db.database import Tx, to_json

_TABLES = ("messages", "records", "images")


def _shelf_key(key: SessionKey) -> SessionKey:
    # The rows stay in their tables, where a redaction finds them by event id.
    return SessionKey(f"{key}\r\rcleared")


def clears(tx: Tx, key: SessionKey) -> list[EventId]:
    """The commands that /undo would take back. Empty where nothing is shelved."""
    stored = tx.value("SELECT clears FROM shelves WHERE session_key = ?", key)
    return list(json.loads(stored)) if stored else []


def shelve(tx: Tx, key: SessionKey, command: EventId) -> None:
    """Reset the session. Clearing an empty one again leaves the shelf as it is."""
    session, earlier = sessions.get(tx, key), clears(tx, key)
    if earlier and not transcript.last(tx, key, 1):
        sql = "UPDATE shelves SET clears = ? WHERE session_key = ?"
        tx.execute(sql, to_json([*earlier[-100:], command]), key)
    else:
        tx.execute("DELETE FROM shelves WHERE session_key = ?", key)
        row = (key, session.conversation_id, session.seeding, to_json([command]))
        tx.execute("INSERT INTO shelves VALUES (?, ?, ?, ?)", *row)
        for table in _TABLES:
            tx.execute(f"DELETE FROM {table} WHERE session_key = ?", _shelf_key(key))
        move_messages(tx, key, _shelf_key(key))
    transcript.reset(tx, key)


def restore(tx: Tx, key: SessionKey) -> None:
    """Put the shelved conversation back, ahead of any remarks made since."""
    row = tx.one("SELECT conversation_id, seeding FROM shelves WHERE session_key = ?", key)
    if row is None:
        return
    end = tx.value("SELECT MAX(position) FROM messages WHERE session_key = ?", _shelf_key(key))
    sql = "UPDATE messages SET position = position + ? WHERE session_key = ?"
    tx.execute(sql, max(end or 0, 0), key)
    move_messages(tx, _shelf_key(key), key)
    tx.execute(
        "UPDATE sessions SET conversation_id = ?, seeding = ?, summary = NULL,"
        " summary_position = NULL WHERE key = ?",
        row[0],
        RehydrationState(row[1]),
        key,
    )
    tx.execute("DELETE FROM shelves WHERE session_key = ?", key)
    sessions.touch(tx, key)


def remove(tx: Tx, key: SessionKey, message: MessageId) -> None:
    """For a message that has no event id by which a redaction could find it."""
    transcript.remove(tx, _shelf_key(key), [message])


def move_messages(tx: Tx, source: SessionKey, target: SessionKey) -> None:
    """Where both keys hold a message, the target's copy stays."""
    both = "SELECT a.id FROM messages a JOIN messages b ON b.id = a.id AND b.session_key = ?"
    if doubled := tx.all(f"{both} WHERE a.session_key = ?", target, source):
        transcript.remove(tx, source, [MessageId(message) for (message,) in doubled])
    for table in _TABLES:
        tx.execute(f"UPDATE {table} SET session_key = ? WHERE session_key = ?", target, source)

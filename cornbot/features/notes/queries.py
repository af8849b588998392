"""Queries on personal notes."""

from cornbot.core.ids import EventId, UserId
from cornbot.db.database import Tx


def notes(tx: Tx, user: UserId) -> dict[EventId, str]:
    """Return a person's notes, oldest first, by the id of the event that saved each."""
    rows = tx.all("SELECT event_id, text FROM notes WHERE user_id = ? ORDER BY seq", user)
    return {row[0]: row[1] for row in rows}


def add_note(tx: Tx, user: UserId, event: EventId, text: str) -> None:
    sql = "INSERT INTO notes (user_id, event_id, text) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    tx.execute(sql, user, event, text)


def remove_note(tx: Tx, event: EventId) -> bool:
    return bool(tx.execute("DELETE FROM notes WHERE event_id = ?", event))


def remove_notes_of(tx: Tx, user: UserId) -> None:
    tx.execute("DELETE FROM notes WHERE user_id = ?", user)

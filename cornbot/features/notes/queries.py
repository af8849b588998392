"""Queries on notes."""

from dataclasses import dataclass

from cornbot.core.ids import UserId
from cornbot.db.database import Tx


@dataclass(frozen=True, slots=True)
class Note:
    id: str
    """The id of the event that saved it."""
    text: str


def personal_notes(tx: Tx, user: UserId) -> list[Note]:
    """Return a person's notes, oldest first."""
    sql = "SELECT event_id AS id, text FROM notes WHERE user_id = ? ORDER BY seq"
    return tx.all_as(Note, sql, user)


def add_personal(tx: Tx, user: UserId, note: Note) -> None:
    sql = "INSERT INTO notes (user_id, event_id, text) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    tx.execute(sql, user, note.id, note.text)


def delete(tx: Tx, note_id: str) -> None:
    tx.execute("DELETE FROM notes WHERE event_id = ?", note_id)


def delete_of_user(tx: Tx, user: UserId) -> None:
    tx.execute("DELETE FROM notes WHERE user_id = ?", user)

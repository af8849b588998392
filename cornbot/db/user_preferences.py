"""Queries on what is kept about a person."""

from cornbot.core.ids import EventId, UserId
from cornbot.db.database import Tx


def time_zone(tx: Tx, user: UserId) -> str | None:
    zone: str | None = tx.value("SELECT time_zone FROM people WHERE user_id = ?", user)
    return zone


def set_time_zone(tx: Tx, user: UserId, zone: str) -> None:
    tx.execute(
        "INSERT INTO people VALUES (?, ?)"
        " ON CONFLICT (user_id) DO UPDATE SET time_zone = excluded.time_zone",
        user,
        zone,
    )


def notes(tx: Tx, user: UserId) -> dict[EventId, str]:
    """Oldest first, under the event that gave each."""
    rows = tx.all("SELECT event_id, text FROM notes WHERE user_id = ? ORDER BY seq", user)
    return {row[0]: row[1] for row in rows}


def add_note(tx: Tx, user: UserId, event: EventId, text: str) -> None:
    sql = "INSERT INTO notes (user_id, event_id, text) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    tx.execute(sql, user, event, text)


def remove_note(tx: Tx, event: EventId) -> bool:
    return bool(tx.execute("DELETE FROM notes WHERE event_id = ?", event))

"""Queries on reminders.

A reminder that has ended keeps its row, without a due time or text, so that repeating the tool
call that set it adds nothing. Two more tables make erasure possible: `reminder_sources` holds the
messages that asked for a reminder, and `reminder_copies` the messages that repeat its text.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey, UserId
from cornbot.core.session_types import Session
from cornbot.db.interface import Tx

TOPIC = "reminders"
_MAX_LISTED = 200


@dataclass(frozen=True, slots=True)
class Reminder:
    """A reminder or scheduled prompt that is still to come."""

    message_id: MessageId
    """The answer during which it was set."""
    user: UserId
    """Who set it."""
    room_id: RoomId
    thread_root: EventId | None
    text: str
    is_prompt: bool
    """If true, the model is asked `text`. Otherwise `text` is posted."""
    cron: str | None
    time_zone: str
    due: float
    recipient: UserId | None = None
    """The person to mention when the reminder is delivered, if that is not `user`."""
    number: int = 0
    """The number by which people refer to it. The database assigns it."""


@dataclass(frozen=True, slots=True)
class Origin:
    """The answer and the session in which a reminder was set. The reminder may have ended."""

    number: int
    message_id: MessageId
    session_key: SessionKey


def _upcoming(tx: Tx, condition: str, *params: object, limit: int = _MAX_LISTED) -> list[Reminder]:
    return tx.all_as(
        Reminder,
        'SELECT message_id, user_id AS "user", room_id, thread_root, text, is_prompt, cron,'
        " time_zone, due, recipient, number FROM reminders"
        f" WHERE due IS NOT NULL AND {condition} ORDER BY due, number LIMIT ?",
        *params,
        limit,
    )


def of_user(tx: Tx, user: UserId) -> list[Reminder]:
    return _upcoming(tx, "user_id = ?", user)


def in_room(tx: Tx, room: RoomId) -> list[Reminder]:
    return _upcoming(tx, "room_id = ?", room)


def due_by(tx: Tx, moment: float) -> list[Reminder]:
    """Return every due reminder. There is no limit, so postponed ones cannot hide the others."""
    return _upcoming(tx, "due <= ?", moment, limit=2**31)


def find(tx: Tx, number: int) -> Reminder | None:
    return next(iter(_upcoming(tx, "number = ?", number)), None)


def next_due(tx: Tx, after: float = 0) -> float | None:
    due: float | None = tx.value("SELECT MIN(due) FROM reminders WHERE due > ?", after)
    return due


def number_for(tx: Tx, call_id: str) -> int | None:
    """Return the number of the reminder that a tool call has already set."""
    number: int | None = tx.value("SELECT number FROM reminders WHERE call_id = ?", call_id)
    return number


def add(
    tx: Tx, call_id: str, reminder: Reminder, session: SessionKey, sources: Sequence[EventId]
) -> int:
    """Store a reminder with the messages that asked for it, and return its number."""
    number: int = tx.value(
        "INSERT INTO reminders (call_id, message_id, user_id, room_id, thread_root, text,"
        " is_prompt, cron, time_zone, due, recipient) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " RETURNING number",
        call_id,
        reminder.message_id,
        reminder.user,
        reminder.room_id,
        reminder.thread_root,
        reminder.text,
        reminder.is_prompt,
        reminder.cron,
        reminder.time_zone,
        reminder.due,
        reminder.recipient,
    )
    tx.many(
        "INSERT INTO reminder_sources VALUES (?, ?, ?)",
        [(event, number, session) for event in set(sources)],
    )
    tx.signal(TOPIC)
    return number


def reschedule(tx: Tx, number: int, due: float | None, zone: str) -> None:
    """Set the next due time. With None, the reminder ends."""
    if due is None:
        end(tx, number)
        return
    tx.execute("UPDATE reminders SET due = ?, time_zone = ? WHERE number = ?", due, zone, number)
    tx.signal(TOPIC)


def end(tx: Tx, number: int) -> None:
    tx.execute("UPDATE reminders SET due = NULL, text = '' WHERE number = ?", number)


def end_set_by(tx: Tx, answer: MessageId) -> None:
    """End the reminders of a discarded answer, and free their call ids for its next attempt."""
    tx.execute(
        "UPDATE reminders SET due = NULL, text = '', call_id = CAST(number AS TEXT)"
        " WHERE message_id = ?",
        answer,
    )


def move_session(tx: Tx, source: Session, target: Session) -> None:
    """Move a session's reminders to the session that continues it after a room upgrade."""
    tx.execute(
        "UPDATE reminders SET room_id = ?, thread_root = ?"
        " WHERE room_id = ? AND COALESCE(thread_root, '') = ?",
        target.room_id,
        target.thread_root,
        source.room_id,
        source.thread_root or "",
    )
    sql = "UPDATE reminder_sources SET session_key = ? WHERE session_key = ?"
    tx.execute(sql, target.key, source.key)


def move_room(tx: Tx, old: RoomId, target: Session) -> None:
    """Move the reminders that are left in an upgraded room, whichever thread they are in."""
    tx.execute(
        "UPDATE reminders SET room_id = ?, thread_root = ? WHERE room_id = ? AND due IS NOT NULL",
        target.room_id,
        target.thread_root,
        old,
    )
    tx.signal(TOPIC)


_ORIGINS = (
    "SELECT DISTINCT r.number, r.message_id, s.session_key FROM reminder_sources s"
    " JOIN reminders r ON r.number = s.number"
)


def origins_of_event(tx: Tx, event: EventId) -> list[Origin]:
    return tx.all_as(Origin, f"{_ORIGINS} WHERE s.event_id = ?", event)


def origins_of_user(tx: Tx, user: UserId) -> list[Origin]:
    return tx.all_as(Origin, f"{_ORIGINS} WHERE r.user_id = ?", user)


def add_copy(tx: Tx, number: int, message: str) -> None:
    tx.execute("INSERT INTO reminder_copies VALUES (?, ?) ON CONFLICT DO NOTHING", number, message)


def take_copies(tx: Tx, number: int) -> list[MessageId]:
    """Return the ids of the messages that repeat a reminder's text, and delete those records."""
    sql = "DELETE FROM reminder_copies WHERE number = ? RETURNING message_id"
    return [message for (message,) in tx.all(sql, number)]


def delete_of_user(tx: Tx, user: UserId) -> None:
    _delete(tx, "user_id = ?", user)
    tx.execute("UPDATE reminders SET recipient = NULL WHERE recipient = ?", user)


def delete_in_room(tx: Tx, room: RoomId) -> None:
    _delete(tx, "room_id = ?", room)


def _delete(tx: Tx, condition: str, value: str) -> None:
    numbers = f"SELECT number FROM reminders WHERE {condition}"
    for table in ("reminder_sources", "reminder_copies"):
        tx.execute(f"DELETE FROM {table} WHERE number IN ({numbers})", value)
    tx.execute(f"DELETE FROM reminders WHERE {condition}", value)

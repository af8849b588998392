"""Queries on reminders."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey, UserId
from cornbot.core.session import Session
from cornbot.db.database import Tx

TOPIC = "reminders"
DELIVERY = "reminder"
"""What the id of a delivered reminder begins with."""
_COLUMNS = "message_id, user_id, room_id, thread_root, text, is_prompt, cron, time_zone, due"


@dataclass(frozen=True, slots=True)
class Reminder:
    message_id: MessageId
    user: UserId
    room_id: RoomId
    thread_root: EventId | None
    text: str
    is_prompt: bool
    """Whether the model is asked `text`, rather than the person told it."""
    cron: str | None
    time_zone: str
    due: float


def _where(tx: Tx, condition: str, *params: object, limit: int = 200) -> dict[int, Reminder]:
    """Those still to come, soonest first, under their numbers."""
    rows = tx.all(
        f"SELECT number, {_COLUMNS} FROM reminders WHERE due IS NOT NULL AND {condition}"
        " ORDER BY due, number LIMIT ?",
        *params,
        limit,
    )
    return {
        number: Reminder(message, user, room, root, text, bool(is_prompt), cron, zone, due)
        for number, message, user, room, root, text, is_prompt, cron, zone, due in rows
    }


def of_user(tx: Tx, user: UserId) -> dict[int, Reminder]:
    return _where(tx, "user_id = ?", user)


def in_room(tx: Tx, room: RoomId) -> dict[int, Reminder]:
    return _where(tx, "room_id = ?", room)


def due_by(tx: Tx, moment: float) -> dict[int, Reminder]:
    """All of them, so that reminders which have to wait cannot hide the others."""
    return _where(tx, "due <= ?", moment, limit=2**31)


def find(tx: Tx, number: int) -> Reminder | None:
    return _where(tx, "number = ?", number).get(number)


def next_due(tx: Tx, after: float = 0) -> float | None:
    due: float | None = tx.value("SELECT MIN(due) FROM reminders WHERE due > ?", after)
    return due


def number_for(tx: Tx, call_id: str) -> int | None:
    number: int | None = tx.value("SELECT number FROM reminders WHERE call_id = ?", call_id)
    return number


def add(
    tx: Tx, call_id: str, reminder: Reminder, session: SessionKey, sources: Sequence[EventId]
) -> int:
    number: int = tx.value(
        f"INSERT INTO reminders (call_id, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " RETURNING number",
        call_id,
        *astuple(reminder),
    )
    tx.many(
        "INSERT INTO reminder_sources VALUES (?, ?, ?)",
        [(each, number, session) for each in set(sources)],
    )
    tx.signal(TOPIC)
    return number


def move(tx: Tx, number: int, due: float | None, zone: str) -> None:
    if due is None:
        end(tx, number)
    else:
        tx.execute(
            "UPDATE reminders SET due = ?, time_zone = ? WHERE number = ?", due, zone, number
        )
        tx.signal(TOPIC)


def end(tx: Tx, number: int) -> None:
    tx.execute("UPDATE reminders SET due = NULL, text = '' WHERE number = ?", number)


def take_back(tx: Tx, answer: MessageId) -> None:
    """End what an answer set, when it starts over. Its next try may use the same call ids."""
    tx.execute(
        "UPDATE reminders SET due = NULL, text = '', call_id = CAST(number AS TEXT)"
        " WHERE message_id = ?",
        answer,
    )


def follow(tx: Tx, source: Session, target: Session) -> None:
    """Move a session's reminders to where it carries on, as nobody reads an upgraded room."""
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


def follow_room(tx: Tx, old: RoomId, target: Session) -> None:
    """Move the reminders that are left in an upgraded room, whichever thread they are in."""
    tx.execute(
        "UPDATE reminders SET room_id = ?, thread_root = ? WHERE room_id = ? AND due IS NOT NULL",
        target.room_id,
        target.thread_root,
        old,
    )
    tx.signal(TOPIC)


def asked_by(tx: Tx, event: EventId) -> list[tuple[int, MessageId, SessionKey]]:
    """Each one's number, answer and session, also if it has ended."""
    return tx.all(
        "SELECT r.number, r.message_id, s.session_key FROM reminder_sources s"
        " JOIN reminders r ON r.number = s.number WHERE s.event_id = ?",
        event,
    )


def note_copy(tx: Tx, number: int, message: str) -> None:
    tx.execute("INSERT INTO reminder_copies VALUES (?, ?) ON CONFLICT DO NOTHING", number, message)


def take_copies(tx: Tx, number: int) -> list[MessageId]:
    sql = "DELETE FROM reminder_copies WHERE number = ? RETURNING message_id"
    return [row[0] for row in tx.all(sql, number)]

"""The queries on reminders, and their erasure, on both databases."""

from dataclasses import replace
from types import SimpleNamespace

from cornbot.db import sessions
from cornbot.feature import EraseRoom, EraseUser, MessageRef
from cornbot.features.reminders import queries
from cornbot.features.reminders.feature import Reminders
from cornbot.features.reminders.queries import Origin, Reminder

TEA = Reminder("answer", "@lee:x", "!old", None, "Tea", False, None, "UTC", 2e9)
TABLES = ("reminders", "reminder_sources", "reminder_copies")


def stores_and_ends(tx):
    daily = Reminder("msg", "@kim:x", "!r", None, "News", True, "0 8 * * *", "UTC", 1.8e9 + 0.5)
    number = queries.add(tx, "call", daily, "!r", ["$asked"])
    daily = replace(daily, number=number)
    assert queries.due_by(tx, 1.9e9) == [daily] and not queries.due_by(tx, 1.8e9)
    queries.reschedule(tx, number, 2e9, "Asia/Tokyo")
    moved = [replace(daily, due=2e9, time_zone="Asia/Tokyo")]
    assert queries.of_user(tx, "@kim:x") == queries.in_room(tx, "!r") == moved
    queries.add_copy(tx, number, "copy")
    queries.end(tx, number)
    assert queries.next_due(tx) is None and queries.number_for(tx, "call") == number
    assert queries.origins_of_event(tx, "$asked") == [Origin(number, "msg", "!r")]
    assert [queries.take_copies(tx, number) for _ in range(2)] == [["copy"], []]


def follows_an_upgrade_and_a_correction(tx):
    for room in ("!old", "!new"):
        sessions.ensure(tx, room, room)
    main = queries.add(tx, "main", TEA, "!old", ["$tea"])
    queries.add(tx, "thread", replace(TEA, thread_root="$root"), "other", [])
    queries.move_session(tx, sessions.get(tx, "!old"), sessions.get(tx, "!new"))
    assert [reminder.number for reminder in queries.in_room(tx, "!new")] == [main]
    assert queries.origins_of_event(tx, "$tea") == [Origin(main, "answer", "!new")]
    queries.end_set_by(tx, "answer")
    assert not queries.of_user(tx, "@lee:x") and not queries.number_for(tx, "main")


def erases_a_user_and_a_room(tx):
    feature = Reminders(SimpleNamespace(db=None, settings=None))
    for table in TABLES:
        tx.execute(f"DELETE FROM {table}")
    for user, room in ("@kim:x", "!a"), ("@lee:x", "!a"), ("@lee:x", "!b"):
        reminder = replace(TEA, user=user, room_id=room)
        number = queries.add(tx, user + room, reminder, room, [f"${user}{room}"])
        queries.add_copy(tx, number, f"copy for {user}")

    assert feature.erase(tx, EraseUser("@kim:x")) == [MessageRef("!a", "copy for @kim:x")]
    assert [tx.value(f"SELECT COUNT(*) FROM {table}") for table in TABLES] == [2, 2, 2]
    feature.erase(tx, EraseRoom("!a"))
    assert [tx.value(f"SELECT COUNT(*) FROM {table}") for table in TABLES] == [1, 1, 1]
    assert [reminder.room_id for reminder in queries.of_user(tx, "@lee:x")] == ["!b"]


async def test_reminders_are_stored_moved_and_erased(db):
    for check in stores_and_ends, follows_an_upgrade_and_a_correction, erases_a_user_and_a_room:
        await db.write(check)

"""The arguments that models really send to `set_reminder`."""

from types import SimpleNamespace

import pytest

from cornbot.core.executor_types import ToolCall
from cornbot.core.ids import new_id
from cornbot.db import replies, rooms, sessions
from cornbot.features.reminders import queries
from cornbot.features.reminders.tools import ReminderTools
from tests.runtime.harness import open_harness

KIM, ROOM = "@kim:localhost", "!room:localhost"
NAMES = {KIM: "Kim", "@m1:x": "Mia Berg", "@l1:x": "Lee Park", "@l2:x": "Lee Berg"}


@pytest.fixture
async def call(tmp_path):
    """Calls a tool as Kim. Returns its result, and her newest reminder."""

    def prepare(tx):
        sessions.ensure(tx, ROOM, ROOM)
        replies.add(tx, replies.Reply("msg", ROOM, ("$asked",), "msg"))
        for user, name in NAMES.items():
            member = {"membership": "join", "displayname": name}
            rooms.put_state(tx, ROOM, "m.room.member", user, user, member)
        return SimpleNamespace(user=KIM, session=sessions.get(tx, ROOM), message_id="msg")

    async with open_harness(tmp_path) as harness:
        offered = ReminderTools(harness.db, harness.env.settings).for_turn(
            await harness.db.write(prepare)
        )

        async def call(tool, /, **arguments):
            [run] = [each.run for each in offered if each.name == tool]
            result = await run(ToolCall(new_id("c"), tool, arguments))
            stored = await harness.db.read(lambda tx: queries.of_user(tx, KIM))
            return result, max(stored, key=lambda reminder: reminder.number, default=None)

        yield call


async def test_a_placeholder_beside_the_real_time_is_ignored(call):
    for gap in "0", 0, "0.0", "", None, "null", "None":
        for real in {"at": "tomorrow 09:00"}, {"in_minutes": "5"}, {"cron": "0 8 * * *"}:
            gaps = dict.fromkeys(("at", "in_minutes", "cron", "time_zone", "person"), gap)
            result, reminder = await call("set_reminder", text="Tea", **gaps | real)
            assert f"Reminder {reminder.number} is set" in result.text
    result, _ = await call("set_reminder", text="Tea", at="18:00", in_minutes="5")
    assert result.is_error


async def test_a_reminder_is_for_the_named_person_if_she_is_in_the_room(call):
    for person, recipient, words in [
        ("mia", "@m1:x", "mention Mia Berg"),
        ("Lee Berg", "@l2:x", "mention Lee Berg"),
        ("@l1:x", "@l1:x", "mention Lee Park"),
        ("me", None, "is set"),
        ("Grandma", None, "not in this room"),
    ]:
        result, reminder = await call("set_reminder", text="Bins", in_minutes=5, person=person)
        assert reminder.recipient == recipient and words in result.text
    result, _ = await call("set_reminder", text="Bins", in_minutes=5, person="Lee")
    assert result.is_error and "Several people" in result.text


async def test_a_new_time_zone_announces_the_reminders_whose_hour_changes(call):
    await call("set_reminder", text="Dentist", at="2090-01-10 09:00")
    result, _ = await call("set_time_zone", name="London")
    assert "reminder 1" not in result.text
    result, _ = await call("set_time_zone", name="Berlin")
    assert "reminder 1 on Tue 10 Jan 2090, 10:00 (Europe/Berlin)" in result.text

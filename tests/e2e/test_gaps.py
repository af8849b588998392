"""Events that /sync leaves out are read once, however the homeserver treats its tokens."""

import sqlite3
from contextlib import closing

import pytest

from cornbot.db.migrations import known_migrations
from tests.support.waiting import eventually


async def make_noise(room):
    """More events than one sync holds."""
    for number in range(101):
        await room.send("org.example.noise", {"number": number})


def forget_event_ids(bot):
    """Take the database back to the schema that had no list of event ids."""
    with closing(sqlite3.connect(bot.state / "cornbot.db")) as db, db:
        for table in ("seen_events", "held_updates", "rechecks"):
            db.execute(f"DROP TABLE IF EXISTS {table}")
        adding = [(each.number,) for each in known_migrations() if "seen_events" in each.sql]
        db.executemany("DELETE FROM migrations WHERE number = ?", adding)


@pytest.mark.parametrize(
    ("imitated", "upgraded"), [("continuwuity", False), ("tuwunel", True), ("dendrite", False)]
)
async def test_a_gap_is_answered_from_its_first_event_and_nothing_before_it_runs_again(
    proxy, alice, room, bot, model, upgraded
):
    await room.ask("An old secret")
    await room.ask("!clear")
    await room.ask("The code is 1234")
    rooms = [room]
    if upgraded:
        # An older database holds no id of a command, so this room's ends with an unknown event.
        rooms.append(cleared := await alice.room(bot))
        await cleared.ask("Another old secret")
        await cleared.ask("!clear")
    await bot.stop()
    if upgraded:
        forget_event_ids(bot)
    questions = {each: await each.say("What is the code?") for each in rooms}
    archives = sorted(bot.vault.rglob("*.md"))
    for each in questions:
        await make_noise(each)
    await bot.start()
    for each, question in questions.items():
        await each.ask("Is that all?")
        assert len(await each.answers_to(question)) == 1
        assert "old secret" not in model.last_request.text
        assert ("1234" in model.last_request.text) == (each is room)
    assert sorted(bot.vault.rglob("*.md")) == archives


async def test_a_slow_gap_holds_up_only_its_own_room_and_keeps_its_order_through_a_kill(
    proxy, alice, room, bot, model
):
    other = await alice.room(bot)
    await other.ask("Hello")
    await room.ask("An old secret")
    blind = proxy.inject("GET .*/sync", stall=True)
    await room.say("This ends the sync that is under way", msgtype="m.notice")
    await eventually(lambda: blind.hits)
    await room.say("!clear")
    await make_noise(room)
    slow = proxy.inject("GET .*/messages", stall=True)
    blind.lift()
    await eventually(lambda: slow.hits)
    question = await room.say("The code is 1234")
    await other.ask("Still there?")
    assert proxy.seen("GET .*/messages")[-1].ended_at is None
    assert not await room.answers_to(question)

    await bot.kill()
    await bot.start()
    await room.answer_to(question)
    assert model.last_request.dialogue == [("user", "The code is 1234")]

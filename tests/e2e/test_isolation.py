"""One failing job, or one failing or crowded session, leaves the rest of the bot alone."""

import sqlite3
from contextlib import closing

from tests.support.model import Gate
from tests.support.person import Person
from tests.support.waiting import eventually


def change_database(bot, sql, *values):
    with closing(sqlite3.connect(bot.state / "cornbot.db", timeout=30)) as db, db:
        db.execute(sql, values)


async def logged_while_running(bot, text):
    await eventually(lambda: text in bot.process.output() or not bot.running)
    assert bot.running, "the daemon exited"


async def test_a_session_that_cannot_be_planned_fails_alone_and_says_so(alice, bot, room, model):
    other = await alice.room(bot)
    await room.ask("Hello")
    model.script(gate := Gate())
    slow = await other.say("Take your time")
    await gate.reached()

    change_database(
        bot,
        "INSERT INTO queue (lane, session_key, event_id, kind, sender, text, details, created_at)"
        " VALUES (?, ?, '$damaged', 'question', ?, 'Secret words', '{not json', 0)",
        *(room.id, room.id, alice.user_id),
    )
    behind = await room.say("And this?")
    await logged_while_running(bot, "Gave up on the message $damaged")

    assert "send it again" in (await room.answer_to("$damaged")).text
    assert "And this?" in (await room.answer_to(behind)).text
    gate.open()
    assert "Take your time" in (await other.answer_to(slow)).text
    assert sum("Take your time" in request.question for request in model.requests) == 1
    assert "JSONDecodeError" in bot.log and "Secret words" not in bot.log


async def test_a_failing_job_is_restarted_while_the_bot_answers(alice, bot, room):
    await room.set_state("m.room.tombstone", {"replacement_room": "!gone:localhost"})
    other = await alice.room(bot)
    await other.ask("Hello")
    await bot.kill()
    change_database(bot, "UPDATE room_state SET content = '{' WHERE type = 'm.room.tombstone'")

    await bot.start(wait=False)
    await logged_while_running(bot, "The background job RoomUpgradeMigrator.run failed")
    await eventually(lambda: bot.log.count("RoomUpgradeMigrator.run failed") > 1)
    assert "Still there?" in (await other.ask("Still there?")).text
    assert await bot.stop() == 0


async def test_a_reply_to_an_old_message_is_counted_and_can_be_stopped(
    synapse, cleanup, new_bot, alice, bob, model
):
    bot = await new_bot({"limits": {"waiting_messages": 1}})
    room = await alice.room(bot, bob)
    # The daemon has no record of this message, so only the server can say whose it is.
    earlier_install = Person(synapse.url, bot.account)
    cleanup.push_async_callback(earlier_install.close)
    old = await earlier_install.sees(room).say("An old message", msgtype="m.notice")
    model.script(gate := Gate())
    first = await room.say("Take your time", mention=bot)
    await gate.reached()

    await room.say("Waiting reply", reply_to=old)
    excess = await room.say("One too many", reply_to=old)
    status = await room.ask("!status")
    await room.say("!stop")
    assert (await room.answer_to(first)).text == "Stopped."
    await room.ask("!system")

    assert [request.question for request in model.requests[1:]] == []
    assert "1 more waiting" in status.text
    assert "limits.waiting_messages" in (await room.answer_to(excess)).text
    assert "A new reply" in (await room.ask("A new reply", reply_to=old)).text

"""Reminders and recurring prompts, from the asking to the delivery."""

import re
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

from tests.support.model import Call, Gate, Reply
from tests.support.state_files import files_holding
from tests.support.waiting import eventually


async def use(place, model, tool, words="Remind me", mention=None, **arguments):
    """Ask, have the model call the tool, and return the question with the tool's result."""
    model.script(Reply(Call(tool, arguments)), "Done.")
    asked = await place.say(words, mention=mention)
    await place.answer_to(asked)
    (result,) = model.last_request.results
    return asked, result.text


async def sleep_through(bot, days):
    """Kill the bot, and start it as if it had been down for that long."""
    await bot.kill()
    with closing(sqlite3.connect(bot.state / "cornbot.db")) as db, db:
        db.execute("UPDATE reminders SET due = due - ?", [days * 86400])
    await bot.start()


async def test_reminders_come_once_into_the_thread_that_asked(alice, bot, model):
    room = await alice.room(bot, encrypted=True)
    tea, news = await room.thread(), await room.thread()
    await use(tea, model, "set_reminder", text="Tea is *ready* @room", in_minutes=0.01)
    rung = await tea.wait_for(lambda m: "Tea is *ready*" in m.text)
    assert rung.encrypted and rung.msgtype == "m.text" and "@room" not in rung.text
    assert rung.content["m.mentions"] == {"user_ids": [alice.user_id]}
    model.script("In an hour, then.")
    await tea.ask("Again in an hour")
    assert "Tea is *ready*" in model.last_request.messages[-2].text
    model.script("Snoozed.")
    await tea.ask("Snooze this", reply_to=rung)
    assert "Tea is *ready*" in model.last_request.question

    await use(tea, model, "set_reminder", text="Descale the kettle", at="tomorrow 09:00")
    daily = {"text": "Summarise the zebra9 news", "cron": "0 8 * * 1-5", "is_prompt": True}
    asked, result = await use(news, model, "set_reminder", **daily)
    assert "UTC was assumed" in result
    assert re.search(
        r"reminder 2 on .* 18:00 \(Asia/Tokyo\)", (await room.ask("/timezone tokyo")).text
    )
    listed = (await room.ask("/reminders")).text
    assert re.search(r"zebra9.*Monday through Friday.*08:00 \(Asia/Tokyo\)", listed)
    assert "Descale" in listed and "Tea" not in listed
    _, seen = await use(news, model, "list_reminders")
    assert "zebra9" in seen and "Descale" not in seen
    _, now = await use(news, model, "current_time")
    told = datetime.strptime(f"{now} +0900", "%a %d %b %Y, %H:%M (Asia/Tokyo) %z")
    assert abs((datetime.fromtimestamp(time.time(), ZoneInfo("UTC")) - told).total_seconds()) < 200

    await sleep_through(bot, days=10)
    assert "This is late" in (await tea.wait_for(lambda m: "Descale" in m.text)).text
    await news.wait_for(lambda m: "Summarise the zebra9 news" in m.text and m.mark["final"])
    assert "This is late" in model.last_request.question
    await bot.restart()
    listed = (await room.ask("/reminders")).text
    assert "zebra9" in listed and "Descale" not in listed
    await tea.ask("Anything else?")
    delivered = [m.text for m in await room.messages(bot) if m.thread]
    for words in ("Tea is", "Descale", "zebra9"):
        assert sum(words in text for text in delivered) == 1

    await news.ask("/clear")
    assert any(bot.vault in path.parents for path in files_holding(bot, "zebra9"))
    await sleep_through(bot, days=20)
    await eventually(lambda: sum("zebra9" in m.question for m in model.requests) == 2)
    await news.ask("/system")
    await news.redact(asked)
    assert "no reminders" in (await room.ask("/reminders")).text
    model.script("Yes.")
    await news.ask("Still there?")
    assert "zebra9" not in model.last_request.text
    await eventually(lambda: not files_holding(bot, "zebra9"))


async def test_a_thread_on_a_reminder_does_not_bring_back_a_redacted_request(room, model):
    asked, _ = await use(room, model, "set_reminder", text="Feed the okapi", in_minutes=0.01)
    rung = await room.wait_for(lambda m: "⏰" in m.text and "okapi" in m.text)
    await room.redact(asked)
    await room.ask("Has that been dealt with?")
    await room.thread_from(rung).ask("What was this?")
    assert "okapi" not in model.last_request.text


async def test_reminders_are_their_owner_s_to_change(alice, bob, bot, model):
    room = await alice.room(bot, bob)
    bobs = bob.sees(room)
    _, refusal = await use(room, model, "set_reminder", mention=bot, text="x", at="2001-01-01 9:00")
    assert "Give the time as" in refusal
    bins = {"text": "Bins", "in_minutes": 0.01, "person": bob.user_id[1:].partition(":")[0]}
    await use(room, model, "set_reminder", mention=bot, **bins)
    rung = await room.wait_for(lambda m: "⏰" in m.text and "Bins" in m.text)
    assert rung.content["m.mentions"] == {"user_ids": [bob.user_id]}
    await use(bobs, model, "set_time_zone", mention=bot, name="America/New_York")
    _, result = await use(bobs, model, "set_reminder", mention=bot, text="Gym", cron="0 7 * * *")
    assert "07:00 (America/New_York)" in result

    await use(room, model, "set_reminder", mention=bot, text="Call Kim", in_minutes=60)
    model.script(Reply(Call("set_reminder", {"text": "Call Lee", "in_minutes": 60})), "Done.")
    await room.ask("/retry")
    listed = (await room.ask("/reminders")).text
    assert "Gym" in listed and "Call Lee" in listed and "Call Kim" not in listed
    gym, call = (re.search(rf"(\d+)\*\*: {text}", listed)[1] for text in ("Gym", "Call"))

    assert "Call" not in (await bobs.ask("/reminders")).text
    assert "no such reminder" in (await bobs.ask(f"/reminders cancel {call}")).text
    _, result = await use(bobs, model, "cancel_reminder", mention=bot, number=int(call))
    assert "no such reminder" in result
    _, result = await use(bobs, model, "cancel_reminder", mention=bot, number=int(gym))
    assert "cancelled" in result
    assert "Cancelled" in (await room.ask(f"/reminders cancel {call}")).text
    assert "no reminders" in (await room.ask("/reminders")).text

    mistaken = Reply(Call("set_reminder", {"text": "Not Bob's", "in_minutes": 60}))
    model.script(Reply(gate := Gate(), "Hello."), mistaken, "Ask again.")
    await room.say("Hello", mention=bot)
    await gate.reached()
    await room.say("Remind me in an hour", mention=bot)
    last = await bobs.say("What day is it?", mention=bot)
    assert "2 more waiting" in (await room.ask("/status")).text
    gate.open()
    await room.answer_to(last)
    assert "several people" in model.last_request.results[0].text
    assert "no reminders" in (await bobs.ask("/reminders")).text

    model.script(Reply(Call("set_reminder", {"text": "At five", "in_minutes": 60})), gate := Gate())
    typo = await room.say("Remind me at five", mention=bot)
    await gate.reached()
    model.script(Reply(Call("set_reminder", {"text": "At six", "in_minutes": 9000})), "Done.")
    await room.edit(typo, "Remind me at six")
    await room.answer_to(typo)
    listed = (await room.ask("/reminders")).text
    assert "At six" in listed and "At five" not in listed
    regret, _ = await use(room, model, "set_reminder", mention=bot, text="At nine", in_minutes=60)
    await room.answer_to(await room.edit(regret, "Never mind"))
    assert "At nine" not in (await room.ask("/reminders")).text

    asked, _ = await use(room, model, "set_reminder", mention=bot, text="Stretch", in_minutes=0.01)
    thread = room.thread_from(await room.wait_for(lambda m: "⏰" in m.text and "Stretch" in m.text))
    model.script("Your legs.")
    await thread.ask("What exactly?", mention=bot)
    assert "Stretch" in model.last_request.text
    await room.redact(asked)
    await room.ask("/reminders")
    await thread.ask("And now?", mention=bot)
    assert "Stretch" not in model.last_request.text

    await use(bobs, model, "set_reminder", mention=bot, text="Private errand", in_minutes=60)
    asked, _ = await use(room, model, "set_reminder", mention=bot, text="An errand", in_minutes=60)
    await bot.kill()
    await bobs.leave()
    await room.redact(asked)
    await sleep_through(bot, days=1)
    await bot.logged("Dropped reminder")
    await room.ask("/help")
    assert not [m for m in await room.messages(bot) if "errand" in m.text]

    await room.set_state("m.room.join_rules", {"join_rule": "public"})
    upgraded = await room.request("POST", "upgrade", body={"new_version": "12"})
    new = await alice.join(upgraded["replacement_room"])
    await new.wait_for_member(bot)
    listed = (await new.ask("/reminders")).text
    assert "At six" in listed and "another room" not in listed


async def test_reminders_wait_for_their_owner_after_an_upgrade(alice, bob, bot, model):
    room = await alice.room(bot, bob, preset="public_chat")
    bobs, daily = bob.sees(room), {"cron": "0 7 * * *", "mention": bot}
    await use(bobs, model, "set_reminder", text="Go to the gym", **daily)
    cleared = await room.thread()
    await use(cleared, model, "set_reminder", text="Water the fern", **daily)
    await cleared.ask("/clear")

    upgraded = await room.request("POST", "upgrade", body={"new_version": "12"})
    new = await alice.join(upgraded["replacement_room"])
    await new.wait_for_member(bot)
    await new.ask("/help")
    await bot.kill()
    with closing(sqlite3.connect(bot.state / "cornbot.db")) as db, db:
        db.execute("UPDATE reminders SET due = ?", [time.time()])
    await bot.start()
    await eventually(lambda: re.search("Reminder 1 waits|Dropped reminder 1", bot.log))
    listed = (await new.ask("/reminders")).text
    assert ("Dropped reminder" in bot.log, "another room" in listed) == (False, False)

    await new.wait_for(lambda m: "⏰" in m.text and "fern" in m.text)
    assert not [m for m in await new.messages(bot) if "⏰" in m.text and "gym" in m.text]
    await bob.join(new)
    await new.wait_for(lambda m: "⏰" in m.text and "gym" in m.text)
    assert "gym" in (await bob.sees(new).ask("/reminders")).text

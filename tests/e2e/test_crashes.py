"""Every message is answered once, whenever the process or the homeserver dies."""

import shutil

import pytest

from tests.support.model import Gate, Reply
from tests.support.waiting import eventually


async def answered_once(room, bot, questions):
    await room.ask("Is that all?")
    shown = await room.messages(bot)
    for question in questions:
        assert len([m for m in shown if question in m.mark["inputs"]]) == 1
    assert all(m.mark["final"] for m in shown)


@pytest.mark.parametrize("encrypted", [False, True])
async def test_a_kill_before_during_or_after_a_streamed_reply(proxy, alice, bot, model, encrypted):
    room = await alice.room(bot, encrypted=encrypted)
    thread = await room.thread()

    model.script(Reply(gate := Gate(), "Never seen."), "Answer one.")
    before = await thread.say("before")
    await gate.reached()
    await bot.kill()
    await bot.start()
    assert (await thread.answer_to(before)).text == "Answer one."
    assert model.last_request.dialogue == [("user", "before")]

    model.script(Reply("Half of it. ", Gate()), "All of answer two.")
    during = await thread.say("during")
    draft = await thread.wait_for(lambda m: m.text == "Half of it.")
    await bot.kill()
    await bot.start()
    final = await thread.answer_to(during)
    assert (final.event_id, final.text) == (draft.event_id, "All of answer two.")

    # The server takes the final text, and the bot never hears of it.
    await eventually(lambda: all(r.ended_at for r in proxy.seen("PUT .*/send/")))
    sends = len(proxy.seen("PUT .*/send/"))
    model.script(Reply("Answer three. ", gate := Gate(), "That is all."))
    after = await thread.say("after")
    await thread.wait_for(lambda m: m.text == "Answer three.")
    await eventually(lambda: any(r.ended_at for r in proxy.seen("PUT .*/send/")[sends:]))
    deaf = proxy.inject("PUT .*/send/", lose_response=True, times=None)
    blind = proxy.inject("GET .*/(sync|messages)", status=502, times=None)
    await room.say("This ends the sync that is under way", msgtype="m.notice")
    await eventually(lambda: blind.hits)
    gate.open()
    await thread.answer_to(after)
    await bot.kill()
    deaf.lift()
    blind.lift()
    asked, sent = len(model.requests), len(proxy.seen("PUT .*/send/"))
    await bot.start()
    await answered_once(room, bot, [before, during, after])
    # Reading the room was enough: nothing rests on the server remembering a transaction id.
    assert (len(model.requests), len(proxy.seen("PUT .*/send/"))) == (asked + 1, sent + 1)


async def test_a_draft_that_outlives_its_process_cannot_land_on_the_final_text(
    proxy, room, bot, model
):
    model.script(Reply("One. ", gate := Gate(), "Two. ", Gate()), "All of it.")
    question = await room.say("Count")
    await room.wait_for(lambda m: m.text == "One.")
    held = proxy.inject("PUT .*/send/", stall=True, outlive=True)
    gate.open()
    await eventually(lambda: held.hits)
    late = proxy.seen("PUT .*/send/")[-1]
    await bot.kill()
    await bot.start()
    await room.answer_to(question)
    held.lift()
    await eventually(lambda: late.status)
    assert [m.text for m in await room.messages(bot)] == ["All of it."]


async def test_150_messages_sent_while_it_was_down_are_each_answered_once(bob, bot, model):
    room = await bob.room(bot)
    thread = await room.thread("Hello")
    await bot.kill()
    questions = [await (room if n % 5 else thread).say(f"Question {n}.") for n in range(150)]
    await bot.start()
    for question in (questions[-1], questions[-5]):
        await room.answer_to(question)
    await answered_once(room, bot, questions)
    answers = [m for m in await room.messages(bot) if m.thread is None]
    assert {m.msgtype for m in answers} == {"m.text"}
    in_order = [question for m in answers[:-1] for question in m.mark["inputs"]]
    assert in_order == [question for n, question in enumerate(questions) if n % 5]


async def test_an_old_copy_of_the_state_answers_nothing_again(room, bot, model, tmp_path):
    await room.ask("one")
    await bot.stop()
    shutil.copytree(bot.state, tmp_path / "copy")
    await bot.start()
    two = await room.say("two")
    await room.answer_to(two)
    status = await room.say("/status")
    await room.answer_to(status)
    model.script("Two, again.")
    await room.ask("/retry")
    model.script(Reply("Half of it. ", Gate()), "All of it.")
    three = await room.say("three")
    await room.wait_for(lambda m: m.text == "Half of it.")
    await bot.kill()
    shutil.rmtree(bot.state)
    shutil.copytree(tmp_path / "copy", bot.state)
    await bot.start()
    await room.answer_to(three)
    await answered_once(room, bot, [status, three])
    assert len(await room.answers_to(two)) == 2
    assert [text for _, text in model.last_request.dialogue] == [
        *("one", "You said: one", "two", "Two, again.", "three", "All of it.", "Is that all?")
    ]


async def test_what_is_past_the_catch_up_age_is_neither_answered_nor_undone(
    room, bot, model, tmp_path
):
    await room.ask("An old secret")
    await bot.stop()
    shutil.copytree(bot.state, tmp_path / "copy")
    await bot.start()
    await room.ask("/clear")
    await bot.stop()
    stale = [await room.say("Is the oven on?"), await room.say("/clear")]
    shutil.rmtree(bot.state)
    shutil.copytree(tmp_path / "copy", bot.state)
    bot.configure({"chat": {"catch_up_hours": 0}})
    await bot.start()
    await room.ask("Hello")
    assert "oven" in model.last_request.text
    assert "old secret" not in model.last_request.text
    assert not [answer for event in stale for answer in await room.answers_to(event)]


async def test_a_delayed_stop_spares_what_was_asked_after_it(room, bot):
    await bot.stop()
    before, _, after = [await room.say(text) for text in ("one", "/stop", "two")]
    await bot.start()
    assert (await room.answer_to(after)).msgtype == "m.text"
    assert not await room.answers_to(before)


async def test_a_gap_that_cannot_be_read_holds_up_no_other_room(proxy, alice, room, bot):
    other = await alice.room(bot)
    await other.ask("Hello")
    await bot.stop()
    hidden = await room.say("Lost in the gap?")
    for number in range(101):
        await room.send("org.example.noise", {"number": number})
    broken = proxy.inject("GET .*/messages", status=500, times=None)
    await bot.start()
    await other.ask("Still there?")
    broken.lift()
    await room.answer_to(hidden)
    await answered_once(room, bot, [hidden])


async def test_a_proxys_own_404_loses_no_answer(proxy, room):
    thread = await room.thread()
    away = proxy.inject("PUT .*/send/", status=404, body={"message": "no route"}, times=3)
    assert (await thread.ask("Hello")).thread == thread.root
    assert away.hits == 3


async def test_sigterm_lets_the_running_turn_finish(room, bot, model):
    model.script(Reply(gate := Gate(), "Finished."))
    question = await room.say("Take your time")
    await gate.reached()
    bot.process.signal(15)
    await bot.logged("Stopping")
    gate.open()
    assert await bot.exited() == 0
    assert [m.text for m in await room.answers_to(question)] == ["Finished."]


async def test_a_homeserver_that_is_down_is_waited_for(proxy, alice, new_bot):
    down = proxy.inject(status=502, times=None)
    bot = await new_bot(start=False)
    await bot.start(wait=False)
    await eventually(lambda: down.hits >= 2)
    down.lift()
    await bot.ready()
    joins = proxy.inject("POST .*/join", status=404, times=2)
    room = await alice.room(bot)
    assert joins.hits == 2
    down = proxy.inject(drop=True, times=None)
    question = await room.say("Are you there?")
    await eventually(lambda: down.hits >= 4)
    down.lift()
    await answered_once(room, bot, [question])


async def test_a_second_daemon_and_a_wrong_password_are_turned_away(proxy, bot, new_bot):
    second = await bot.cli("run")
    assert second.returncode == 1
    assert "already using" in second.stderr
    stranger = await new_bot({"matrix": {"password": "wrong"}}, start=False)
    logins = len(proxy.seen("POST .*/login"))
    refused = await stranger.cli("run")
    assert refused.returncode == 2
    assert "password" in refused.stderr
    assert "Traceback" not in second.stderr + refused.stderr
    assert len(proxy.seen("POST .*/login")) == logins + 1
    assert [path for path in bot.state.rglob("*") if path.stat().st_mode & 0o077] == []

"""Answers that the homeserver or a room does not take at once, and answers that are too long."""

from tests.support.model import Call, Fail, Gate, Reply
from tests.support.waiting import eventually

LOOP = "".join(f"Line {number} of a model that loops.\n" for number in range(15_000))


def sends_to(room, text=""):
    return lambda r: r.method == "PUT" and f"{room.id}/send/" in r.path and text.encode() in r.body


def answers_in_history(model):
    return [text.strip() for role, text in model.last_request.dialogue if role == "assistant"]


async def test_an_answer_is_sent_once_the_account_is_restored(proxy, alice, bot, model, synapse):
    async def lock(on):
        await synapse.admin("PUT", f"v2/users/{bot.user_id}", {"locked": on})

    async def suspend(on):
        await synapse.admin("PUT", f"v1/suspend/{bot.user_id}", {"suspend": on})

    for block, encrypted in [(lock, False), (suspend, False), (lock, True)]:
        room = await alice.room(bot, encrypted=encrypted)
        model.script(Reply(gate := Gate(), "Worth the wait."))
        question = await room.say("Hello")
        await gate.reached()
        await block(True)
        gate.open()
        await eventually(lambda room=room: [r for r in proxy.seen(sends_to(room)) if r.status])
        await block(False)
        assert (await room.answer_to(question, 30)).text == "Worth the wait."
        assert len(await room.messages(bot)) == 1

    consent = {"errcode": "M_CONSENT_NOT_GIVEN", "error": "Agree to the terms first"}
    proxy.inject(sends_to(room), status=403, body=consent, times=2)
    assert (await room.ask("Again")).text == "You said: Again"
    assert "waits until the account is restored" in bot.log


async def test_a_room_whose_sends_fail_holds_up_no_other(proxy, alice, bot):
    healthy, troubled = await alice.room(bot), []
    for trouble in [{"status": 500}, {"stall": True, "drop": True}, {"status": 429}]:
        room = await alice.room(bot)
        proxy.inject(sends_to(room), status=429)
        fault = proxy.inject(sends_to(room), times=None, **trouble)
        troubled.append((room, fault, await room.say("Hello")))
        await eventually(lambda fault=fault: fault.hits)
        await healthy.answer_to(await healthy.say("And here?"), 15)
        # Nor does a room that meets the rate limit itself wait behind the troubled ones.
        proxy.inject(sends_to(healthy), status=429)
        await healthy.answer_to(await healthy.say("And now?"), 15)
    for room, fault, question in troubled:
        fault.lift()
        await room.answer_to(question)
        assert len(await room.messages(bot)) == 1


async def test_notices_reach_a_bridge_and_still_reach_no_model(alice, bot, model):
    bridge = {"type": "m.bridge", "state_key": "x", "content": {"protocol": {"id": "signal"}}}
    bridged = await alice.room(bot, initial_state=[bridge])
    model.script(Fail(400))
    notices = [await bridged.ask("!help"), await bridged.ask("Hello")]
    assert [(m.msgtype, m.mark["kind"]) for m in notices] == [("m.text", "notice")] * 2
    for place in (bridged, bridged.thread_from(notices[0])):
        await place.ask("Hello again")
        assert answers_in_history(model) == []
    assert (await (await alice.room(bot)).ask("!help")).msgtype == "m.notice"


async def test_a_muted_or_banned_bot_calls_no_model_and_catches_up_later(alice, bot, model):
    room, other = await alice.room(bot), await alice.room(bot)
    target = {"user_id": bot.user_id}

    model.script(Reply("It begins. ", gate := Gate(), "It ends."))
    question = await room.say("Tell a story")
    draft = await room.wait_for(lambda m: m.text == "It begins.")
    await room.set_power(bot, -1)
    gate.open()
    later = await room.say("Are you there?")
    await other.ask("One")
    await other.ask("Two")
    assert [request.question for request in model.requests] == ["Tell a story", "One", "Two"]
    await bot.logged("too low to post")
    await bot.restart()
    await room.set_power(bot, 0)
    answer = await room.answer_to(question)
    assert (answer.event_id, answer.text) == (draft.event_id, "It begins. It ends.")
    await room.answer_to(later)
    assert answers_in_history(model) == [answer.text]

    model.script(Reply("Once more. ", gate := Gate(), "The end."))
    question = await room.say("Another")
    await room.wait_for(lambda m: m.text == "Once more.")
    await room.request("POST", "ban", body=target)
    gate.open()
    await bot.logged("is banned there")
    await room.request("POST", "unban", body=target)
    await room.invite(bot)
    assert (await room.answer_to(question)).text == "Once more. The end."

    # A redaction does not wait for the mute to end, and its answer is never posted.
    model.script(Reply(gate := Gate(), "The code is nutmeg."))
    secret = await room.say("Repeat my code")
    await gate.reached()
    held_before = bot.process.output().count("is held")
    await room.set_power(bot, -1)
    gate.open()
    await eventually(lambda: bot.process.output().count("is held") > held_before)
    await room.redact(secret)
    await bot.logged("it was withdrawn")
    await room.set_power(bot, 0)
    await room.ask("Anything else?")
    assert "nutmeg" not in str(await room.events()) + model.last_request.text

    # A question that waits too long is kept as context.
    bot.reload({"chat": {"catch_up_hours": 0.0005}})
    await bot.logged("Reloaded")
    await room.set_power(bot, -1)
    stale = await room.say("Too late for this")

    async def given_up():
        await other.ask("Tick")
        return "go unanswered" in bot.log

    await eventually(given_up)
    await room.set_power(bot, 0)
    await room.ask("Back again")
    assert "Too late for this" in model.last_request.text
    assert not await room.answers_to(stale)


async def test_the_history_keeps_only_what_the_room_got(proxy, alice, new_bot, model):
    bot = await new_bot({"models": {"default": {"retries": 0}}, "memory": {"default": "on"}})
    room = await alice.room(bot)
    too_large = {"errcode": "M_TOO_LARGE", "error": "Too large"}
    proxy.inject(sends_to(room, "quokka"), status=413, body=too_large, times=None)
    model.script("A quokka.", Reply("A numbat", Fail(400)))
    assert "could not deliver" in (await room.answer_to(await room.say("One"), 30)).text
    assert "was not delivered" in bot.log
    await room.ask("Two")
    model.script(Reply("A wombat.", Call("recall", {"query": "koala"})), "Another quokka.")
    await room.ask("Three")
    await room.ask("What did you say?")
    assert not [word for word in ("quokka", "numbat", "wombat") if word in model.last_request.text]
    calls = [call.name for message in model.last_request.messages for call in message.calls]
    assert calls == ["recall"]

    # The second of three messages is refused.
    thread = await room.thread()
    model.script(f"{LOOP[:20_000]}\nA third quokka.\n{LOOP[:20_000]}")
    await thread.say("Four")
    await thread.wait_for(lambda m: "could not deliver" in m.text)
    first, _ = await thread.messages(bot)
    await thread.ask("Five")
    assert answers_in_history(model) == [first.text]


async def test_stop_shows_nothing_more_of_a_loop(proxy, room, bot, model):
    model.script(Reply("Here we go. ", first := Gate(), LOOP, second := Gate()))
    question = await room.say("Loop")
    await room.wait_for(lambda m: m.text == "Here we go.")
    first.open()
    await second.reached()
    await room.wait_for(lambda m: "Line 0 " in m.text)
    [before] = await room.messages(bot)
    await room.say("!stop")
    await room.wait_for(lambda m: m.text == "Stopped.")
    assert [m.text for m in await room.messages(bot)] == [before.text, "Stopped."]
    assert (await room.answer_to(question)).event_id == before.event_id
    await room.ask("Thanks")
    assert answers_in_history(model) == [before.text]

    # The model has finished, and a rate limit holds back the second message of its answer.
    for by_reaction in (False, True):
        thread = await room.thread()
        limit = proxy.inject(r"PUT .*/send/.*\.final\.1$", status=429, times=None)
        model.script(LOOP)
        shown = await thread.ask("Loop")
        await eventually(lambda limit=limit: limit.hits)
        await (thread.react(shown, "🛑") if by_reaction else thread.say("!stop"))
        await thread.wait_for(lambda m: m.text == "Stopped.")
        limit.lift()
        await thread.ask("Thanks")
        texts = [m.text for m in await thread.messages(bot)]
        assert texts == [shown.text, "Stopped.", "You said: Thanks"]
        assert answers_in_history(model) == [shown.text]


async def test_an_endless_answer_is_ten_messages_and_a_file(alice, bot, model):
    room = await alice.room(bot, encrypted=True)
    thread = await room.thread()
    model.script(LOOP)
    await thread.say("Loop")
    await thread.ask("!model")
    *parts, file, _ = await thread.messages(bot)
    assert [m.msgtype for m in (*parts, file)] == ["m.text"] * 10 + ["m.file"]
    assert "url" not in file.content
    rest = (await alice.download(file.content)).decode()
    assert "\n".join([*(part.text for part in parts), rest]).strip() == LOOP.strip()

"""Each thread is its own conversation, and carries on where it was."""

import asyncio
import shutil

import pytest

from tests.support.model import PROVIDERS, Gate, Reply

FACTS = ("The key is under the mat", "We leave on Friday", "I owe forty crowns")


async def three_conversations(room):
    places = [room, await room.thread(), await room.thread()]
    for place, fact in zip(places, FACTS, strict=True):
        await place.ask(fact)
    return places


async def each_holds_only_its_own(places, model, question):
    for place, fact in zip(places, FACTS, strict=True):
        answer = await place.ask(question)
        assert answer.thread == place.root
        assert answer.encrypted == bool(await place.room.state("m.room.encryption"))
        sent = model.last_request
        assert sent.dialogue[:2] == [("user", fact), ("assistant", f"You said: {fact}")]
        assert [each for each in FACTS if each in sent.text] == [fact]
        assert sent.question == question


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_room_and_its_threads_stay_apart_through_a_restart_and_a_lost_folder(
    provider, alice, new_bot, model
):
    bot = await new_bot({"models": {"default": {"base_url": None} | model.table(provider)}})
    plain = await three_conversations(await alice.room(bot))
    secret = await three_conversations(await alice.room(bot, encrypted=True))
    for places in (plain, secret):
        await each_holds_only_its_own(places, model, "What did I say?")

    await bot.restart()
    for places in (plain, secret):
        await each_holds_only_its_own(places, model, "And after a restart?")
    devices = await alice.request("POST", "keys", "query", body={"device_keys": {bot.user_id: []}})
    assert len(devices["device_keys"][bot.user_id]) == 1

    await bot.stop()
    shutil.rmtree(bot.state)
    asked = len(model.requests)
    await bot.start()
    await each_holds_only_its_own(plain, model, "And with no memory?")
    assert len(model.requests) == asked + 3
    assert len(model.last_request.dialogue) == 7
    assert {request.provider for request in model.requests} == {provider}


async def test_fifty_threads_are_with_the_model_at_once(room, model):
    threads = [await room.thread() for _ in range(50)]
    model.default = Reply(gate := Gate(), "Here.")
    asked = await asyncio.gather(*(t.say(f"Question {n}") for n, t in enumerate(threads)))
    await gate.reached(50)
    assert model.in_flight == 50
    gate.open()
    for thread, question in zip(threads, asked, strict=True):
        assert (await thread.answer_to(question)).thread == thread.root


async def test_a_thread_starts_with_its_root_and_the_question_before_it(room, bot, model):
    await room.ask("Unrelated secret")
    model.script("Paris", "Rome")
    first, second = await room.ask("Capital of France?"), await room.ask("Capital of Italy?")
    await room.thread_from(first).ask("Why?")
    expected = [("user", "Capital of France?"), ("assistant", "Paris"), ("user", "Why?")]
    assert model.last_request.dialogue == expected

    await bot.stop()
    shutil.rmtree(bot.state)
    await bot.start()
    await room.thread_from(second).ask("Since when?")
    expected = [("user", "Capital of Italy?"), ("assistant", "Rome"), ("user", "Since when?")]
    assert model.last_request.dialogue == expected


async def test_what_arrives_during_a_turn_is_answered_together_by_the_next(room, model):
    model.script(Reply(gate := Gate(), "First."))
    await room.say("one")
    await gate.reached()
    two, three = await room.say("two"), await room.say("three")
    assert "2 more waiting" in (await room.ask("/status")).text
    gate.open()
    assert (await room.answer_to(three)).mark["inputs"] == [two, three]
    assert [role for role, _ in model.last_request.dialogue[:2]] == ["user", "assistant"]
    assert len(model.requests) == 2


async def test_backfill_restores_edits_redactions_and_the_final_form_of_answers(room, bot, model):
    thread = await room.thread()
    for place in (room, thread):
        model.script(Reply("A draft. ", gate := Gate(), "The end."))
        typo = await place.say("I live in Pairs")
        await place.wait_for(lambda m, typo=typo: m.mark.get("inputs") == [typo])
        gate.open()
        await place.answer_to(typo)
        regret = await place.say("My password is swordfish")
        await place.answer_to(regret)
        await bot.stop()
        await place.edit(typo, "I live in Paris")
        await place.redact(regret)
        shutil.rmtree(bot.state)
        await bot.start()
        await place.ask("Where?")
        assert model.last_request.dialogue == [
            ("user", "I live in Paris"),
            ("assistant", "A draft. The end."),
            ("user", "Where?"),
        ]


async def test_a_server_without_relations_or_threads_still_gets_an_answer(proxy, room, bot, model):
    thread = await room.thread("We leave on Friday")
    await bot.stop()
    shutil.rmtree(bot.state)
    proxy.inject("GET .*/relations/", status=404, times=None)
    await bot.start()
    proxy.inject("PUT .*/send/", status=400)
    answer = await thread.ask("When?")
    assert "Friday" in model.last_request.text
    assert answer.thread is None
    await room.ask("Anything?")
    assert model.last_request.dialogue == [("user", "Anything?")]
    assert all(request.json is not None for request in proxy.seen("POST"))

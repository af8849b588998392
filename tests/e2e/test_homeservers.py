"""The main stories, behind imitations of Continuwuity, Tuwunel and Dendrite."""

import asyncio
import shutil

import pytest

from tests.support.homeservers import IMITATIONS
from tests.support.lifecycle import (
    answer_topics,
    archive_excerpts,
    file_segment,
    folded_thread,
    make_homes,
)
from tests.support.model import Gate, Reply
from tests.support.waiting import eventually


@pytest.mark.parametrize("imitated", IMITATIONS)
async def test_conversations_survive_an_outage_a_fold_and_lost_state(alice, bot, model, proxy):
    answer_topics(model)
    room, home = await alice.room(bot), await alice.room(bot, encrypted=True)

    # Threads stay apart, an answer streams, an edit counts, and a clear holds.
    trip, taxes = await room.thread(), await room.thread("I owe 40")
    model.script(Reply("A draft. ", gate := Gate(), "The end."))
    typo = await trip.say("We leave on Firday")
    await trip.wait_for(lambda message: message.text == "A draft.")
    gate.open()
    await trip.answer_to(typo)
    await trip.ask("By ferry")
    await trip.edit(typo, "We leave on Friday")
    cleared = await taxes.say("!clear")
    await taxes.answer_to(cleared)
    await taxes.ask("I owe 50")
    assert model.last_request.dialogue == [("user", "I owe 50")]

    # More happens during an outage than one sync holds.
    await bot.stop()
    missed = await taxes.say("How much?")
    await asyncio.gather(*(room.send("org.example.noise", {"n": n}) for n in range(100)))
    await bot.start()
    await taxes.answer_to(missed)
    assert [text for _, text in model.last_request.dialogue] == ["I owe 50", "Noted.", "How much?"]

    # An encrypted conversation is folded, and wakes in its topic.
    await make_homes(bot, home)
    segment = await file_segment(home, "Zanzibar in March")
    assert "1 folded" in (await bot.cli("fold")).stdout
    assert (await (await folded_thread(segment)).ask("Where were we?")).encrypted
    assert "Zanzibar in March" in archive_excerpts(model.last_request)[0]

    # The state is lost, and the threads are rebuilt from the room.
    await bot.stop()
    shutil.rmtree(bot.state)
    proxy.backfilled.add(taxes.root)
    await bot.start()
    await trip.ask("When?")
    said = [text for _, text in model.last_request.dialogue]
    assert said == ["We leave on Friday", "A draft. The end.", "By ferry", "Noted.", "When?"]
    await taxes.ask("Again?")
    assert "I owe 50" in model.last_request.text and "I owe 40" not in model.last_request.text
    await room.ask("Is that so?", reply_to=typo)
    assert "> We leave on Friday" in model.last_request.question
    for event in (typo, cleared, missed):
        assert len(await room.answers_to(event)) == 1


@pytest.mark.parametrize("imitated", ["dendrite"])
async def test_an_answer_is_posted_once_when_the_server_restarts_under_it(alice, bot, model, proxy):
    for encrypted in (False, True):
        room = await alice.room(bot, encrypted=encrypted)
        model.script(Reply(gate := Gate(), "Once."))
        question = await room.say("Say it")
        await gate.reached()
        # No sync tells the bot that its answer has arrived.
        blind = proxy.inject("GET .*/sync", stall=True, times=None)
        await room.say("This ends the sync that is under way", msgtype="m.notice")
        await eventually(lambda blind=blind: blind.hits)

        proxy.inject("PUT .*/send/", lose_response=True)
        down = proxy.inject("/send/|/messages|/whoami", drop=True, times=None)
        gate.open()
        await room.answer_to(question)
        await eventually(lambda down=down: down.hits >= 3)
        proxy.forget_transactions()
        down.lift()
        before = len(proxy.requests)
        await eventually(
            lambda before=before: any(
                request.status == 200 and request.matches("/send/|/messages")
                for request in proxy.requests[before:]
            )
        )
        blind.lift()

        await room.ask("Anything else?")
        assert len(await room.answers_to(question)) == 1

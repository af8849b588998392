"""The daemon in encrypted rooms, with Element's engine or stock nio as the other party."""

import asyncio
import os
import random
import shutil

import pytest

from tests.support.model import Gate, Reply
from tests.support.waiting import eventually

KILLS = int(os.environ.get("CORNBOT_TEST_KILLS", "5"))
ENCRYPTION = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}


@pytest.fixture
async def element(alice, new_element):
    """Alice's client, which gives its keys to cross-signed devices alone."""
    element = await new_element(alice.account, signed_only=True)
    await element.call("setUpIdentity")
    return element


async def meet(alice, element, bot):
    """A new encrypted room. Only Element syncs as Alice, or her room keys would go astray."""
    room = await alice.room(bot.user_id, initial_state=[ENCRYPTION])
    await element.meet(room, bot)
    return room


async def signed_devices(element, bot):
    devices = await element.call("devices", userId=bot.user_id)
    return {device_id for device_id, is_signed in devices.items() if is_signed}


def assert_all_readable_and_none_in_clear(events):
    assert [event["failure"] for event in events if "failure" in event] == []
    assert all("wire" in event for event in events if event["type"] == "m.room.message")


async def test_element_trusts_the_bot_through_a_lost_state_folder(
    alice, element, model, proxy, new_bot
):
    bot = await new_bot({"matrix": {"signed_devices_only": True}})
    room = await meet(alice, element, bot)
    assert len(await signed_devices(element, bot)) == 1

    root = await element.say(room, "Our trip", msgtype="m.notice")
    model.script(Reply("Friday it is. ", gate := Gate(), "Pack a coat."))
    asked = await element.say(room, "We leave on Friday", root=root)
    draft = await element.wait_for(room, lambda message: message.sender == bot.user_id)
    assert "coat" not in draft.text
    gate.open()
    answer = await element.wait_for(room, lambda message: message.answers(asked))
    assert (answer.event_id, answer.thread) == (draft.event_id, root)
    assert answer.text == "Friday it is. Pack a coat."

    key = (bot.state / "recovery-key.txt").read_text()
    await bot.stop()
    shutil.rmtree(bot.state)
    hiccup = proxy.inject("GET .*room_keys/keys", status=502)
    await bot.restart({"matrix": {"recovery_key": key}})

    async def knows_both_devices():
        return len(await signed_devices(element, bot)) == 2

    await eventually(knows_both_devices)
    assert not await element.call("identityChanged", userId=bot.user_id)
    assert (await element.ask(room, "When do we leave?", root=root)).thread == root
    history = model.last_request.text
    assert history.index("We leave on Friday") < history.index("Friday it is. Pack a coat.")
    assert (len(model.requests), hiccup.hits) == (2, 1)
    assert_all_readable_and_none_in_clear(await element.events(room))


async def test_kills_during_encrypted_traffic_lose_nothing(alice, element, model, proxy, new_bot):
    bot = await new_bot()
    room = await meet(alice, element, bot)
    roots = [None] + [await element.say(room, "A thread", msgtype="m.notice") for _ in range(2)]
    chance, asked = random.Random(6), []
    moments = ["sync", "keys/query", "sendToDevice", "room_keys/keys", "/send/"]

    for number in range(KILLS):
        # Each kill falls just after the server has acted on one kind of request, or just before.
        moment = moments[number % len(moments)]
        held = proxy.inject(moment, **{chance.choice(["drop", "lose_response"]): True})
        for root in chance.sample(roots, 2):
            await element.call("discardSession", roomId=room.id)
            asked.append(await element.say(room, f"Question {len(asked)}", root=root))
            if not bot.running:
                await bot.start(wait=False)
        await eventually(lambda fault=held: fault.hits, what=moment)
        await asyncio.sleep(chance.uniform(0, 0.02))
        await bot.kill()

    await bot.start()
    for event_id in asked:
        await element.wait_for(room, lambda message, asked=event_id: message.answers(asked))
    await element.ask(room, "Is that all?")
    messages = await element.messages(room)
    for event_id in asked:
        assert [m.msgtype for m in messages if m.answers(event_id)] == ["m.text"]
    assert_all_readable_and_none_in_clear(await element.events(room))
    assert "broken" not in bot.log
    assert "Cannot decrypt" not in bot.log


async def test_a_message_waits_for_its_key_and_its_sender_is_told_once(
    alice, model, new_proxy, synapse, new_bot
):
    bot = await new_bot()
    room = await alice.room(bot, encrypted=True)
    await room.ask("Hello")
    client = alice.encryption.client
    client.homeserver = (post := await new_proxy(synapse.url)).url

    async def say_without_its_key(text):
        client.invalidate_outbound_session(room.id)
        post.inject("sendToDevice", status=200, body={"swallowed": True})
        return await room.say(text)

    late = await say_without_its_key("My key is late")
    await bot.logged(late)
    await bot.kill()
    await bot.start()
    key = post.seen("sendToDevice")[-1].json
    await alice.request("PUT", "sendToDevice", "m.room.encrypted", "late", body=key)
    assert (await room.answer_to(late)).text == "You said: My key is late"

    await bot.restart({"matrix": {"key_wait_s": 0.5}})
    await say_without_its_key("My key never comes")
    notice = await room.wait_for(lambda message: message.msgtype == "m.notice")
    assert "send it again" in notice.text
    assert notice.encrypted
    await bot.restart()
    client.invalidate_outbound_session(room.id)
    await room.ask("Here it is again")
    assert [m.event_id for m in await room.messages(bot) if m.msgtype == "m.notice"] == [
        notice.event_id
    ]
    assert len(model.requests) == 3


async def test_a_room_that_turned_encrypted_while_the_bot_was_down_gets_nothing_in_clear(
    alice, model, bot, room
):
    model.script(gate := Gate())
    asked = await room.say("Asked in clear")
    await gate.reached()
    await bot.kill()
    await room.set_state(ENCRYPTION["type"], ENCRYPTION["content"])
    await alice.enable_encryption()
    await bot.start()
    assert (await room.answer_to(asked)).encrypted


async def test_strict_mode_does_not_answer_clear_text_in_an_encrypted_room(alice, model, new_bot):
    bot = await new_bot(start=False)
    await bot.restart({"matrix": {"signed_devices_only": True}})
    room = await alice.room(bot, encrypted=True)
    for body in ("From nobody's device", "And again"):
        await room.send("m.room.message", {"msgtype": "m.text", "body": body}, clear=True)

    def is_refusal(event):
        return event["content"].get("ai.cornball.reply", {}).get("kind") == "notice"

    await alice.until(lambda: sum(map(is_refusal, room.seen_events())) == 2)
    await (await alice.room(bot)).ask("A plain room is as before")
    await bot.logged("was not encrypted")
    assert len(model.requests) == 1


async def test_a_revoked_token_without_a_password_ends_the_daemon_with_the_fix(synapse, new_bot):
    bot = await new_bot(start=False)
    await bot.restart({"matrix": {"password": None, "access_token": bot.account.access_token}})
    await synapse.admin("DELETE", f"v2/users/{bot.user_id}/devices/{bot.account.device_id}")
    # Wakes the sync, which the server would otherwise hold open.
    await synapse.admin("PUT", f"v2/users/{bot.user_id}", {"displayname": "cornbot"})
    assert await bot.exited() == 2
    assert "a token that lasts" in bot.log


async def test_a_thread_carries_on_after_a_reset_and_a_restore(alice, element, model, bot):
    room = await meet(alice, element, bot)
    root = await element.say(room, "Our trip", msgtype="m.notice")
    await element.ask(room, "We leave on Friday", root=root)
    key = (bot.state / "recovery-key.txt").read_text()
    assert "already using" in (await bot.cli("reset-identity", "--yes")).stderr
    await bot.stop()
    assert (await bot.cli("reset-identity", input="n\n")).returncode == 1
    assert (bot.state / "recovery-key.txt").read_text() == key
    assert (await bot.cli("reset-identity", input="y\n")).returncode == 0
    assert (bot.state / "recovery-key.txt").read_text() != key
    await eventually(lambda: element.call("identityChanged", userId=bot.user_id))
    await element.call("acceptIdentity", userId=bot.user_id)

    await bot.start()
    assert (await bot.cli("backup", "copy")).returncode == 0
    await element.call("discardSession", roomId=room.id)
    await element.ask(room, "We go by train", root=root)
    await bot.stop()
    shutil.rmtree(bot.state)
    assert (await bot.cli("restore", "copy")).returncode == 0
    await bot.start()
    await element.call("discardSession", roomId=room.id)
    assert (await element.ask(room, "When, and how?", root=root)).msgtype == "m.text"
    assert "We leave on Friday" in model.last_request.text
    assert "We go by train" in model.last_request.text
    assert_all_readable_and_none_in_clear(await element.events(room))

"""The daemon with bridges, with newcomers to a room, and with people who try to verify it."""

from tests.support.waiting import eventually

ENCRYPTION = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}


async def start_element(new_element, account):
    element = await new_element(account)
    await element.call("setUpIdentity")
    return element


async def test_a_bridge_may_encrypt_for_others_only_while_it_is_listed(
    alice, model, new_bot, new_device
):
    """As in mautrix, the bridge bot's device encrypts, and a user without devices sends."""
    bot, bridge = await new_bot({"matrix": {"key_wait_s": 0}}), await new_device()
    room = await alice.room(bot, bridge.user_id, initial_state=[ENCRYPTION])
    await bridge.client.request("POST", "join", room.id)

    async def relay(text):
        content = {"msgtype": "m.text", "body": text, "m.mentions": {"user_ids": [bot.user_id]}}
        audience = await bridge.key_recipients(room.id)
        sealed = await bridge.crypto.encrypt(room.id, "m.room.message", content, audience)
        return await room.send("m.room.encrypted", sealed, clear=True), sealed

    async def reply_to(event_id):
        def find():
            marks = [(e, e["content"].get("ai.cornball.reply", {})) for e in room.seen_events()]
            return [e for e, mark in marks if event_id in mark.get("inputs", ()) and mark["final"]]

        return await bridge.read({**(await alice.until(find))[0], "room_id": room.id})

    first, _ = await relay("Sent too early")
    assert "access.bridges" in await reply_to(first)
    assert bridge.user_id in bot.log
    assert not model.requests
    await room.redact(first)

    await bot.restart({"access": {"bridges": [bridge.user_id]}, "matrix": {"key_wait_s": 120}})
    second, sealed = await relay("Hello from afar")
    assert (await reply_to(second)).endswith("Hello from afar")
    assert alice.user_id[1:].partition(":")[0] in model.last_request.text

    copy = await room.send("m.room.encrypted", sealed, clear=True)
    await bot.logged(f"Cannot decrypt {copy}")
    assert len(model.requests) == 1


async def test_a_newcomer_reads_just_the_answers_given_while_history_was_shared(
    alice, register, new_element, bot
):
    element = await start_element(new_element, alice.account)
    newcomer = await start_element(new_element, await register("kim"))
    room = await alice.room(bot.user_id, initial_state=[ENCRYPTION])
    await element.meet(room, bot)
    answers = {}
    for visibility in ("shared", "joined", "world_readable", "invited", "shared"):
        await room.set_state("m.room.history_visibility", {"history_visibility": visibility})
        answers[(await element.ask(room, visibility)).event_id] = visibility

    await element.call("invite", roomId=room.id, userId=newcomer.user_id)

    async def is_invited():
        return await newcomer.call("membership", roomId=room.id) == "invite"

    await eventually(is_invited)
    await newcomer.call("join", roomId=room.id)
    # Alice supplies the ciphertext that the homeserver hides, so that only keys decide.
    wire = [await room.request("GET", "event", event_id) for event_id in answers]
    await newcomer.wait_for(room, lambda message: message.text == "shared")
    events = await newcomer.call("decrypt", events=wire)
    readable = [answers[event["event_id"]] for event in events if "failure" not in event]
    assert readable == ["shared", "world_readable", "shared"]

    # The bot never sends this guest a key, but the inviter's client could have.
    guest = await register("guest")
    before = await element.ask(room, "!status")
    await room.invite(guest.user_id)
    await room.request("POST", "kick", body={"user_id": guest.user_id})
    after = await element.ask(room, "!status")
    sessions = {answer.event["wire"]["content"]["session_id"] for answer in (before, after)}
    assert len(sessions) == 2


async def test_a_verification_request_is_cancelled_and_never_reaches_the_model(
    alice, new_element, model, bot
):
    element = await start_element(new_element, alice.account)
    room = await alice.room(bot.user_id, initial_state=[ENCRYPTION])
    await element.meet(room, bot)

    async def is_cancelled_by_the_bot():
        return await element.call("verificationCancelledBy") == bot.user_id

    request = await element.call("requestVerification", userId=bot.user_id, roomId=room.id)
    notice = await element.wait_for(room, lambda message: message.answers(request))
    assert not model.requests
    assert "cannot take part in a verification" in notice.text
    await eventually(is_cancelled_by_the_bot)

    (device_id,) = await element.call("devices", userId=bot.user_id)
    await element.call("requestVerification", userId=bot.user_id, deviceId=device_id)
    await eventually(is_cancelled_by_the_bot)
    await element.wait_for(room, lambda m: m.text == notice.text and m.event_id != notice.event_id)

    # Neither one for somebody else, nor one that is read back from the room, is a question.
    fallback = {"msgtype": "m.key.verification.request", "body": "Alice wants to verify keys"}
    await room.send("m.room.message", {**fallback, "to": "@kim:example.org"}, clear=True)
    await element.ask(room, "Hello")
    await bot.stop()
    for path in bot.state.glob("cornbot.db*"):
        path.unlink()
    await bot.start()
    await element.ask(room, "Still there?")
    assert "Hello" in model.last_request.text
    assert not any("verif" in asked.text.lower() for asked in model.requests)
    assert [m.text for m in await element.messages(room)].count(notice.text) == 2

"""Secret storage, backup and healing, against Element's engine."""

import shutil

from cornbot.matrix.crypto.device_setup import mark_restored
from cornbot.matrix.crypto.diagnosis import diagnose
from tests.support.room import Room
from tests.support.waiting import eventually


async def test_element_opens_the_bots_secret_storage_and_backup(ann, ben, new_element):
    room = Room(None, await ann.room(ben))
    await ann.read(await ben.say(room.id, "heard"))
    await ann.say(room.id, "said")
    await ann.stop()

    element = await new_element(ann.account)
    assert await element.call("recover", recoveryKey=ann.recovery_key) == {
        "keyFits": True,
        "masterKey": True,
        "selfSigningKey": True,
        "userSigningKey": True,
        "trusted": True,
        "matchesDecryptionKey": True,
        "imported": 2,
        "total": 2,
    }
    assert [message.text for message in await element.messages(room)] == ["heard", "said"]


async def test_the_bot_opens_elements_secret_storage_and_backup(
    ben, register, new_element, new_device
):
    account = await register("cornbot")
    element = await new_element(account)
    key = await element.call("setUpIdentity")
    room = Room(None, await ben.room())
    await ben.client.request("POST", "rooms", room.id, "invite", body={"user_id": account.user_id})
    await element.call("join", roomId=room.id)
    await element.meet(room, ben)
    said = await ben.fetch(room.id, await element.say(room, "said"))
    heard = await ben.say(room.id, "heard")
    await element.wait_for(room, lambda message: message.text == "heard")

    async def is_backed_up():
        return await element.call("keysToBackUp") == 0

    await eventually(is_backed_up)
    bot = await new_device(account, recovery_key=key)
    assert await diagnose(bot.client, bot.settings, bot.folder) == []
    await bot.refusal({**heard, "sender": "@eve:localhost"})
    assert [await bot.read(said), await bot.read(heard)] == ["said", "heard"]

    async def is_signed():
        return (await element.call("devices", userId=bot.user_id)).get(bot.device_id)

    await eventually(is_signed)


async def test_a_session_with_element_heals_after_a_restore(ann, register, new_element, tmp_path):
    element = await new_element(await register("kim"), signed_only=True)
    await element.call("setUpIdentity")
    room = Room(None, await ann.room())
    await ann.client.request("POST", "rooms", room.id, "invite", body={"user_id": element.user_id})
    await element.call("join", roomId=room.id)
    await element.meet(room, ann)

    async def say(text):
        await element.call("discardSession", roomId=room.id)
        return await element.say(room, text)

    async def answer(event_id, text):
        assert await ann.read(await ann.fetch(room.id, event_id)) == text
        await ann.say(room.id, f"re: {text}", rotation_period_msgs=1)
        await element.wait_for(room, lambda message: message.text == f"re: {text}")

    await answer(await say("before the copy"), "before the copy")
    await ann.stop()
    shutil.copytree(ann.folder, tmp_path / "copy")
    await ann.start()
    for text in ("after the copy", "and again"):
        await answer(await say(text), text)
    await ann.stop()
    shutil.rmtree(ann.folder)
    shutil.copytree(tmp_path / "copy", ann.folder)
    await mark_restored(ann.folder, ann.clock)

    # Its key travels on a session that the restored store cannot follow.
    meanwhile = await say("while it was down")
    await ann.start()
    await answer(meanwhile, "while it was down")
    await answer(await say("healed"), "healed")

"""Keys survive crashes, lost messages and restored stores."""

import shutil

import pytest

from cornbot.core.errors import StorageError
from cornbot.db.encryption import room_keys
from cornbot.matrix.crypto.device_setup import mark_restored
from tests.support.waiting import eventually


async def stock(device):
    answer = await device.client.request("POST", "keys", "upload")
    return answer["one_time_key_counts"]["signed_curve25519"]


async def use_up(keys, owner, claimer):
    claim = {"one_time_keys": {owner.user_id: {owner.device_id: "signed_curve25519"}}}
    for _ in range(keys):
        await claimer.client.request("POST", "keys", "claim", body=claim)


async def test_a_failed_write_spends_no_ratchet_and_a_repeat_does_no_harm(
    proxy, ann, ben, monkeypatch
):
    room = await ann.room(ben)
    event = await ann.say(room, "only once")
    sync = await ben.poll()

    def fail(*_, **__):
        raise StorageError("The disk is full.")

    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(room_keys, "add", fail)
        await ben.crypto.receive(sync)
    await ben.start()
    outage = proxy.inject(status=502, times=None)
    for _ in range(2):
        await ben.crypto.receive(sync)
    assert (await ben.crypto.decrypt(room, event))["content"]["body"] == "only once"
    outage.lift()

    assert await ann.read(await ben.say(room, "heard")) == "heard"
    assert len(proxy.seen("keys/claim")) == 1, "the repeat was taken for a broken session"


async def test_malformed_news_is_skipped(ann, ben):
    room = await ann.room(ben)
    event = await ann.say(room, "after the rubbish")
    sync = await ben.poll()
    (good,) = sync["to_device"]["events"]
    ((address, message),) = good["content"]["ciphertext"].items()
    odd = [None, 7, [], {}, "", "\ud800", "AAAA", message["body"][:60], True]
    bad = [*odd, *({**good, field: value} for field in ("type", "content") for value in odd)]
    bad += [{**good, "sender": value} for value in odd[:5]]
    for value in odd:
        bad += [{**good, "content": {**good["content"], field: value}} for field in good["content"]]
        for field in message:
            for kind in (0, 1):
                ciphertext = {address: {**message, "type": kind, field: value}}
                bad.append({**good, "content": {**good["content"], "ciphertext": ciphertext}})
        for kind in ("m.room_key_request", "m.room_key.withheld"):
            content = dict.fromkeys(["body", "sender_key", "requesting_device_id"], value)
            content |= {"action": "request", "code": "m.no_olm"}
            bad.append({"type": kind, "sender": value, "content": content})
        await ben.crypto.receive(
            dict.fromkeys(sync, value) | {"device_lists": {"changed": [value]}}
        )
    await ben.crypto.receive({"to_device": {"events": [*bad, good]}})
    assert (await ben.crypto.decrypt(room, event))["content"]["body"] == "after the rubbish"
    assert await ann.read(await ben.say(room, "still well")) == "still well"


async def test_one_time_keys_are_restocked_and_a_fallback_key_covers_the_gap(ann, ben):
    room = await ann.room(ben)
    await use_up(await stock(ben), ben, ann)
    event = await ann.say(room, "on the fallback key")
    ben.clock.skipped += 3601
    assert await ben.read(event) == "on the fallback key"

    async def restocked():
        return (await ben.poll())["device_unused_fallback_key_types"] and await stock(ben) == 50

    await eventually(restocked)


@pytest.mark.parametrize("known", [True, False], ids=["by cornbot restore", "by hand"])
async def test_a_store_from_the_past_heals(ann, ben, new_device, tmp_path, known):
    room = await ann.room(ben)

    async def talk(text):
        # A new room key each time, so that the Olm session moves on.
        assert await ben.read(await ann.say(room, text, rotation_period_msgs=1), ann) == text
        assert await ann.read(await ben.say(room, text, rotation_period_msgs=1), ben) == text

    await talk("before the copy")
    await ben.stop()
    shutil.copytree(ben.folder, tmp_path / "copy")
    await ben.start()
    await talk("after the copy")
    await talk("and again")
    between = await ann.say(room, "in the backup alone", rotation_period_msgs=1)
    await use_up(await stock(ben), ben, ann)
    await ben.read(between)

    async def restocked():
        return await stock(ben) == 50

    await eventually(restocked)
    await ben.stop()
    shutil.rmtree(ben.folder)
    shutil.copytree(tmp_path / "copy", ben.folder)
    if known:
        await mark_restored(ben.folder, ben.clock)

    await ben.start()
    assert (await ben.crypto.decrypt(room, between))["content"]["body"] == "in the backup alone"
    if known:
        first = await ben.say(room, "at the first try")
        await ann.sync()
        assert (await ann.crypto.decrypt(room, first))["content"]["body"] == "at the first try"
    await talk("healed")
    cat = await new_device()
    event = await cat.say(await cat.room(ben), "from a stranger")
    if known:
        await ben.sync()
        await ben.crypto.decrypt(event["room_id"], event)
    assert await ben.read(event, cat) == "from a stranger"

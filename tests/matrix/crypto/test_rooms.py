"""Who can read what is sent to an encrypted room."""

import asyncio

import pytest

from cornbot.core.errors import MatrixError
from cornbot.db.encryption import room_keys
from cornbot.matrix.crypto import KeyRecipients, Undecryptable
from cornbot.matrix.crypto.key_backup import BackupKey
from tests.support.waiting import eventually


def session_of(event):
    return event["content"]["session_id"]


async def test_a_message_keeps_its_relation_and_stays_readable_after_a_restart(ann, ben):
    room = await ann.room(ben)
    root = await ann.say(room, "the root")
    relation = {"rel_type": "m.thread", "event_id": root["event_id"]}
    content = {"msgtype": "m.text", "body": "half a pair \ud83d", "m.relates_to": relation}
    encrypted = await ann.crypto.encrypt(
        room, "m.room.message", content, await ann.key_recipients(room)
    )
    assert encrypted["m.relates_to"] == relation
    event = await ann.post(room, encrypted)
    await ben.sync()
    assert ben.crypto.keys_arrived.is_set()

    for device in (ann, ben):
        await device.start()
        clear = await device.crypto.decrypt(room, event)
        expected = {**content, "body": "half a pair \ufffd"}
        assert clear == {**event, "type": "m.room.message", "content": expected}
    assert await ben.read(await ann.say(room, "again")) == "again"


async def test_keys_follow_membership(ann, ben, new_device):
    cat = await new_device()
    room = await ann.room(ben, cat)
    first = await ann.say(room, "for three")
    assert await cat.read(first) == "for three"

    phone = await new_device(ben.account)
    await ann.sync()
    second = await ann.say(room, "for the phone too")
    assert session_of(second) == session_of(first)
    assert await phone.read(second) == "for the phone too"
    assert not (await phone.refusal(first)).permanent

    await cat.client.request("POST", "rooms", room, "leave")
    third = await ann.say(room, "not for the one who left")
    assert await ben.read(third) == "not for the one who left"
    await cat.refusal(third)

    phone.client.renew = None
    await phone.client.request("POST", "logout")
    await phone.stop()
    await ann.sync()
    assert session_of(await ann.say(room, "not for a lost phone")) != session_of(third)


async def test_asking_for_a_key_gets_an_outsider_nothing(proxy, ann, ben, new_device):
    room, eve = await ann.room(ben), await new_device()
    event = await ann.say(room, "private")
    await eve.refusal(event)
    await eventually(lambda: proxy.seen(lambda r: "key_request" in r.path and r.status))
    await ben.poll()
    # Ben lost his copy, and asks after Eve: once he is served, so was she.
    assert await ben.read(event, ann) == "private"
    await eve.refusal(event)


async def test_a_key_is_replaced_when_the_room_says(ann):
    room = await ann.room()
    sent = [await ann.say(room, "hi", rotation_period_msgs=2) for _ in range(3)]
    assert session_of(sent[0]) == session_of(sent[1]) != session_of(sent[2])
    ann.clock.skipped += 8 * 24 * 3600
    assert session_of(await ann.say(room, "hi")) != session_of(sent[2])
    with pytest.raises(MatrixError, match="knows only"):
        await ann.say(room, "hi", algorithm="m.rot13")


async def test_a_copied_ciphertext_is_refused(ann, ben, new_device):
    eve = await new_device()
    room, other = await ann.room(ben, eve), await ann.room(ben)
    event = await ann.say(room, "yes, do it")

    stolen = await ben.refusal(await eve.post(room, event["content"]))
    assert "does not belong" in stolen.reason
    assert await ben.read(event) == await ben.read(event) == "yes, do it"
    await ben.refusal(await ann.post(other, event["content"]))
    await ben.start()
    assert (await ben.refusal(await ann.post(room, event["content"]))).permanent


async def test_a_damaged_event_is_refused_for_good(ann, ben):
    room = await ann.room(ben)
    event = await ann.say(room, "hello")
    assert await ben.read(event) == "hello"
    ciphertext = event["content"]["ciphertext"]
    flipped = ciphertext[:20] + ("A" if ciphertext[20] != "A" else "B") + ciphertext[21:]
    for change in (
        {"ciphertext": flipped},
        {"ciphertext": ciphertext[:9]},
        {"ciphertext": "\ud800"},
        {"ciphertext": None},
        {"session_id": []},
        {"algorithm": "m.rot13"},
    ):
        with pytest.raises(Undecryptable) as caught:
            await ben.crypto.decrypt(room, {**event, "content": event["content"] | change})
        assert caught.value.permanent, change
    hidden = await ann.crypto.encrypt(
        room, "m.room.redaction", {"redacts": event["event_id"]}, await ann.key_recipients(room)
    )
    assert (await ben.refusal(await ann.post(room, hidden))).permanent


async def test_strict_mode_talks_only_to_cross_signed_devices(ben, new_device):
    strict = await new_device(signed_devices_only=True)
    phone = await new_device(ben.account)
    room = await strict.room(ben)
    await phone.sync()

    event = await strict.say(room, "for signed devices")
    assert await ben.read(event) == "for signed devices"
    assert "verified" in (await phone.refusal(event)).reason
    assert await strict.read(await ben.say(room, "signed")) == "signed"
    unsigned = await phone.say(room, "unsigned")
    assert "Verify this session" in (await strict.refusal(unsigned)).reason

    await phone.start(recovery_key=ben.recovery_key)
    assert await strict.read(unsigned) == "unsigned"
    assert await phone.read(await strict.say(room, "welcome")) == "welcome"


async def test_many_rooms_at_once_share_one_olm_session(proxy, ann, ben):
    audience = KeyRecipients(frozenset({ann.user_id, ben.user_id}), {})
    rooms = [f"!room{number}" for number in range(60)]
    contents = await asyncio.gather(
        *(ann.crypto.encrypt(room, "m.room.message", {"body": room}, audience) for room in rooms)
    )
    assert len(proxy.seen("keys/claim")) == 1
    await ben.sync()
    for room, content in zip(rooms, contents, strict=True):
        event = {"sender": ann.user_id, "event_id": f"${room}", "content": content}
        assert (await ben.crypto.decrypt(room, event))["content"]["body"] == room


async def test_nothing_is_encrypted_until_its_key_is_out(proxy, ann, ben):
    room = await ann.room(ben)
    for failing in ("keys/claim", "sendToDevice"):
        fault = proxy.inject(failing, status=502, times=None)
        with pytest.raises(MatrixError):
            await ann.say(room, "lost")
        fault.lift()
    event = await ann.say(room, "kept")
    await ben.sync()
    assert (await ben.crypto.decrypt(room, event))["content"]["body"] == "kept"


async def test_a_device_without_one_time_keys_gets_its_key_later(proxy, ann, ben):
    room = await ann.room(ben)
    fault = proxy.inject("keys/claim", status=200, body={"one_time_keys": {}}, times=None)
    event = await ann.say(room, "in the end")
    await ben.refusal(event)
    fault.lift()
    assert await ben.read(event, ann) == "in the end"


@pytest.mark.parametrize("restart", [False, True])
async def test_a_member_whose_server_was_down_can_read_what_they_missed(proxy, ann, ben, restart):
    room = await ann.room(ben)
    down = {"device_keys": {}, "failures": {"localhost": {}}}
    outage = proxy.inject(
        lambda r: "keys/query" in r.path and ben.user_id in r.json["device_keys"],
        status=200,
        body=down,
        times=None,
    )
    missed = await ann.say(room, "while it was down")
    outage.stall = True
    ann.clock.skipped += 61
    async with asyncio.timeout(20):
        await ann.say(room, "without waiting for it again")
    outage.lift()
    if restart:
        await ann.start()
    else:
        await ann.crypto.receive({"device_lists": {"changed": [ben.user_id]}})
        assert session_of(await ann.say(room, "now it is back")) != session_of(missed)
    assert await ben.read(missed) == "while it was down"


async def test_a_slow_look_for_a_key_does_not_hold_up_a_hurried_reader(proxy, ann, new_device):
    event = await ann.say(room := await ann.room(), "kept")
    await ann.stop()
    heir = await new_device(ann.account, recovery_key=ann.recovery_key)
    stall = proxy.inject("GET .*room_keys/keys", stall=True, times=None)
    for _ in range(3):
        with pytest.raises(Undecryptable) as caught:
            await heir.crypto.decrypt(room, event, hurry=True)
        assert "slow" in str(caught.value.outage)
    stall.lift()
    assert await heir.read(event) == "kept"
    assert len(proxy.seen("GET .*room_keys/keys")) == 1


async def test_strict_mode_takes_no_backup_entrys_word_for_its_maker(ann, ben):
    room = await ann.room(ben)
    event = await ben.say(room, "in the backup alone")
    await ann.poll()
    (key,) = await ben.crypto._account.db.read(
        lambda tx: room_keys.find(tx, room, session_of(event))
    )
    backup = ann.crypto._account.facts["backup"]
    entry = BackupKey(backup["secret"]).encrypt(key._replace(owner="", cross_signed=False))
    path = "room_keys", "keys", room, key.session_id
    await ann.client.request("PUT", *path, query={"version": backup["version"]}, body=entry)
    await ann.start(signed_devices_only=True)
    with pytest.raises(Undecryptable):
        await ann.crypto.decrypt(room, event)
    await ann.start(signed_devices_only=False)
    assert (await ann.crypto.decrypt(room, event))["content"]["body"] == "in the backup alone"

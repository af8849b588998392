"""The bot cannot be verified, and never says that it can."""

import secrets

from tests.support.waiting import eventually


async def send(sender, receiver, kind, content):
    body = {"messages": {receiver.user_id: {receiver.device_id: content}}}
    await sender.client.request("PUT", "sendToDevice", kind, secrets.token_hex(8), body=body)


async def test_a_withheld_key_brings_no_advice_to_verify_the_bot(ann, ben):
    event = await ben.say(await ann.room(ben), "for verified users")
    await ann.poll()
    withheld = {"code": "m.unverified", "session_id": event["content"]["session_id"]}
    await send(ben, ann, "m.room_key.withheld", withheld)
    reason = (await ann.refusal(event)).reason
    assert "Only send messages to verified users" in reason
    assert "verify me" not in reason.lower()


async def test_each_current_request_gets_one_cancel(proxy, ann, ben):
    now = int(ann.clock.now() * 1000)
    for kind, content in [
        ("request", {"transaction_id": "expired", "timestamp": now - 601_000}),
        ("request", {"transaction_id": "malformed", "from_device": 7}),
        ("cancel", {"transaction_id": "theirs"}),
        ("request", {"transaction_id": "current", "timestamp": now}),
        ("start", {"transaction_id": "current"}),
        ("start", {"transaction_id": "legacy"}),
    ]:
        await send(
            ben, ann, f"m.key.verification.{kind}", {"from_device": ben.device_id, **content}
        )
    devices = (await ben.crypto._devices.get([ann.user_id]))[ann.user_id].devices
    request = {"from_device": ben.device_id, "transaction_id": "encrypted", "timestamp": now}
    await ben.crypto._olm.send("m.key.verification.request", dict.fromkeys(devices, request))
    outage = proxy.inject("sendToDevice/m.key.verification.cancel", status=502)
    await ann.crypto.receive(await ann.sync())
    received = []

    async def has_three_cancels():
        events = (await ben.poll()).get("to_device", {}).get("events", [])
        received.extend((e["type"], e["content"]["transaction_id"]) for e in events)
        return len(received) >= 3

    await eventually(has_three_cancels)
    names = ("current", "encrypted", "legacy")
    assert sorted(received) == [("m.key.verification.cancel", name) for name in names]
    # The cancel that met the outage did not hold up the others.
    assert outage.hits == 1
    attempts = proxy.seen("sendToDevice/m.key.verification.cancel")
    assert attempts[-4].path == attempts[-1].path

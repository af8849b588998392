"""The imitations differ from Synapse in the ways that they claim."""

import pytest

from tests.support.homeservers import IMITATIONS
from tests.support.person import Person


@pytest.mark.parametrize("imitated", IMITATIONS)
async def test_each_imitation_pages_and_bundles_its_own_way(proxy, register, cleanup, imitated):
    kim = Person(proxy.url, await register("kim"))
    cleanup.push_async_callback(kim.close)
    room = await kim.room()
    root = await room.say("root")
    since = (await kim.request("GET", "sync"))["next_batch"]
    replies = [await room.thread_from(root).say(f"reply {n}") for n in range(3)]

    async def ids(*path, api="client/v3", **query):
        page = await room.request("GET", *path, query={"dir": "b", **query}, api=api)
        return [event["event_id"] for event in page["chunk"]], page.get("next_batch")

    gap, _ = await ids("messages", to=since, limit="4")
    assert gap[::-1] == (replies[1:] if imitated == "dendrite" else [root, *replies])

    relations = {"api": "client/v1", "limit": "2"}
    _, token = await ids("relations", root, "m.thread", **relations)
    second, _ = await ids("relations", root, "m.thread", **relations, **{"from": token})
    assert second[::-1] == replies[: 2 if imitated == "continuwuity" else 1]

    await room.edit(root, "edited")
    bundles = (await room.request("GET", "event", root))["unsigned"].get("m.relations", {})
    assert ("m.replace" in bundles) == (imitated == "continuwuity")

    proxy.backfilled.add(root)
    listed, _ = await ids("relations", root, "m.thread", **relations)
    assert bool(listed) == (imitated == "dendrite")


@pytest.mark.parametrize("imitated", ["dendrite"])
async def test_dendrite_takes_a_forgotten_transaction_id_as_new(proxy, register, cleanup):
    kim = Person(proxy.url, await register("kim"))
    cleanup.push_async_callback(kim.close)
    room = await kim.room()

    async def send():
        content = {"msgtype": "m.text", "body": "hello"}
        return await room.request("PUT", "send", "m.room.message", "one", body=content)

    first = await send()
    assert await send() == first
    proxy.forget_transactions()
    assert await send() != first

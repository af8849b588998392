"""Turns and connections are bounded, and the rest wait."""

import asyncio
from functools import partial

from cornbot.chat import scheduler
from cornbot.core.clock import Clock
from cornbot.core.session_types import session_key
from cornbot.db import queue, replies, sessions
from cornbot.db.queue import ItemKind, QueuedCommand, QueuedMessage
from cornbot.matrix.client import Client
from tests.runtime.harness import open_harness
from tests.support.waiting import eventually

KIM, ROOM = "@kim:localhost", "!room:localhost"


def ask(tx, room, root, kind=ItemKind.QUESTION):
    sessions.ensure(tx, key := session_key(room, root), room, root)
    item_type = partial(QueuedCommand, name="system") if kind is ItemKind.COMMAND else QueuedMessage
    queue.add(tx, item_type(key, f"$in{root}", kind, KIM, "Hello"))
    return key


async def test_a_crowded_room_gets_a_bounded_share_of_turns_and_all_in_the_end(tmp_path):
    async with open_harness(tmp_path) as harness:

        async def plan(busy):
            step = partial(
                scheduler.next_steps,
                harness.env.settings,
                harness.env.features,
                busy=frozenset(busy),
            )
            return await harness.db.write(step)

        def finish(steps, tx):
            for step in steps.values():
                queue.remove(tx, step.items)
                replies.remove(tx, step.reply)

        keys = await harness.db.write(lambda tx: [ask(tx, ROOM, f"${n}") for n in range(600)])
        running = await plan([])
        assert list(running) == keys[:192]
        assert list(await plan([])) == keys[:192], "owed replies are bounded after a restart too"

        quiet = await harness.db.write(lambda tx: [ask(tx, f"!{n}", f"$q{n}") for n in range(70)])
        command = await harness.db.write(lambda tx: ask(tx, ROOM, "$command", ItemKind.COMMAND))
        others = await plan(running)
        assert others.keys() == {*quiet[:64], command}

        await harness.db.write(lambda tx: queue.remove(tx, [others[command].item]))
        answered = []
        while steps := await plan([]):
            answered += steps
            await harness.db.write(partial(finish, steps))
        assert sorted(answered) == sorted(keys + quiet)


async def test_requests_that_hang_in_one_room_hold_a_bounded_number_of_connections(
    new_proxy, cleanup
):
    server = await new_proxy("http://127.0.0.1:1")
    stall = server.inject("/rooms/!slow", stall=True, status=200, times=None)
    server.inject("", status=200, times=None)
    client = Client(server.url, Clock())
    cleanup.push_async_callback(client.close)

    requests = asyncio.gather(*(client.request("GET", "rooms", "!slow") for _ in range(90)))
    await eventually(lambda: stall.hits >= 32)
    await client.request("GET", "rooms", "!other")
    held = stall.hits
    stall.lift()
    assert len(await requests) == 90
    assert held == 32

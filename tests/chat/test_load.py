"""Turns, connections and scheduled prompts are bounded, and the rest wait."""

import asyncio
from functools import partial

import pytest

from cornbot.chat import scheduler
from cornbot.core.clock import Clock
from cornbot.core.session import session_key
from cornbot.db import queue, replies, sessions
from cornbot.db.queue import ItemKind, QueuedCommand, QueuedMessage
from cornbot.features.reminders import queries
from cornbot.features.reminders.delivery import deliver_reminders
from cornbot.features.reminders.queries import Reminder
from cornbot.matrix.client import Client
from tests.runtime.rig import open_rig
from tests.support.clock import SkippingClock
from tests.support.waiting import eventually

BOT, KIM, LEE, ROOM = "@bot:localhost", "@kim:localhost", "@lee:localhost", "!room:localhost"


def ask(tx, room, root, kind=ItemKind.QUESTION):
    sessions.ensure(tx, key := session_key(room, root), room, root)
    item_type = partial(QueuedCommand, name="system") if kind is ItemKind.COMMAND else QueuedMessage
    queue.add(tx, item_type(key, f"$in{root}", kind, KIM, "Hello"))
    return key


async def test_a_crowded_room_gets_a_bounded_share_of_turns_and_all_in_the_end(tmp_path):
    async with open_rig(tmp_path) as rig:

        async def plan(busy):
            step = partial(
                scheduler.next_steps, rig.env.settings, rig.env.features, busy=frozenset(busy)
            )
            return await rig.db.write(step)

        def finish(steps, tx):
            for step in steps.values():
                queue.remove(tx, step.items)
                replies.remove(tx, step.reply)

        keys = await rig.db.write(lambda tx: [ask(tx, ROOM, f"${n}") for n in range(600)])
        running = await plan([])
        assert list(running) == keys[:192]
        assert list(await plan([])) == keys[:192], "owed replies are bounded after a restart too"

        quiet = await rig.db.write(lambda tx: [ask(tx, f"!{n}", f"$q{n}") for n in range(70)])
        command = await rig.db.write(lambda tx: ask(tx, ROOM, "$command", ItemKind.COMMAND))
        others = await plan(running)
        assert others.keys() == {*quiet[:64], command}

        await rig.db.write(lambda tx: queue.remove(tx, [others[command].item]))
        answered = []
        while steps := await plan([]):
            answered += steps
            await rig.db.write(partial(finish, steps))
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


def remind(tx, user, name, *, zone="UTC"):
    for member in (BOT, user):
        tx.execute(
            "INSERT INTO room_state (room_id, type, state_key, sender, content, membership)"
            " VALUES (?, 'm.room.member', ?, ?, ?, 'join') ON CONFLICT DO NOTHING",
            *(ROOM, member, member, '{"membership": "join"}'),
        )
    prompt = Reminder("msg", user, ROOM, None, name, True, "0 0 1 1 *", zone, tx.now - 1)
    queries.add(tx, name, prompt, ROOM, [])


@pytest.fixture
async def run_scheduler(tmp_path):
    """A rig whose `prompts(last)` runs the deliveries until `last` is queued, and lists them."""
    access = {"operators": ["@alice:localhost"], "users": [KIM, LEE]}
    async with open_rig(tmp_path, access=access, limits={"turns_per_minute": 40}) as rig:
        rig.clock = SkippingClock()
        job = asyncio.create_task(deliver_reminders(rig.env.settings, rig.db, rig.clock, BOT))

        async def prompts(last):
            async def queued():
                if job.done():
                    job.result()
                items = await rig.db.read(lambda tx: queue.first_items(tx, ROOM, 1000))
                return items if any(item.text.endswith(last) for item in items) else None

            await rig.db.write(lambda tx: remind(tx, LEE, last))
            return [item for item in await eventually(queued) if item.sender == KIM]

        rig.prompts = prompts
        yield rig
        job.cancel()
        await asyncio.wait([job])


async def test_scheduled_prompts_keep_to_the_limits_and_none_is_lost(run_scheduler):
    await run_scheduler.db.write(lambda tx: [remind(tx, KIM, f"task {n}") for n in range(100)])
    counts = []
    for seconds in (0, 61, 600, 3700):
        run_scheduler.clock.skipped = seconds
        counts.append(len(await run_scheduler.prompts(f"after {seconds}")))
    assert counts == [40, 60, 60, 100]


async def test_a_reminder_that_fails_does_not_hold_up_the_others(run_scheduler, caplog):
    await run_scheduler.db.write(lambda tx: remind(tx, KIM, "broken", zone="Gone/Zone"))
    assert not await run_scheduler.prompts("sound")
    assert "Reminder 1 failed, and is kept" in caplog.text

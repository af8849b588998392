"""A failure stays in its lane, on both databases."""

import asyncio
from functools import partial

import pytest

from cornbot.chat import scheduler
from cornbot.core.clock import Clock
from cornbot.core.errors import LoginError
from cornbot.db import outbox, queue, sessions
from cornbot.db.keyed_worker import KeyedWorker, planning
from cornbot.db.queue import ItemKind, QueuedMessage
from tests.support.waiting import eventually


def ask(room, event, tx):
    sessions.ensure(tx, room, room)
    queue.add(tx, QueuedMessage(room, event, ItemKind.QUESTION, "@kim:x", "Hello"))


@pytest.mark.parametrize("stage", ["planning", "work"])
async def test_an_item_that_keeps_failing_is_given_up_with_a_notice(db, stage):
    done = []

    def heads(tx, busy):
        found = {}
        for lane in (each.name for each in queue.lanes(tx) if each.name not in busy):
            with planning(lane):
                [found[lane]] = queue.first_items(tx, lane, 1)
                if stage == "planning" and found[lane].event_id == "$bad":
                    tx.execute("SELECT no_such_column FROM queue")
        return found

    async def work(item):
        if item.event_id == "$bad":
            raise KeyError
        await db.write(lambda tx: queue.remove(tx, [item]))
        done.append(item.event_id)

    for room, event in [("!a", "$bad"), ("!a", "$behind"), ("!b", "$elsewhere")]:
        await db.write(partial(ask, room, event))
    lanes = KeyedWorker(db, Clock(), queue.QUEUED, heads, work, give_up=scheduler.give_up)
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(lanes.run())
        await eventually(lambda: len(done) == 2)
        running.cancel()

    assert done == ["$elsewhere", "$behind"]
    notice, _ = await db.read(lambda tx: outbox.next_event(tx, "!a"))
    assert "send it again" in notice.content["body"]


async def test_a_refused_login_stops_every_lane(db):
    async def work(_):
        raise LoginError("The password was refused.")

    with pytest.raises(ExceptionGroup) as raised:
        await KeyedWorker(db, Clock(), "topic", lambda tx, busy: {"a": 1}, work).run()
    assert raised.group_contains(LoginError)

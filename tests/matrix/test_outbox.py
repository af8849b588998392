"""The outbox on its own, sending to a real homeserver."""

import asyncio
import json
import threading

import pytest

from cornbot.chat import final_reply
from cornbot.core.operator_event_bus import EventBus
from cornbot.core.session_types import Entry
from cornbot.db import outbox, replies, rooms, sessions, transcript
from cornbot.db.migrations import known_migrations
from cornbot.db.sqlite import SqliteDatabase
from cornbot.matrix import posting, split_markdown
from cornbot.matrix.client import Client
from cornbot.matrix.outbox import Outbox
from tests.support.clock import SkippingClock
from tests.support.waiting import eventually

DAY_S = 24 * 3600


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
def start(tmp_path, clock, cleanup, homeserver_url, alice):
    """Opens the database, and runs an outbox that sends as Alice."""

    async def start():
        db = await SqliteDatabase.open(tmp_path, clock)
        cleanup.push_async_callback(db.close)
        client = Client(homeserver_url, clock)
        client.user_id, client.token = alice.user_id, alice.account.access_token
        cleanup.push_async_callback(client.close)
        running = asyncio.create_task(Outbox(db, clock, EventBus(), client, None).run())
        cleanup.push_async_callback(asyncio.wait, [running])
        cleanup.callback(running.cancel)
        return db

    return start


def answer(tx, room, text):
    sessions.ensure(tx, room.id, room.id)
    transcript.append(tx, room.id, [Entry("msg", "assistant", text)])
    final_reply.finish_reply(tx, replies.Reply("msg", room.id, ("$asked",), "msg"), text, None)


def notify(tx, room, text):
    sessions.ensure(tx, room.id, room.id)
    posting.notify(tx, sessions.get(tx, room.id), text, text)


async def test_other_rooms_are_served_while_a_large_table_is_rendered(start, alice, monkeypatch):
    began, finish, render = threading.Event(), threading.Event(), split_markdown.render

    def held_render(markdown):
        if "|cell|" in markdown:
            began.set()
            finish.wait()
        return render(markdown)

    monkeypatch.setattr(split_markdown, "render", held_render)
    db, slow, other = await start(), await alice.room(), await alice.room()

    def table_then_notice(tx):
        answer(tx, slow, "|a|b|\n|-|-|\n" + "|cell|1|\n" * 4000)
        notify(tx, slow, "Afterwards")

    writes = [asyncio.ensure_future(db.write(table_then_notice))]
    try:
        await eventually(began.is_set)
        writes.append(asyncio.ensure_future(db.write(lambda tx: notify(tx, other, "Meanwhile"))))
        await other.wait_for(lambda m: m.text == "Meanwhile", 15)
    finally:
        finish.set()
        await asyncio.gather(*writes)
    await slow.wait_for(lambda m: m.text == "Afterwards")
    *parts, last = await slow.messages()
    assert len(parts) > 1 and last.text == "Afterwards"
    assert sum(part.html.count("cell") for part in parts) == 4000


@pytest.mark.parametrize("cause", ["banned", "failing"])
async def test_an_answer_is_given_up_after_a_day(proxy, start, alice, clock, caplog, cause):
    db, room = await start(), await alice.room()
    if cause == "banned":
        ban = room.id, "m.room.member", alice.user_id, "@mod:localhost", {"membership": "ban"}
        await db.write(lambda tx: rooms.put_state(tx, *ban))
    else:
        proxy.inject(r"PUT .*/send/.*\.final$", status=500, times=None)
    await db.write(lambda tx: answer(tx, room, "Never seen"))
    await eventually(lambda: "is held" in caplog.text or "tried again" in caplog.text)
    assert await db.read(lambda tx: transcript.all_messages(tx, room.id))

    clock.skipped += DAY_S + 1
    db.signals.fire(outbox.QUEUED)

    async def outbox_is_empty():
        return not await db.read(outbox.lanes)

    await eventually(outbox_is_empty)
    assert "was not delivered" in caplog.text
    assert await db.read(lambda tx: transcript.all_messages(tx, room.id)) == []
    assert "Never seen" not in str(await room.events())


async def test_a_row_that_cannot_be_read_does_not_block_its_session(start, alice, caplog):
    db, room = await start(), await alice.room()

    def queue_both(tx):
        answer(tx, room, "Never seen")
        tx.execute("UPDATE outbox SET content = '{'")
        notify(tx, room, "Next")

    await db.write(queue_both)
    await room.wait_for(lambda m: m.text == "Next")
    assert "was not delivered" in caplog.text
    assert await db.read(lambda tx: transcript.all_messages(tx, room.id)) == []


async def test_events_queued_under_the_first_released_schema_are_sent(
    start, alice, clock, tmp_path
):
    room = await alice.room()
    rows = [
        (txn, txn, room.id, room.id, json.dumps({"msgtype": "m.text", "body": txn}), message)
        for txn, message in [("first", "msg"), ("second", None)]
    ]
    sql = (
        "INSERT INTO outbox (txn_id, slot, lane, room_id, content, message_id, type, created_at)"
        " VALUES (?, ?, ?, ?, ?, ?, 'm.room.message', 1)"
    )
    old = await SqliteDatabase.open(tmp_path, clock, known_migrations()[:6])
    await old.write(lambda tx: tx.many(sql, rows))
    await old.close()
    await start()
    await room.wait_for(lambda m: m.text == "second")
    assert [m.text for m in await room.messages()] == ["first", "second"]

"""A room's past reads the same on every homeserver."""

import asyncio

import pytest

from cornbot.core.clock import Clock
from cornbot.matrix.client import Client
from cornbot.matrix.events import RoomMessage
from cornbot.matrix.history_reader import HistoryReader
from cornbot.matrix.room_admin import RoomAdmin
from tests.support.homeservers import IMITATIONS
from tests.support.waiting import eventually


@pytest.fixture
async def client(proxy, alice, cleanup):
    """Signed in as Alice, through the proxy."""
    client = Client(proxy.url, Clock())
    client.user_id, client.token = alice.user_id, alice.account.access_token
    cleanup.push_async_callback(client.close)
    return client


@pytest.fixture
def reader(client):
    return HistoryReader(client, crypto=None)


async def texts(reader, room, root=None):
    """The messages of a thread or of the main timeline, oldest first."""
    found = [event async for event in reader.history(room.id, root)]
    return [e.text for e in reversed(found) if isinstance(e, RoomMessage) and e.thread == root]


@pytest.mark.parametrize("imitated", [None, *IMITATIONS])
async def test_threads_and_single_messages_have_their_edited_text(alice, bob, reader):
    room = await alice.room(bob)
    thread = await room.thread()
    typo = await thread.say("I live in Pairs")
    await thread.edit(typo, "I live in Prais")
    await thread.edit(typo, "I live in Paris")
    await thread.redact(await thread.edit(typo, "I live in a withdrawn edit"))
    await bob.sees(thread).edit(typo, "I live in a forgery")

    assert await texts(reader, room, thread.root) == ["I live in Paris"]
    assert (await reader.event(room.id, typo)).text == "I live in Paris"
    assert (await reader.event(room.id, thread.root)).text == "A new thread"


@pytest.mark.parametrize("imitated", ["tuwunel"])
async def test_the_edits_of_a_recent_thread_take_no_request_for_each_message(alice, reader, proxy):
    room = await alice.room()
    thread = await room.thread()
    said = [await thread.say(str(n)) for n in range(12)]
    await thread.edit(said[0], "zero")

    assert await texts(reader, room, thread.root) == ["zero", *map(str, range(1, 12))]
    assert not proxy.seen("m.replace")


@pytest.mark.parametrize("imitated", ["continuwuity"])
async def test_a_long_thread_is_read_whole_and_once_where_pages_overlap(alice, reader, proxy):
    room = await alice.room()
    thread = await room.thread()
    said = [str(n) for n in range(160)]
    for text in said:
        await thread.say(text)

    assert await texts(reader, room, thread.root) == said
    assert len(proxy.seen("m.thread")) == 3


@pytest.mark.parametrize("imitated", ["continuwuity", "tuwunel"])
async def test_the_replies_to_a_backfilled_root_are_found_in_the_timeline(alice, reader, proxy):
    room = await alice.room()
    thread = await room.thread()
    proxy.backfilled.add(thread.root)
    await thread.edit(await thread.say("We leave on Firday"), "We leave on Friday")
    await room.say("Something else")

    assert await texts(reader, room, thread.root) == ["We leave on Friday"]


async def test_the_replies_to_a_root_that_the_server_hides_are_found(alice, reader, proxy):
    room = await alice.room()
    thread = await room.thread()
    await thread.say("We leave on Friday")
    proxy.inject("GET .*/relations/", status=404, body={"errcode": "M_NOT_FOUND"}, times=None)

    assert await texts(reader, room, thread.root) == ["We leave on Friday"]


@pytest.mark.parametrize("imitated", ["dendrite"])
async def test_history_goes_on_past_a_page_that_holds_no_message(alice, client, reader):
    room = await alice.room()
    await room.say("We leave on Friday")
    await asyncio.gather(*(room.send("org.example.noise", {"n": n}) for n in range(100)))

    assert await texts(reader, room) == ["We leave on Friday"]
    client.user_id = "@someone-else:localhost"
    assert await RoomAdmin(client, crypto=None).idle_seconds(room.id) is not None


async def test_a_poll_counts_as_activity_in_a_room(alice, client):
    room = await alice.room()
    await room.send("m.poll.start", {"m.text": [{"body": "Friday or Monday?"}]})
    client.user_id = "@someone-else:localhost"
    assert await RoomAdmin(client, crypto=None).idle_seconds(room.id) is not None


@pytest.mark.parametrize("imitated", ["dendrite"])
async def test_a_folds_notice_is_posted_once_when_its_transaction_id_is_forgotten(
    alice, client, proxy
):
    room, room_admin = await alice.room(), RoomAdmin(client, crypto=None)
    survey = await room_admin.get_room_state(room.id)
    proxy.inject("PUT .*/send/", lose_response=True)
    down = proxy.inject(drop=True, times=None)
    posting = asyncio.create_task(room_admin.send_notice(survey, "operation", "Folded"))
    await eventually(lambda: down.hits and proxy.requests[-1].ended_at)
    proxy.forget_transactions()
    down.lift()

    posted = await posting
    assert [message.event_id for message in await room.messages()] == [posted]

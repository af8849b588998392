"""The bot on one Synapse, and the people who talk to it on another."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.conftest import THRIFTY
from tests.support.federation import FederatingSynapse
from tests.support.join_race import RACING_TOPIC
from tests.support.lifecycle import (
    LIFECYCLE,
    accept_all,
    answer_topics,
    archive_excerpts,
    file_segment,
    folded_thread,
    make_homes,
)
from tests.support.model import Gate, Reply
from tests.support.person import Person
from tests.support.waiting import eventually

DAY = 86400


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    pair = [FederatingSynapse(tmp_path_factory.mktemp(name), THRIFTY) for name in ("home", "far")]
    pair[0].federate_with(pair[1])
    pair[1].federate_with(pair[0])
    yield pair
    for server in pair:
        asyncio.run(server.stop())


async def running(server):
    if not server.process or server.process.exit_code is not None:
        await server.start()
    return server


@pytest.fixture
async def synapse(servers):
    """The bot's homeserver, which Bob is on too."""
    return (await asyncio.gather(*map(running, servers)))[0]


@pytest.fixture
def far(servers, synapse):
    return servers[1]


@pytest.fixture
async def alice(far, cleanup):
    """The bot's operator, on the other server."""
    return await far.person("alice", cleanup)


@pytest.fixture
async def carol(far, cleanup):
    """A user on the other server, to whom the limits apply."""
    return await far.person("carol", cleanup)


async def assert_answered_once(room, bot, questions):
    for question in questions:
        await room.answer_to(question, timeout=60)
    await room.ask("Is that all?")
    shown = await room.messages(bot)
    for question in questions:
        answers = [m.mark["kind"] for m in shown if question in m.mark["inputs"]]
        assert answers == ["answer"]


async def first_message_is_stored(synapse, bot, room_id):
    """A message that overlapped Alice's join would not reach her server until the next one."""
    reader = Person(synapse.url, bot.account)

    async def is_stored():
        page = await reader.request("GET", "rooms", room_id, "messages", query={"dir": "b"})
        return any("state_key" not in event for event in page["chunk"])

    try:
        await eventually(is_stored)
    finally:
        await reader.close()


@pytest.mark.parametrize("encrypted", [False, True], ids=["plain", "encrypted"])
async def test_invitation_threads_a_fold_and_an_upgrade(synapse, alice, bot, model, encrypted):
    answer_topics(model)
    home = await alice.room(bot, encrypted=encrypted)
    trip, taxes = await home.thread("We leave on Friday"), await home.thread("I owe 40")
    answer = await taxes.ask("How much?")
    assert (answer.thread, answer.encrypted) == (taxes.root, encrypted)
    assert "I owe 40" in model.last_request.text and "Friday" not in model.last_request.text
    await trip.ask("When?")
    assert "Friday" in model.last_request.text

    await make_homes(bot, home)
    await home.ask("Zanzibar in March")
    await home.ask("!clear")
    [segment_id] = await eventually(alice.invitations)
    await first_message_is_stored(synapse, bot, segment_id)
    segment = await alice.join(segment_id)
    assert "1 folded" in (await bot.cli("fold")).stdout

    async def is_folded():
        return (await segment.state(LIFECYCLE))["state"] == "folded"

    await eventually(is_folded)
    thread = await folded_thread(segment)
    await thread.room.wait_for(lambda message: message.sender == bot.user_id, timeout=60)
    assert (await thread.ask("Where were we?")).encrypted == encrypted
    assert "Zanzibar" in archive_excerpts(model.last_request)[0]

    await home.ask("The code is 1234")
    await home.set_state("m.room.join_rules", {"join_rule": "public"})
    upgraded = await home.request("POST", "upgrade", body={"new_version": "12"})
    new = await alice.join(upgraded["replacement_room"])
    await new.wait_for_member(bot)
    assert (await new.ask("What is the code?")).encrypted == encrypted
    assert "1234" in model.last_request.text


async def shared_home(alice, bob, bot):
    """Return a home room as Bob sees it, with one exchange in it. Alice is a member too."""
    home = await bob.room(bot, alice)
    await make_homes(bot, home, after_days=1)
    await home.ask("Zanzibar in March", mention=bot)
    return home


async def let_four_days_pass(bot):
    await bot.stop()
    with closing(sqlite3.connect(bot.state / "cornbot.db")) as db, db:
        db.execute("UPDATE filings SET since = since - ?", [4 * DAY])
        db.execute("UPDATE folds SET begun_at = begun_at - ?", [4 * DAY])


@pytest.mark.parametrize("comes_back", [True, False])
async def test_an_invitation_to_a_segment_is_repeated_for_three_days(
    far, alice, bob, bot, comes_back
):
    home = await shared_home(alice, bob, bot)
    await far.stop()
    await home.ask("!clear")
    await bot.logged("is not filed yet")
    # A sweep finishes the pending segments first, which spares the wait for the next attempt.
    await bot.cli("fold")
    [segment] = (await accept_all(bob)).segments
    await segment.wait_for(lambda message: "archived as" in message.text)

    if comes_back:
        await far.start()

        async def is_invited():
            await bot.cli("fold")
            return segment.id in await alice.invitations()

        await eventually(is_invited, 60)
    else:
        await bot.stop()
        assert f"Could not invite {alice.user_id}" in (await bot.cli("fold")).stderr
        await let_four_days_pass(bot)
        assert alice.user_id not in (await bot.cli("fold")).stderr
    assert len(await segment.messages(bot)) == 1


@pytest.mark.parametrize("comes_back", [True, False])
async def test_a_fold_waits_three_days_for_someone_whose_server_is_down(
    far, alice, bob, bot, model, comes_back
):
    answer_topics(model)
    home = await shared_home(alice, bob, bot)
    segment = await file_segment(home, "!status")
    bot.reload({"fold": {"after_days": 0}})
    await eventually(lambda: bot.log.count("Reloaded") == 2)
    await far.stop()
    # The first attempt fails as it creates the topic room, and the second at the invitation.
    await bot.cli("fold")
    postponed = await bot.cli("fold")
    assert postponed.returncode == 1 and alice.user_id in postponed.stdout + postponed.stderr

    async def is_folded():
        await bot.cli("fold")
        return (await segment.state(LIFECYCLE))["state"] == "folded"

    await (far.start() if comes_back else let_four_days_pass(bot))
    await eventually(is_folded, 60)
    thread = await folded_thread(segment)
    topic = await alice.join(thread.room.id) if comes_back else thread.room
    root = await topic.wait_for(lambda message: "Segment:" in message.text, timeout=60)
    assert root.event_id == thread.root


async def test_a_message_written_while_the_bot_joins_is_answered(far, alice, new_bot):
    bot = await new_bot({"chat": {"greeting": True}})
    room = await alice.room(bot.user_id, topic=RACING_TOPIC, is_direct=True)
    await eventually((far.folder / "joining").exists)
    await assert_answered_once(room, bot, [await room.say("Hello")])


async def test_30_questions_sent_while_the_bots_server_is_down_are_each_answered_once(
    synapse, far, carol, bob, new_bot
):
    limits = {"turns_per_minute": 5, "waiting_messages": 5}
    bot = await new_bot({"access": {"users": [carol.user_id]}, "limits": limits})
    room, busy = await carol.room(bot), await carol.room(bot, bob)
    await room.ask("Hello")
    await synapse.stop()
    questions = [await room.say(f"Question {n}.") for n in range(30)]
    # More than a homeserver fetches from another at once.
    forked = [await busy.say(f"Question {n}.", mention=bot) for n in range(3)]
    for number in range(125):
        await busy.send("org.example.noise", {"number": number})

    # After a restart, a server sends only the newest event of each room.
    await far.stop()
    await synapse.start()
    # The bot knows these, and they sort above the questions that it does not.
    for number in range(8):
        await bob.sees(busy).send("org.example.noise", {"number": number})
    await far.start()
    for each in (room, busy):
        await each.say("Back again", msgtype="m.notice")

    await assert_answered_once(room, bot, questions)
    answers = await room.messages(bot)
    assert [asked for m in answers[1:-1] for asked in m.mark["inputs"]] == questions
    for question in forked:
        await busy.answer_to(question)
        assert len(await busy.answers_to(question)) == 1


async def test_an_answer_written_while_the_askers_server_is_down_arrives_once(
    far, alice, bob, bot, model
):
    room, local = await alice.room(bot), await bob.room(bot)
    model.script(Reply(gate := Gate(), "Worth the wait."))
    question = await room.say("Take your time")
    await gate.reached()
    await far.stop()
    gate.open()
    await local.ask("Still there?")
    await far.start()
    await room.say("Back again", msgtype="m.notice")
    await assert_answered_once(room, bot, [question])


async def test_a_week_old_command_from_another_server_does_not_run(far, alice, bot, model):
    room = await alice.room(bot)
    await room.ask("The code is 1234")
    stale = [await far.say_in_the_past(room, text, 7 * DAY) for text in ("!clear", "Oven on?")]
    # The limit is a day, and a tenth more is allowed for the other server's clock.
    stale.append(await far.say_in_the_past(room, "Too late?", 1.15 * DAY))
    await room.answer_to(await far.say_in_the_past(room, "In time?", 1.05 * DAY))
    assert "1234" in model.last_request.text and "Oven on?" in model.last_request.text
    assert not [answer for event in stale for answer in await room.answers_to(event)]


async def test_a_slow_clock_is_no_way_round_the_rate_limit(far, carol, new_bot):
    bot = await new_bot({"access": {"users": [carol.user_id]}, "limits": {"turns_per_minute": 2}})
    room = await carol.room(bot)
    # What comes with the join counts as catching up, which the limit spares.
    await room.ask("Hello")
    for _ in range(3):
        answer = await room.answer_to(await far.say_in_the_past(room, "Again", DAY / 4))
    assert "turns_per_minute" in answer.text


async def test_state_that_lost_against_a_concurrent_change_gives_nobody_room_keys(
    synapse, far, alice, bob, new_person, new_bot
):
    eve = await new_person("eve")
    await eve.enable_encryption()
    # One bot is told the state after each timeline, and the other has to find out.
    bots = [await new_bot(), await new_bot()]
    features = {"features": {"msc4222": True}}
    await synapse.admin("PUT", f"v1/experimental_features/{bots[0].user_id}", features)
    rooms = [await alice.room(bot, bob, encrypted=True) for bot in bots]

    async def set_visibility(person, value):
        content = {"history_visibility": value}
        for room in rooms:
            await person.sees(room).set_state("m.room.history_visibility", content)

    for room in rooms:
        await room.set_power(bob, 100)
        await bob.sees(room).invite(eve.user_id)
        await room.wait_for_member(eve, "invite")
        await room.ask("Hello", mention=bots[rooms.index(room)])

    await synapse.stop()
    await set_visibility(alice, "invited")
    # Asked now, since an event that follows both changes would bring the resolved state along.
    asked = [await r.say("Who reads this?", mention=b) for r, b in zip(rooms, bots, strict=True)]
    await far.stop()
    await synapse.start()
    await set_visibility(bob, "joined")
    await far.start()
    for room in rooms:
        await room.say("Back again", msgtype="m.notice")
    for room, bot, question in zip(map(bob.sees, rooms), bots, asked, strict=True):
        answer = await room.answer_to(question)
        assert (await room.state("m.room.history_visibility"))["history_visibility"] == "joined"
        await eve.join(room)
        await eve.sees(room).catch_up()
        first = (await room.messages(bot))[0]
        assert eve.encryption.decrypt(room.id, first.event["wire"])
        assert not eve.encryption.decrypt(room.id, answer.event["wire"])

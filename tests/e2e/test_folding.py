import asyncio
import json

import pytest

from tests.support.bot import Bot
from tests.support.cluster import Worker
from tests.support.lifecycle import (
    LIFECYCLE,
    accept_all,
    answer_topics,
    archive_excerpts,
    entries,
    file_segment,
    folded_thread,
    is_topic_question,
    make_homes,
)
from tests.support.model import Gate, Reply
from tests.support.waiting import eventually

both = pytest.mark.parametrize("encrypted", [False, True], ids=["plain", "encrypted"])


@both
async def test_two_peoples_conversations_fold_and_wake_for_them_alone(
    alice, bob, bot, model, encrypted
):
    answer_topics(model)
    home, bobs_home = [await each.room(bot, encrypted=encrypted) for each in (alice, bob)]
    await make_homes(bot, home, bobs_home)
    segment = await file_segment(home, "Zanzibar in März")
    bobs_segment = await file_segment(bobs_home, "Lisbon in June")
    assert ("Zanzibar" in json.dumps(await segment.request("GET", "state"))) != encrypted
    await segment.ask("By ferry")
    assert "Zanzibar" in archive_excerpts(model.last_request)[0]

    await (await home.thread("A thread files no segment")).ask("/clear")

    dry = await bot.cli("fold", "--dry-run")
    assert segment.id in dry.stdout and not (await accept_all(alice)).topics
    done = await bot.cli("fold")
    assert done.returncode == 0 and "2 folded" in done.stdout
    thread, bobs_thread = await folded_thread(segment), await folded_thread(bobs_segment)
    topic = thread.room
    assert topic.id != bobs_thread.room.id
    assert set(await topic.members()) == {alice.user_id, bot.user_id}
    root = await topic.wait_for(lambda message: message.event_id == thread.root)
    assert root.encrypted == encrypted and f"\nSegment: {segment.id}" in root.text
    assert "Zanzibar" in root.text and "Plans for a trip." in root.text
    assert "Zanzibar" not in json.dumps(await topic.request("GET", "state"))
    await home.wait_for(lambda message: "New topic" in message.text and "Travel" in message.text)
    [space] = (await accept_all(alice)).spaces
    assert await space.state("m.space.child", topic.id)

    answer = await thread.ask("Where were we?")
    [excerpt] = archive_excerpts(model.last_request)
    assert "Zanzibar in März" in excerpt and "By ferry" in excerpt
    assert [role for role, _ in model.last_request.dialogue] == ["user", "assistant", "user"]
    assert answer.thread == thread.root and answer.encrypted == encrypted

    found = await home.ask("/recall marz ZANZIBAR")
    assert "Zanzibar in März" in found.text and f"{topic.id}/{thread.root}" in found.html
    assert "I found nothing" in (await bobs_home.ask("/recall Zanzibar")).text
    assert "I found nothing" in (await home.ask("/recall Lisbon")).text
    await topic.invite(bob.user_id)
    assert "I found nothing" in (await topic.ask("/recall Zanzibar")).text
    await thread.ask("Bob is only invited", mention=bot)
    assert "Zanzibar" not in model.last_request.text
    await bob.join(topic)
    await bob.sees(thread).ask("What was it?", mention=bot)
    assert "Zanzibar" not in model.last_request.text
    assert "I found nothing" in (await topic.ask("/recall Zanzibar")).text
    await bob.sees(topic).leave()
    await thread.ask("Alone again")
    assert "Zanzibar" in model.last_request.text


@both
async def test_a_sweep_killed_at_each_step_or_run_twice_folds_once(
    proxy, alice, bot, model, encrypted
):
    answer_topics(model)
    home = await alice.room(bot, encrypted=encrypted)
    await make_homes(bot, home)
    lost = proxy.inject("POST .*/createRoom", lose_response=True)
    segments = [await file_segment(home, "First trip")]
    assert lost.hits == 1

    steps = ["POST .*/createRoom", "/announce_", "/root_", "/state/ai.cornball.fold/"]
    steps += ["PUT .*/m.room.tombstone", f"PUT .*/{LIFECYCLE}"]
    asking = None
    for step in steps:
        held = proxy.inject(step, stall=True, drop=True)
        if bot.running:
            asking = asyncio.create_task(bot.cli("fold"))
        else:
            await bot.start()
        await eventually(lambda held=held: held.hits, what=step)
        await bot.kill()
        held.lift()
    assert "stopped during the sweep" in (await asking).stderr

    async def twice_at_once():
        runs = await asyncio.gather(bot.cli("fold"), bot.cli("fold"))
        assert [run.returncode for run in runs] == [0, 0], runs
        assert sorted("1 folded" in run.stdout for run in runs) == [False, True]

    await segments[0].say("Said while it was down")
    await twice_at_once()
    [archive] = bot.vault.rglob("*.md")
    assert archive.read_text().count("Said while it was down") == 1
    await bot.start()
    segments.append(await file_segment(home, "Second trip"))
    await twice_at_once()

    rooms = await accept_all(alice)
    assert (len(rooms.segments), len(rooms.topics), len(rooms.spaces)) == (2, 1, 1)
    index = await entries(rooms.topics[0])
    assert sorted(each["segment"] for each in index.values()) == sorted(s.id for s in segments)
    assert {message.event_id for message in await rooms.topics[0].messages()} == set(index)
    # No root relied on the server remembering its transaction id.
    assert [request.status for request in proxy.seen("/root_")].count(200) == 2
    assert sum("New topic" in message.text for message in await home.messages()) == 1
    assert sum(map(is_topic_question, model.requests)) == 2
    for segment in segments:
        assert [e["type"] for e in await segment.events()].count("m.room.tombstone") == 1
        assert (await folded_thread(segment)).root in index


async def test_another_tools_segments_fold_and_trouble_costs_only_its_own(
    proxy, alice, bob, new_bot, model
):
    bot = await new_bot(start=False)
    bot.vault.mkdir(parents=True)
    (bot.vault / "old.md").write_text("We talked about sourdough")
    model.default = "Certainly! Let me think…"
    account = type(alice)(alice.url, bot.account)

    async def joined(owner, power=150):
        room = await owner.room(account, room_version="11")
        await room.set_power(bot, min(power, 100))
        return room

    home, deserted = await joined(alice), await joined(alice)

    async def segment(owner=alice, power=100, **changes):
        room = await joined(owner, power)
        state = {"state": "segment", "segment_of": home.id, "since": "2020-01-01T00:00:00+00:00"}
        await room.set_state(LIFECYCLE, state | changes)
        return room

    good = await segment(vault="old.md", theirs="kept")
    fresh, parked = await segment(), await segment(state="parked")
    await fresh.say("Still in use")
    limited = await segment()
    troubled = {
        await segment(power=0): "lacks the power",
        await segment(segment_of=deserted.id): "Everyone has left",
        await segment(since="last spring"): "cannot be dated",
        await segment(bob): "trusted_writers",
        limited: "429",
    }
    await deserted.leave()
    await account.close()
    fault = proxy.inject(lambda r: r.method == "PUT" and limited.id in r.path, status=429, times=4)

    await bot.start()
    for room, reason in troubled.items():
        await bot.logged(f"{room.id} is not folded")
        assert any(room.id in line and reason in line for line in bot.log.splitlines())
    await bot.logged(f"Folded {good.id}")
    thread = await folded_thread(good)
    assert (await thread.room.state("m.room.name"))["name"] == "Unsorted"
    assert (await good.state(LIFECYCLE))["theirs"] == "kept"
    await thread.ask("Where were we?")
    assert "sourdough" in archive_excerpts(model.last_request)[0]
    assert "sourdough" in (await home.ask("/recall sourdough")).text

    bystander = await alice.room(bot)
    await bystander.ask("/status")
    ordinary = proxy.inject(
        lambda r: bystander.id in r.path and LIFECYCLE in r.path,
        status=429,
        body={"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": 600_000},
    )
    again = await bot.cli("fold")
    assert ordinary.hits == 1
    assert fault.hits == 4 and again.returncode == 1 and "1 folded" in again.stdout
    assert len(await entries(thread.room)) == 2
    for room in (fresh, parked):
        assert not await room.state("m.room.tombstone")


async def test_filing_and_folding_heed_what_happens_meanwhile(proxy, alice, bob, bot, model):
    home = await alice.room(bot)
    await make_homes(bot, home, after_days=1)
    await home.ask("Zanzibar in March")

    # Bob comes after the room is made, and his invitation meets a long rate limit.
    lost = proxy.inject("POST .*/createRoom", lose_response=True)
    retry = proxy.inject("GET .*/joined_rooms", stall=True)
    limited = proxy.inject("POST .*/invite", status=429, body={"retry_after_ms": 60_000})
    await home.ask("/clear")
    await eventually(lambda: lost.hits)
    await home.invite(bob)
    retry.lift()
    await bot.cli("fold")

    async def invited():
        return (await accept_all(bob)).segments

    [segment] = await eventually(invited)
    assert limited.hits == 1

    bot.reload({"fold": {"after_days": 0}})
    await eventually(lambda: bot.log.count("Reloaded") == 2)
    said = json.dumps({"topic": "Travel", "confidence": 1, "summary": "About Zanzibar."})
    model.script(Reply(gate := Gate(), said))
    refused = proxy.inject("/root_", status=403)
    folding = asyncio.create_task(bot.cli("fold"))
    await gate.reached()
    await home.redact(next(m for m in await home.messages() if m.text == "Zanzibar in March"))
    [archive] = bot.vault.rglob("*.md")
    await eventually(lambda: "Zanzibar" not in archive.read_text())
    gate.open()
    assert (await folding).returncode == 1
    [root] = proxy.seen("/root_")
    assert refused.hits == 1 and b"Segment:" in root.body and b"Zanzibar" not in root.body

    await segment.say("Back in use")
    await bot.stop()
    bot.configure({"fold": {"after_days": 1}})
    assert "No segment is due" in (await bot.cli("fold")).stdout
    assert not await segment.state("m.room.tombstone")


async def test_a_segment_has_the_model_and_words_of_its_home_and_outlasts_an_undo(
    alice, new_bot, model
):
    answer_topics(model)
    bot = await new_bot({"models": {"local": model.table("ollama", name="local")}})
    home = await alice.room(bot)
    await make_homes(bot, home)
    await home.ask("/model local")
    question = await home.say("Zanzibar in March")
    await home.answer_to(question)
    await home.answer_to(edit := await home.edit(question, "My pin is quokka"))
    await home.redact(edit)
    segment = await file_segment(home, "By ferry")
    assert "Zanzibar" in (await segment.state("m.room.name"))["name"]
    await segment.ask("Carry on")
    [excerpt] = archive_excerpts(model.last_request)
    assert "Zanzibar in March" in excerpt and "quokka" not in excerpt
    assert {request.model for request in model.requests} == {"local"}

    await home.ask("/undo")
    assert "a room of its own" not in (await home.ask("/clear")).text
    await home.ask("/undo")
    assert "1 folded" in (await bot.cli("fold")).stdout
    await (await file_segment(home, "Or by air")).ask("Carry on")
    assert "Or by air" in archive_excerpts(model.last_request)[0]


async def test_a_gateway_on_another_machine_is_asked_through_postgresql(
    alice, new_bot, model, database_url
):
    answer_topics(model)
    bot = await new_bot({"storage": {"database_url": database_url}})
    worker = await Worker(bot, "worker").start()
    try:
        home = await alice.room(bot)
        await make_homes(bot, home)
        segment = await file_segment(home, "Zanzibar in March")
        elsewhere = Bot(bot.folder.with_name("elsewhere"), bot.account, bot.config)
        assert "1 folded" in (await elsewhere.cli("fold")).stdout
        thread = await folded_thread(segment)
        await thread.ask("Where were we?")
        assert "Zanzibar" in archive_excerpts(model.last_request)[0]
        assert thread.root in (await home.ask("/recall zanzibar")).html
        assert "seeded" in (await elsewhere.cli("sessions")).stdout
        await home.ask("/undo")
        await home.ask("Where were we?")
        assert "Zanzibar" in model.last_request.text
    finally:
        await worker.kill()

    await bot.stop()
    refused = await elsewhere.cli("fold", "--dry-run")
    assert refused.returncode == 1 and "on the gateway's machine" in refused.stderr
    assert not list(elsewhere.folder.rglob("login.json"))

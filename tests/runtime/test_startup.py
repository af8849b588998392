"""Parallel startup, the claim and its lease."""

import asyncio

import pytest

from cornbot.core.errors import StorageError
from cornbot.core.run_types import RunRequest, RunStatus
from cornbot.core.session_types import Entry
from cornbot.db import runs, sessions, transcript
from cornbot.feature import Feature
from cornbot.runtime import periodic_cleanup
from cornbot.runtime.run_writer import RunWriter
from tests.runtime.harness import KEY, said
from tests.support.waiting import eventually

CONFLICT = "workflow.skipped.active_stream_conflict"


def holding(gate):
    async def executor(turn):
        yield said("Begun")
        await gate.wait()
        yield said("Ended")

    return executor


@pytest.fixture
def held_claim(monkeypatch):
    release, claim = asyncio.Event(), RunWriter.claim

    async def held(journal):
        await release.wait()
        await claim(journal)

    monkeypatch.setattr(RunWriter, "claim", held)
    return release


def failing_claims(monkeypatch):
    """Claims fail for as long as the returned list holds anything."""
    failing, claim = [True], runs.claim

    def flaky(*arguments):
        if failing:
            raise StorageError("The database is away.")
        return claim(*arguments)

    monkeypatch.setattr(runs, "claim", flaky)
    return failing


async def test_all_four_tasks_begin_before_the_claim_resolves(harness, held_claim):
    begun, proceed, ready = set(), asyncio.Event(), harness.ready

    class Slow(Feature):
        async def prepare_history(self, session):
            begun.add("history")
            await proceed.wait()

        async def resolve_workspace(self, session):
            begun.add("workspace")
            await proceed.wait()

    async def slow_model(label):
        begun.add("model")
        await proceed.wait()
        return await ready(label)

    harness.env.features.add(Slow())
    harness.ready = slow_model
    await harness.db.write(lambda tx: sessions.ensure(tx, "!room", "!room"))
    handle = harness.start(key="!room", input_id="question")
    await eventually(lambda: begun == {"history", "workspace", "model"})
    saved = await eventually(
        lambda: harness.db.read(lambda tx: transcript.find(tx, "!room", "question"))
    )
    assert saved.position is None
    assert await harness.db.read(lambda tx: runs.find(tx, handle.run_id)) is None
    held_claim.set()
    proceed.set()
    run = await handle.ended()
    start = (await harness.log(run.id))[0]
    assert (start.index, start.payload) == (0, {"messageId": run.message_id, "runId": run.id})
    stored = await harness.db.read(lambda tx: transcript.find(tx, "!room", run.message_id))
    assert (stored.role, stored.text) == ("assistant", "Hello")
    assert harness.announced("workflow.runtime.resolved")[0]["provider"] == "plugin"
    assert run.timings["claimed"] <= run.timings["first_chunk"]


async def test_history_is_read_again_if_it_moved_before_the_claim(harness, held_claim):
    handle = harness.start("Second", input_id="second")
    await eventually(lambda: harness.db.read(lambda tx: transcript.find(tx, KEY, "second")))
    await harness.db.write(lambda tx: transcript.append(tx, KEY, [Entry("first", "user", "First")]))
    held_claim.set()
    await handle.ended()
    assert [message.text for message in harness.turns[0].history] == ["First", "Second"]


async def test_a_loser_leaves_nothing_even_when_a_startup_task_fails(harness):
    class Flaky(Feature):
        fail = False

        async def resolve_workspace(self, session):
            if self.fail:
                raise RuntimeError("broken")

    harness.env.features.add(flaky := Flaky())
    for number in range(50):
        harness.executor, flaky.fail = holding(gate := asyncio.Event()), False
        winner = harness.start(f"Winner {number}")
        await eventually(lambda number=number: len(harness.turns) > number)
        flaky.fail = number % 2 == 0
        loser = harness.start("Loser", input_id="again", request_id="req")
        assert (await loser.claimed(), loser.conflicted) == (False, True)
        assert await harness.log(loser.run_id) == []
        gate.set()
        assert (await winner.ended()).status is RunStatus.COMPLETED
    assert len(harness.turns) == len(harness.announced(CONFLICT)) == 50
    assert harness.announced(CONFLICT)[-1] == {
        "session": KEY,
        "run_id": loser.run_id,
        "assistant_id": loser.message_id,
        "request_id": "req",
    }
    assert ("user", "Loser") not in await harness.dialogue()
    flaky.fail = False
    await harness.start("Loser", input_id="again").ended()
    assert (await harness.dialogue()).count(("user", "Loser")) == 1


async def test_a_claim_error_still_gives_start_and_an_answer(harness, monkeypatch):
    failing = failing_claims(monkeypatch)
    handle = harness.start()
    await eventually(lambda: harness.turns)
    assert await harness.dialogue() == []
    failing.clear()
    run = await handle.ended()
    assert [chunk.event_type for chunk in await harness.log(run.id)] == ["start", "message", "done"]
    assert await harness.dialogue() == [("user", "Hi"), ("assistant", "Hello")]


async def test_held_output_is_dropped_if_the_retried_claim_conflicts(harness, monkeypatch):
    harness.executor = holding(gate := asyncio.Event())
    winner = harness.start("Winner")
    await winner.claimed()
    failing = failing_claims(monkeypatch)
    late = harness.start("Late")
    await eventually(lambda: len(harness.turns) == 2)
    failing.clear()
    assert await late.ended() is None
    gate.set()
    await winner.ended()
    assert await harness.log(late.run_id) == []
    assert await harness.dialogue() == [("user", "Winner"), ("assistant", "Begun\n\nEnded")]


async def test_a_run_whose_lease_lapsed_writes_no_more(harness):
    harness.executor = holding(gate := asyncio.Event())
    old = harness.start("Old")
    await eventually(harness.records)

    def take_over(tx):
        tx.execute("UPDATE sessions SET lease_until = 0")
        return runs.claim(tx, RunRequest(KEY), "msg_new", 30)

    assert await harness.db.write(take_over)
    before = await harness.log(old.run_id)
    gate.set()
    assert await old.ended() is None
    assert await harness.log(old.run_id) == before
    assert before[-1].payload["status"] == "failed"
    assert await harness.dialogue() == [("user", "Old"), ("assistant", "Begun")]


async def test_a_cut_run_is_settled_and_its_answer_resumed_under_the_same_id(harness):
    harness.executor = holding(asyncio.Event())
    cut = harness.start(input_id="question")
    await eventually(harness.records)
    await harness.runtime.close()
    await periodic_cleanup.fail_abandoned_runs(harness.env, every=True)
    assert (await harness.log(cut.run_id))[-1].payload["status"] == "failed"

    async def finish(turn):
        yield said("Ended")

    harness.executor = finish
    inputs = (Entry("question", "user", "Hi"), Entry(cut.message_id, "assistant", "Begun"))
    run = await harness.runtime.run_turn(RunRequest(KEY, inputs, assistant_id="ignored"))
    assert run.message_id == cut.message_id
    assert [turn.is_resume for turn in harness.turns] == [False, True]
    assert harness.turns[1].history[-1].records[0].payload == {"text": "Begun"}
    assert await harness.dialogue() == [("user", "Hi"), ("assistant", "Begun\n\nEnded")]


async def test_old_logs_are_pruned_and_the_transcript_stays(harness):
    old, new = await harness.start().ended(), await harness.start().ended()
    await harness.db.write(
        lambda tx: tx.execute("UPDATE runs SET ended_at = 1 WHERE id = ?", old.id)
    )
    await periodic_cleanup.prune(harness.env)
    assert await harness.log(old.id) == []
    assert len(await harness.log(new.id)) == 3
    assert len(await harness.dialogue()) == 4

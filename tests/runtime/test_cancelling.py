"""Cancel, commit, end and crash, in every order."""

import asyncio
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from cornbot.core.run_types import RunStatus
from cornbot.db import runs
from cornbot.runtime import periodic_cleanup
from tests.runtime.harness import open_harness, said
from tests.support.waiting import eventually


async def test_a_cancel_waits_for_the_commit_and_then_closes_the_executor(harness):
    commit, closed = asyncio.Event(), []

    async def executor(turn):
        try:
            yield said("Early", session_committed=False)
            await commit.wait()
            yield said("Committed")
            await asyncio.Event().wait()
        finally:
            closed.append(True)

    harness.executor = executor
    handle = harness.start()
    await eventually(lambda: harness.turns)
    assert await harness.cancel(handle.run_id) is RunStatus.CANCELLING
    await eventually(lambda: handle._writer.cancelling.is_set())
    assert (closed, await harness.records()) == ([], [])
    commit.set()
    assert (await handle.ended()).status is RunStatus.CANCELLED
    assert closed
    assert [record.payload["text"] for record in await harness.records()] == ["Early", "Committed"]
    assert await harness.cancel(handle.run_id) is RunStatus.CANCELLED


async def test_the_watchdog_fails_a_run_that_never_commits(tmp_path):
    async def executor(turn):
        yield said("Early", session_committed=False)
        await asyncio.Event().wait()

    async with open_harness(tmp_path, limits={"commit_wait_s": 0.05}) as harness:
        harness.executor = executor
        handle = harness.start()
        await eventually(lambda: harness.turns)
        await harness.cancel(handle.run_id)
        run = await handle.ended()
        assert (run.status, "limits.commit_wait_s" in run.error) == (RunStatus.FAILED, True)
        assert await harness.records() == []


acts = st.sampled_from(["say", "say", "commit", "cancel", "end", "crash", "raise"])


async def race(folder, plan):
    steps, produced = asyncio.Queue(), []

    async def executor(turn):
        while (step := await steps.get()) != "end":
            if step == "raise":
                raise RuntimeError
            produced.append(step)
            yield said(str(len(produced)), session_committed=step == "commit")

    async with open_harness(folder, limits={"commit_wait_s": 0.05}) as harness:
        harness.executor = executor
        handle, cancels = harness.start(), []
        await handle.claimed()
        for act, trips in [*plan, ("end", 0)]:
            if act == "cancel":
                cancels.append(asyncio.create_task(harness.cancel(handle.run_id)))
            elif act == "crash":
                await harness.runtime.close()
            else:
                steps.put_nowait(act)
            for _ in range(trips):
                await harness.db.read(lambda tx: None)
        returned = await handle.ended()
        accepted = RunStatus.CANCELLING in await asyncio.gather(*cancels)
        await periodic_cleanup.fail_abandoned_runs(harness.env, every=True)

        run = await harness.db.read(lambda tx: runs.find(tx, handle.run_id))
        log = await harness.log(run.id)
        assert run.status.ended and returned in (None, run)
        assert [chunk.index for chunk in log] == list(range(len(log)))
        assert [c.payload["status"] for c in log if c.event_type == "done"] == [run.status]
        assert log[-1].event_type == "done"
        assert run.status is not (RunStatus.COMPLETED if accepted else RunStatus.CANCELLED)
        assert await harness.cancel(run.id) is run.status
        stored = [int(record.payload["text"]) for record in await harness.records()]
        assert stored == list(range(1, len(stored) + 1))
        if "commit" not in produced:
            assert stored == []
        elif returned:
            assert len(stored) == len(produced)


@given(st.lists(st.tuples(acts, st.integers(0, 3)), max_size=8))
def test_a_race_leaves_one_end_state_and_each_durable_message_at_most_once(plan):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(race(Path(folder), plan))


@given(st.lists(st.sampled_from(RunStatus)))
def test_an_end_state_is_final(wishes):
    status = RunStatus.QUEUED
    for wanted in wishes:
        before, status = status, status.after(wanted)
        assert status is before or not before.ended
        assert status is not RunStatus.CANCELLED or before in (RunStatus.CANCELLING, status)

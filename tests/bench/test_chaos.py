"""A short chaos run, and proof that its checker can fail."""

import asyncio
import os
import signal
import sys
from random import Random
from types import SimpleNamespace

import pytest

from bench.chaos import checker, faults, planted
from bench.chaos.evidence import Evidence, Kind
from bench.chaos.run import run
from cornbot.demo.child_process import Process
from tests.support.bot import Bot


@pytest.mark.timeout(900)
async def test_a_run_under_every_kind_of_fault_is_clean_and_each_planted_problem_is_found(tmp_path):
    recorded = await run(tmp_path, 1, 1, len(faults.WEIGHTS), ["dendrite"], threads=1)
    recorded.save(tmp_path / "evidence")
    evidence = Evidence.load(tmp_path / "evidence")

    assert checker.check(evidence) == []
    assert evidence.faults.keys() == faults.WEIGHTS.keys()
    assert {action.kind for action in evidence.actions} == set(Kind)

    assert {kind for kind, _ in planted.PLANTS} == checker.KINDS.keys()
    for kind, plant in planted.PLANTS:
        plant(spoiled := Evidence.load(tmp_path / "evidence"))
        assert kind in {problem.kind for problem in checker.check(spoiled)}, plant.__name__


class Idler(Bot):
    """Writes nothing once it is ready, and exits with status 1 on SIGUSR1."""

    def launch(self, log):
        code = (
            "import signal, sys; signal.signal(signal.SIGUSR1, lambda *_: sys.exit(1));"
            "print('cornbot is ready', flush=True); signal.pause()"
        )
        return Process("idler", [sys.executable, "-c", code], log)


@pytest.fixture
async def idler(tmp_path, cleanup):
    bot = Idler(tmp_path, SimpleNamespace(user_id="@idler:localhost", password="unused"), {})
    cleanup.push_async_callback(bot.kill)
    return await bot.start()


async def test_a_crash_just_before_a_kill_counts(idler):
    async with asyncio.TaskGroup() as tasks:
        trouble = faults.Faults(idler, None, [None], None, None, tasks)
        await trouble.begin(faults.KILL, Random(0))
        await asyncio.sleep(0)
        idler.process.signal(signal.SIGUSR1)
        # Blocking, so that the kill cannot come first.
        os.waitid(os.P_PID, idler.process.pid, os.WEXITED | os.WNOWAIT)

    assert len(trouble.crashes) == 1


async def test_a_full_disk_that_the_bot_outlived_excuses_no_later_crash(idler, monkeypatch):
    monkeypatch.setattr(faults, "EXIT_S", 0.1)
    async with asyncio.TaskGroup() as tasks:
        trouble = faults.Faults(idler, None, [None], None, None, tasks)
        await trouble.begin(faults.FULL_DISK, Random(1))
    idler.process.signal(signal.SIGUSR1)
    await idler.exited()
    await trouble.revive()

    assert len(trouble.crashes) == 1

"""A short chaos run, and proof that its checker can fail."""

import asyncio
import os
import signal
import sys
from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest

from bench.chaos import faults
from bench.chaos.checker import KINDS
from bench.chaos.run import Chaos
from bench.testbed import BrokenBot
from cornbot.demo.child_process import Process
from tests.support.bot import Bot


@pytest.mark.timeout(600)
async def test_nothing_is_lost_doubled_or_crossed_under_every_kind_of_fault(testbed):
    outcome = await Chaos(testbed, seed=1).run(messages=120, fault_count=len(faults.WEIGHTS))

    assert outcome.problems == []
    assert outcome.crashes == []
    assert outcome.faults.keys() == faults.WEIGHTS.keys()


async def test_the_checker_finds_each_flaw_of_a_broken_bot_and_nothing_else(testbed):
    outcome = await Chaos(testbed, seed=1, kind=BrokenBot).run(40, fault_count=0)

    found = Counter(problem.kind for problem in outcome.problems)
    assert found == dict.fromkeys(KINDS, 1) | {"stray": 2, "garbled": 3, "misquoted": 3}
    assert len(outcome.crashes) == 1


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
        trouble = faults.Faults(idler, None, {}, tasks)
        await trouble.begin(faults.KILL, Random(0))
        await asyncio.sleep(0)
        idler.process.signal(signal.SIGUSR1)
        # Blocking, so that the kill cannot come first.
        os.waitid(os.P_PID, idler.process.pid, os.WEXITED | os.WNOWAIT)

    assert len(trouble.crashes) == 1


async def test_a_full_disk_that_the_bot_outlived_excuses_no_later_crash(idler, monkeypatch):
    monkeypatch.setattr(faults, "EXIT_S", 0.1)
    async with asyncio.TaskGroup() as tasks:
        trouble = faults.Faults(idler, None, {}, tasks)
        await trouble.begin(faults.FULL_DISK, Random(1))
    idler.process.signal(signal.SIGUSR1)
    await idler.exited()
    await trouble.revive()

    assert len(trouble.crashes) == 1

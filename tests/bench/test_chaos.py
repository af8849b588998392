"""A short chaos run, and proof that its checker can fail."""

import pytest

from bench.chaos import faults
from bench.chaos.checker import KINDS
from bench.chaos.run import Chaos
from bench.stage import BrokenBot


@pytest.mark.timeout(600)
async def test_nothing_is_lost_doubled_or_crossed_under_every_kind_of_fault(stage):
    outcome = await Chaos(stage, seed=1).run(messages=120, fault_count=len(faults.WEIGHTS))

    assert outcome.problems == []
    assert outcome.crashes == []
    assert outcome.faults.keys() == faults.WEIGHTS.keys()


async def test_the_checker_finds_each_flaw_of_a_broken_bot_and_nothing_else(stage):
    outcome = await Chaos(stage, seed=1, kind=BrokenBot).run(40, fault_count=0)

    assert sorted(problem.kind for problem in outcome.problems) == sorted(KINDS)

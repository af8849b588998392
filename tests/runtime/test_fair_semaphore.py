"""The fair queue in front of a model."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st

from cornbot.core.executor_types import Tool, ToolCall, ToolResult
from cornbot.db import sessions
from cornbot.runtime.fair_semaphore import FairSemaphore
from tests.runtime.harness import open_harness, said
from tests.support.features import OfferedTools
from tests.support.waiting import eventually


async def test_one_persons_many_turns_do_not_starve_anothers_one():
    slots = FairSemaphore()
    slots.limit = 1
    many, one = [slots.request("alice") for _ in range(20)], slots.request("bob")
    slots.release(many[0])
    slots.release(many[1])
    assert one.done()
    assert not many[2].done()


@given(st.integers(1, 3), st.lists(st.sampled_from("abc") | st.integers(0, 9)))
def test_slots_are_neither_overbooked_nor_left_idle(limit, acts):
    async def play():
        slots, held = FairSemaphore(), []
        slots.limit = limit
        for act in acts:
            if isinstance(act, str):
                held.append(slots.request(act))
            elif held:
                slots.release(held.pop(act % len(held)))
            assert sum(ticket.done() for ticket in held) == min(limit, len(held))

    asyncio.run(play())


async def test_a_turn_that_waits_for_a_tool_frees_its_slot_and_its_output_is_bounded(tmp_path):
    approved, called = asyncio.Event(), asyncio.Event()

    async def slow(call):
        called.set()
        await approved.wait()
        return ToolResult("é" * 100)

    async def executor(turn):
        waits = turn.history[-1].text == "wait"
        yield said((await turn.tools[0].run(ToolCall("1", "slow", {}))).text if waits else "Hello")

    models = {"default": {"provider": "plugin", "name": "agent", "max_concurrent": 1}}
    async with open_harness(tmp_path, models=models, limits={"tool_output_bytes": 9}) as harness:
        harness.executor = executor
        harness.env.features.add(OfferedTools(lambda: [Tool("slow", "", {}, slow)]))
        await harness.db.write(lambda tx: sessions.ensure(tx, "other"))
        waiting = harness.start("wait")
        await eventually(called.is_set)
        assert (await harness.start(key="other").ended()).output == "Hello"
        approved.set()
        assert (await waiting.ended()).output.startswith("éééé\n[cut: the first 9 of 200 bytes")

"""A turn's slot in the queue in front of a model."""

import asyncio

from cornbot.core.executor_types import Tool, ToolCall, ToolResult
from cornbot.db import sessions
from tests.runtime.harness import open_harness, said
from tests.support.features import OfferedTools
from tests.support.waiting import eventually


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

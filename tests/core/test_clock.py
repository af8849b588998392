"""Timed waits, and how they meet cancellation."""

import asyncio

import pytest

from cornbot.core.clock import Clock


async def test_a_cancelled_task_can_sleep_while_it_cleans_up():
    steps = []

    async def work():
        try:
            await Clock().sleep(60)
            steps.append("ignored the cancellation")
        finally:
            await Clock().sleep(0)
            steps.append("cleaned up")

    task = asyncio.create_task(work())
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert steps == ["cleaned up"]


async def test_a_cancellation_at_the_moment_of_the_timeout_is_not_lost():
    task = asyncio.create_task(Clock().sleep(0))
    await asyncio.sleep(0)
    asyncio.get_running_loop().call_soon(task.cancel)
    with pytest.raises(asyncio.CancelledError):
        await task

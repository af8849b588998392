"""A run's start-up, in this process, with its parts slowed down on purpose."""

import asyncio
import time
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from unittest.mock import patch

from bench import measurements
from bench.figures import compare, times
from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.ids import new_id
from cornbot.core.operator_event_bus import EventBus
from cornbot.core.run_types import RunRequest
from cornbot.core.session_types import Entry
from cornbot.db import sessions
from cornbot.db.sqlite import SqliteDatabase
from cornbot.providers.registry import ExecutorRegistry
from cornbot.runtime.run_dependencies import Environment
from cornbot.runtime.run_writer import RunWriter
from cornbot.runtime.runtime import Runtime
from cornbot.runtime.shared_model_state import Models
from cornbot.runtime.turn_preparation import Startup
from tests.support.model import Gate

TASKS = ["_build_history", "_save_input", "resolve_model", "_resolve_workspace"]


async def startup(testbed, size):
    async with _runtime(testbed) as (runtime, new_request):

        async def until_all_five_are_done():
            run = await runtime.run_turn(await new_request())
            spans = [span for span in run.timings.values() if isinstance(span, list)]
            assert len(spans) == 5, run.timings
            return max(end for _, end in spans)

        await until_all_five_are_done()
        with _delayed(0.1, (RunWriter, "claim"), *((Startup, task) for task in TASKS)):
            ours, delays = await measurements.interleaved(
                times(20, size), until_all_five_are_done, partial(_timed, asyncio.sleep, 0.1)
            )
    yield compare("Start-up, five parts delayed 100 ms", ours, "one delay", delays, goal=1.05)


async def loser(testbed, size):
    async with _runtime(testbed) as (runtime, new_request):
        testbed.model.script(gate := Gate())
        first = await new_request()
        runtime.start(first)
        await gate.reached()

        async def lose():
            assert await runtime.run_turn(await new_request(first.session)) is None

        with _delayed(2, (Startup, "_build_history")):
            pairs = [
                await asyncio.gather(_timed(lose), _timed(asyncio.sleep, 2))
                for _ in range(times(3, size))
            ]
    ours, delays = zip(*pairs, strict=True)
    yield compare("A loser's exit, one task delayed 2 s", ours, "that delay", delays, goal=1.005)


async def _timed(work, *arguments):
    began = time.monotonic()
    await work(*arguments)
    return (time.monotonic() - began) * 1000


def _delayed(seconds, *methods):
    """Each method sleeps first, and then does its real work."""

    def slow(method):
        async def after_the_delay(self):
            await asyncio.sleep(seconds)
            return await method(self)

        return after_the_delay

    stack = ExitStack()
    for owner, name in methods:
        stack.enter_context(patch.object(owner, name, slow(getattr(owner, name))))
    return stack


@asynccontextmanager
async def _runtime(testbed):
    state, clock = testbed.folder / "state", Clock()
    settings = Settings(
        matrix={"user_id": "@bot:localhost"},
        access={"operators": []},
        models={"default": testbed.model.table("ollama")},
        storage={"dir": state, "vault": state / "vault"},
    )
    live, db = LiveSettings(settings), await SqliteDatabase.open(state, clock)
    registry = ExecutorRegistry(live, clock)
    runtime = Runtime(Environment(live, db, clock, EventBus(), Models(live, registry)))

    async def new_request(key=None):
        if not key:
            await db.write(partial(sessions.ensure, key=(key := new_id("thread"))))
        return RunRequest(key, (Entry(new_id("msg"), "user", "Are you there?"),))

    try:
        yield runtime, new_request
    finally:
        await runtime.close()
        await registry.close()
        await db.close()

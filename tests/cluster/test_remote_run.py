"""Passing a run to a worker, with the gateway and a worker in one process."""

import asyncio
from functools import partial

import pytest

from cornbot.app import open_app
from cornbot.cluster import remote_run, remote_run_queries
from cornbot.cluster.job_consumer import JobConsumer
from cornbot.cluster.remote_run import RemoteRun
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.executor_types import Image, Tool, ToolResult
from cornbot.core.health import Health
from cornbot.core.run_types import RunRequest, RunStatus
from cornbot.core.session_types import Entry
from cornbot.daemon.cluster_startup import open_shared_database
from cornbot.daemon.worker import Worker
from cornbot.db import runs, sessions
from cornbot.db.postgres import listen_notify
from cornbot.feature import Feature, Place, PromptPart
from cornbot.runtime.run_dependencies import RunOptions
from tests.support.model import Call, Gate
from tests.support.waiting import eventually


@pytest.fixture
def configured(database_url, model, tmp_path):
    storage = {"dir": tmp_path, "vault": tmp_path, "database_url": database_url}
    return lambda lease_s: Settings(
        matrix={"user_id": "@cornbot:localhost"},
        access={"operators": ["@alice:localhost"]},
        models={"default": model.table(vision=True)},
        storage={**storage, "lease_s": lease_s},
    )


@pytest.fixture
def process(configured, cleanup):
    async def process(lease_s=600):
        settings = configured(lease_s)
        clock, enter = Clock(), cleanup.enter_async_context
        db = await enter(open_shared_database(settings, clock, Health(clock)))
        await db.write(lambda tx: sessions.ensure(tx, "thread"))
        return await enter(open_app(settings, db, clock, Health(clock)))

    return process


@pytest.fixture
def work(cleanup):
    def work(parts):
        task = asyncio.create_task(
            JobConsumer(parts.env, parts.db, parts.runtime).run(None, 10, 0.01)
        )
        cleanup.push_async_callback(asyncio.wait, [task])
        cleanup.callback(task.cancel)
        return task

    return work


def endings(gateway, cleanup):
    """The states that the gateway itself announces."""
    heard = []
    cleanup.enter_context(gateway.event_bus.listen(lambda _, run: heard.append(run["status"])))
    return heard


def ask(gateway, *entries):
    request = RunRequest("thread", entries or (Entry("q", "user", "Hello"),))
    return RemoteRun(gateway.env, gateway.db, request, RunOptions()), request.run_id


async def test_a_stopping_worker_gives_its_turn_back_without_waiting_for_the_lease(
    process, work, model, cleanup
):
    gateway, leaving = await process(), work(await process())
    announced = endings(gateway, cleanup)
    model.script(gate := Gate())
    first, _ = ask(gateway)
    await gate.reached()
    leaving.cancel()
    assert await first.ended() is None

    work(await process())
    assert (await ask(gateway)[0].ended()).output == "You said: Hello"
    assert announced == ["failed"]


async def test_a_turn_waits_past_its_lease_for_a_worker_but_not_for_ever(
    process, monkeypatch, cleanup
):
    monkeypatch.setattr(remote_run, "_LONGEST_WAIT_S", 4)
    gateway = await process(lease_s=3)
    announced = endings(gateway, cleanup)
    waiting, _ = ask(gateway)
    while not waiting.task.done():
        assert await gateway.db.write(runs.interrupt_expired) == 0
        await asyncio.wait([waiting.task], timeout=0.2)
    run = await waiting.ended()
    assert run.status is RunStatus.FAILED and "`cornbot worker`" in run.error
    assert announced == ["failed"]


async def test_a_worker_that_comes_late_cannot_begin_a_run_that_is_over(process, model):
    gateway, late = await process(), await process()
    waiting, run_id = ask(gateway)
    find = partial(remote_run_queries.find, run_id=run_id)
    request = (await eventually(lambda: late.db.read(find))).request
    await gateway.db.write(lambda tx: runs.interrupt(tx, run_id))
    assert await waiting.ended() is None
    assert await late.runtime.run_turn(request) is None
    assert not model.requests


async def test_a_worker_takes_every_waiting_job_and_leaves_none_behind(process, work, monkeypatch):
    monkeypatch.setattr(listen_notify, "POLL_S", 600)
    gateway, keys = await process(), [f"thread{number}" for number in range(12)]
    await gateway.db.write(lambda tx: [sessions.ensure(tx, key) for key in keys])
    requests = [RunRequest(key, (Entry("q", "user", key),)) for key in keys]
    waiting = [RemoteRun(gateway.env, gateway.db, each, RunOptions()) for each in requests]
    assert all([await run.claimed() for run in waiting])

    work(await process())
    assert [(await run.ended()).output for run in waiting] == [f"You said: {key}" for key in keys]
    assert await gateway.db.read(lambda tx: tx.all("SELECT id FROM procrastinate_jobs")) == []


async def test_a_request_reaches_the_worker_whole(process):
    gateway = await process()
    picture = Image("image/png", bytes(range(256)))
    entry = Entry(
        "$q", "user", "a\x00\ud83d", "@kim:x", "Kim", "$q", "said", "$p", images=(picture,)
    )
    request = RunRequest("thread", (entry,), "answer", "@kim:x")
    await gateway.db.write(lambda tx: remote_run_queries.add(tx, request, {"tools": []}))
    found = await gateway.db.read(lambda tx: remote_run_queries.find(tx, request.run_id))
    assert found == remote_run_queries.WaitingRun(request, {"tools": []})


async def test_a_name_is_one_workers_even_before_it_has_a_workspace(configured, cleanup):
    first, second = (Worker(configured(30), Clock(), "one", 1) for _ in range(2))
    for worker in (first, second):
        cleanup.push_async_callback(asyncio.wait, [asyncio.create_task(worker.run())])
        cleanup.callback(worker.stop)
        await worker.ready.wait()
    assert first.health.describe() == "Taking turns"
    assert second.health.describe().startswith("Standing by")


async def test_the_gateways_prompt_parts_and_tools_reach_the_workers_model(process, work, model):
    picture = Image("image/png", bytes(range(256)))

    class Vault(Feature):
        needs_gateway = True

        async def prompt(self, turn):
            return [
                PromptPart("You have a vault."),
                PromptPart("Kim likes tea.", Place.QUESTION),
                PromptPart("Too large for its share.", Place.QUESTION, context_share=1e-6),
            ]

        async def tools(self, turn):
            async def look(call):
                return ToolResult("A scan", images=(picture,))

            return [Tool("look", "Look", {"type": "object", "properties": {}}, look)]

    gateway = await process()
    gateway.features.add(Vault())
    work(await process())
    model.script(Call("look"), "Seen.")
    assert (await ask(gateway)[0].ended()).output == "Seen."
    first, second = model.requests
    assert "You have a vault." in first.system and "Too large" not in first.text
    assert first.context.endswith("Kim likes tea.") and first.question == "Hello"
    assert "A scan" in second.text and [image.data for image in second.images] == [picture.data]

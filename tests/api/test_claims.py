"""Parallel startup and the claim, as HTTP clients see them."""

import asyncio
import gc
import logging

from cornbot.core.errors import StorageError
from cornbot.core.log_context import log_fields
from cornbot.db import runs, transcript
from cornbot.feature import Feature
from cornbot.feature_set import FeatureSet
from tests.support.model import Gate
from tests.support.waiting import eventually

CONFLICT = "workflow.skipped.active_stream_conflict"


class FailingWorkspaces(Feature):
    """A startup task that lasts until the loser is known, and then fails for one of the two."""

    def __init__(self, fails_for):
        self.fails_for = fails_for
        self.loser = asyncio.Future()

    async def resolve_workspace(self, session):
        role = "loser" if await self.loser == log_fields()["run"] else "winner"
        if role == self.fails_for:
            raise OSError("the disk has gone")


async def test_of_two_posts_at_once_one_streams_and_one_is_empty(api, service, model, caplog):
    thread = await api.thread()
    await api.ask(thread, "Warm up")
    conflicts, kept = [], ["Warm up"]
    async with api.following("events") as events:
        tasks = len(asyncio.all_tasks())
        for number in range(50):
            fails_for = {3: "loser", 7: "winner"}.get(number % 10)
            service.env.features = FeatureSet([workspaces := FailingWorkspaces(fails_for)])
            inputs, calls = [f"left {number}", f"right {number}"], len(model.requests)
            both = asyncio.gather(
                *(
                    api.stream(
                        "runs/stream",
                        {"thread_id": thread, "input": text},
                        headers={"X-Request-Id": text.replace(" ", "-")},
                    )
                    for text in inputs
                )
            )
            conflicts.append(await anext(e.data async for e in events if e.name == CONFLICT))
            workspaces.loser.set_result(conflicts[-1]["run_id"])
            streams = await both

            lost = streams.index([])
            full = streams[1 - lost]
            assert [event.id for event in full] == list(range(len(full)))
            assert full[-1].data["status"] == ("failed" if fails_for == "winner" else "completed")
            assert len(model.requests) - calls == (fails_for != "winner")
            assert conflicts[-1]["session"] == thread
            assert conflicts[-1]["request_id"] == inputs[lost].replace(" ", "-")
            assert (await api.call("GET", f"runs/{conflicts[-1]['run_id']}"))[0] == 404
            kept.append(inputs[1 - lost])
        await eventually(lambda: len(asyncio.all_tasks()) <= tasks)

    messages = (await api.get(f"threads/{thread}"))["messages"]
    assert [message["text"] for message in messages if message["role"] == "user"] == kept
    assert not {message["id"] for message in messages} & {c["assistant_id"] for c in conflicts}
    gc.collect()
    assert not [r for r in caplog.records if r.name == "asyncio" and r.levelno >= logging.WARNING]


class HeldClaim:
    """The database, but for the write that makes the claim."""

    def __init__(self, db, before_claim):
        self._db, self._before_claim = db, before_claim

    def __getattr__(self, name):
        return getattr(self._db, name)

    async def write(self, change, **how):
        if runs.claim.__name__ in change.__code__.co_names:
            await self._before_claim()
        return await self._db.write(change, **how)


async def test_startup_does_not_wait_for_the_claim(api, service, model, monkeypatch):
    thread, begun, claim = await api.thread(), set(), Gate()

    def noting(name, function):
        return lambda *arguments: begun.add(name) or function(*arguments)

    class Workspaces(Feature):
        async def resolve_workspace(self, session):
            begun.add("workspace")

    monkeypatch.setattr(transcript, "tail", noting("history", transcript.tail))
    monkeypatch.setattr(transcript, "save", noting("input", transcript.save))
    monkeypatch.setattr(service.registry, "ready", noting("model", service.registry.ready))
    service.env.features = FeatureSet([Workspaces()])
    service.env.db = HeldClaim(service.env.db, claim.hold)

    asking = asyncio.create_task(api.ask(thread, "Hi"))
    await claim.reached()
    await eventually(lambda: begun == {"history", "input", "model", "workspace"})
    assert not model.requests
    claim.open()
    assert (await asking)["output"] == "You said: Hi"


async def test_a_claim_that_errs_still_gives_start_and_an_answer(api, service, model):
    async def fail_until_the_model_is_asked():
        if not model.requests:
            raise StorageError("The database is busy.")

    service.env.db = HeldClaim(service.env.db, fail_until_the_model_is_asked)
    events = await api.stream("runs/stream", {"thread_id": await api.thread(), "input": "Hi"})
    assert (events[0].id, events[0].name) == (0, "start")
    assert events[-2].data["text"] == "You said: Hi"
    assert events[-1].data == {"status": "completed"}

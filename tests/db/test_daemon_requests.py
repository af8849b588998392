"""A command and a daemon, each with its own connection to one SQLite file."""

import asyncio

import pytest

from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError
from cornbot.db import daemon_requests
from cornbot.db.sqlite import SqliteDatabase


async def test_a_command_gets_the_daemons_progress_and_errors(tmp_path, cleanup, monkeypatch):
    for name in ("_SQLITE_POLL_S", "_HEARTBEAT_S", "_COMMAND_POLL_S", "_SUSPICIOUS_SILENCE_S"):
        monkeypatch.setattr(daemon_requests, name, 0.01)
    clock, steps, reported = Clock(), [], asyncio.Event()
    daemon, command = [await SqliteDatabase.open(tmp_path, clock) for _ in range(2)]
    for db in (daemon, command):
        cleanup.push_async_callback(db.close)

    async def handler(arguments, on_progress):
        on_progress(arguments)
        await reported.wait()
        if arguments["do"] == "fail":
            raise CornbotError("The disk is full.")
        if arguments["do"] == "die":
            serving.cancel()
            await asyncio.Event().wait()

    def on_progress(step):
        steps.append(step["do"])
        reported.set()

    async def ask(what):
        reported.clear()
        arguments = {"do": what}
        return await daemon_requests.ask(
            command, clock, "test", arguments, on_progress, has_exited=lambda: serving.done()
        )

    with monkeypatch.context() as patch:
        patch.setattr(daemon_requests, "_TAKEN_WITHIN_S", 0)
        assert not await ask("with no daemon")
    cleanup.callback(asyncio.create_task(daemon_requests.poll(daemon, clock)).cancel)
    serving = asyncio.create_task(daemon_requests.serve(daemon, clock, "test", handler))
    with pytest.raises(CornbotError, match="The disk is full"):
        await ask("fail")
    assert await ask("work")
    with pytest.raises(daemon_requests.DaemonStopped):
        await ask("die")
    assert steps == ["fail", "work", "die"]
    assert await daemon.read(lambda tx: tx.all("SELECT * FROM daemon_requests")) == []

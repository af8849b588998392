"""The runtime on a real database, with an executor that the test writes."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.executor_types import ReadyModel
from cornbot.core.ids import new_id
from cornbot.core.model_output_envelope import RuntimeMessage
from cornbot.core.operator_event_bus import EventBus
from cornbot.core.run_types import RunRequest
from cornbot.core.session_types import Entry
from cornbot.db import runs, sessions, transcript
from cornbot.db.sqlite import SqliteDatabase
from cornbot.runtime.run_dependencies import Environment
from cornbot.runtime.run_log_follower import open_log
from cornbot.runtime.runtime import Runtime
from cornbot.runtime.shared_model_state import Models

KEY = "thread"


def said(text, **fields):
    fields = {"session_committed": True, "conversational": True, **fields}
    return RuntimeMessage("message", {"text": text}, "durable", text=text, **fields)


async def hello(turn):
    yield said("Hello")


class Harness:
    def __init__(self, db, **tables):
        settings = Settings.model_validate(
            {
                "matrix": {"user_id": "@bot:localhost"},
                "access": {"operators": ["@alice:localhost"]},
                "models": {"default": {"provider": "plugin", "name": "agent"}},
                "storage": {"dir": Path("/unused"), "vault": Path("/unused")},
                **tables,
            }
        )
        self.db, self.executor, self.turns, self.events = db, hello, [], []
        live = LiveSettings(settings)
        self.env = Environment(live, db, Clock(), EventBus(), Models(live, self))
        self.runtime = Runtime(self.env)

    async def ready(self, label):
        def executor(turn):
            self.turns.append(turn)
            return self.executor(turn)

        executor.session_committed = getattr(self.executor, "session_committed", None)
        model = self.env.settings.current.models[label].as_model(label)
        return ReadyModel(model, executor, 8192, 1024, commits_at_once=False)

    def start(self, text="Hi", key=KEY, **fields):
        entry = Entry(fields.pop("input_id", None) or new_id("msg"), "user", text)
        return self.runtime.start(RunRequest(key, (entry,), **fields))

    async def run(self, executor):
        self.executor = executor
        return await self.start().ended()

    async def log(self, run_id, after=-1):
        chunks = []
        with open_log(self.db, self.env.clock, run_id, after) as log:
            while not log.exhausted:
                chunks += await log.next(1)
                if log.status is None:
                    break
        return chunks

    async def cancel(self, run_id):
        return await self.db.write(lambda tx: runs.request_cancel(tx, run_id))

    async def dialogue(self):
        entries = await self.db.read(lambda tx: transcript.all_messages(tx, KEY))
        return [(entry.role, entry.text) for entry in entries]

    async def records(self):
        entries, _ = await self.db.read(lambda tx: transcript.tail(tx, KEY, 10**6, None))
        return [record for entry in entries for record in entry.records]

    def announced(self, name):
        return [fields for each, fields in self.events if each == name]


@asynccontextmanager
async def open_harness(folder, **tables):
    """On leaving, it checks that no task outlived its run and no exception went unseen."""
    loop, unseen, before = asyncio.get_running_loop(), [], asyncio.all_tasks()
    loop.set_exception_handler(lambda _, context: unseen.append(context))
    db = await SqliteDatabase.open(folder, Clock())
    harness = Harness(db, **tables)
    try:
        await db.write(lambda tx: sessions.ensure(tx, KEY))
        with harness.env.event_bus.listen(lambda *event: harness.events.append(event)):
            yield harness
    finally:
        await harness.runtime.close()
        await db.close()
    names = {getattr(task.get_coro(), "__qualname__", "") for task in asyncio.all_tasks() - before}
    assert not {name for name in names if "finalizer" not in name}
    assert not unseen

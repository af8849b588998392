"""A conversation on the real runtime, database and SDKs, with one model for each profile."""

from contextlib import asynccontextmanager
from pathlib import Path

from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.executor_types import Tool, ToolResult
from cornbot.core.ids import new_id
from cornbot.core.operator_event_bus import EventBus
from cornbot.core.run_types import RunRequest
from cornbot.core.session_types import Entry
from cornbot.db import runs, sessions
from cornbot.db.sqlite import SqliteDatabase
from cornbot.providers.registry import ExecutorRegistry
from cornbot.runtime.run_dependencies import Environment
from cornbot.runtime.runtime import Runtime
from cornbot.runtime.shared_model_state import Models
from tests.support.features import OfferedTools


def tool(name, parameters=None, seen=None):
    async def run(call):
        if seen is not None:
            seen.append(call.arguments)
        return ToolResult(f"{name} ran")

    return Tool(name, "A tool", parameters or {"type": "object", "properties": {}}, run)


class Conversation:
    def __init__(self, db, models, limits, clock):
        settings = Settings(
            matrix={"user_id": "@bot:localhost"},
            access={"operators": []},
            storage={"dir": Path("state"), "vault": Path("vault")},
            models={"default": next(iter(models.values())), **models},
            limits=limits,
        )
        live = LiveSettings(settings)
        self.db, self.registry, self.tools, self.key = db, ExecutorRegistry(live, clock), [], None
        self.env = Environment(live, db, clock, EventBus(), Models(live, self.registry))
        self.env.features.add(OfferedTools(lambda: self.tools))
        self.runtime = Runtime(self.env)

    async def new_thread(self, label=None):
        self.key = new_id("thread")
        await self.db.write(lambda tx: sessions.ensure(tx, self.key))
        await self.use(label)

    async def use(self, label):
        await self.db.write(lambda tx: sessions.set_model(tx, self.key, label))

    def send(self, text, images=()):
        """Start a turn, and return its handle."""
        self._inputs, self._answer = (
            (Entry(new_id("msg"), "user", text, images=images),),
            new_id("a"),
        )
        return self.resume()

    def resume(self):
        """Run the last turn again, as the daemon does after a crash."""
        return self.runtime.start(RunRequest(self.key, self._inputs, self._answer))

    async def ask(self, text, images=()):
        return await self.send(text, images).ended()

    async def stop(self, turn):
        await self.db.write(lambda tx: runs.request_cancel(tx, turn.run_id))
        return await turn.ended()

    async def crash(self):
        await self.runtime.close()
        await self.db.write(lambda tx: runs.interrupt_expired(tx, every=True))


@asynccontextmanager
async def open_conversation(folder, models, clock=None, **limits):
    db = await SqliteDatabase.open(folder, Clock())
    chat = Conversation(db, models, limits, clock or Clock())
    try:
        await chat.new_thread()
        yield chat
    finally:
        await chat.runtime.close()
        await chat.registry.close()
        await db.close()

"""A hosted workspace and its gate, with no chat in front of them."""

import asyncio
import json
import sys
from pathlib import Path

from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.executor_types import ToolCall
from cornbot.core.ids import new_id
from cornbot.core.operator_event_bus import EventBus
from cornbot.db import sessions
from cornbot.feature import TurnContext
from cornbot.features.approvals import tool_approval, tool_call_queries
from cornbot.features.workspaces import session_snapshot, workspace_state_queries
from cornbot.features.workspaces.readiness_gate import WorkspaceGate
from cornbot.features.workspaces.workspace_supervisor import WorkspaceSupervisor
from cornbot.media.decoding import DecodingBudget
from tests.support.clock import SkippingClock
from tests.support.waiting import eventually

SUMS = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}
TIME = {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]}


def mcp_json(**servers):
    return json.dumps({"mcpServers": servers})


def until_exists(path):
    """A shell command that ends once the test makes that file, or its parent is killed."""
    return f"while [ ! -e '{path}' ]; do kill -0 $PPID || exit 1; sleep 0.1; done"


class Harness:
    def __init__(self, db, folder):
        self.db, self.folder, self.root = db, folder, folder / "notes"
        self.root.mkdir()
        self.clock, self.event_bus, self.logged = SkippingClock(), EventBus(), []
        self.config_file = folder / "config.toml"
        self.live = LiveSettings(self.settings())
        self._task = None

    def settings(self, state=None, **workspace):
        state = state or self.folder / "state"
        return Settings(
            matrix={"user_id": "@bot:localhost", "password": "the bot's password"},
            access={"operators": ["@op:localhost"]},
            models={"default": {"provider": "ollama", "name": "none"}},
            storage={"dir": state, "vault": state / "vault"},
            workspaces={"notes": {"path": self.root, "rooms": ["*"], **workspace}},
        ).read_from([self.config_file])

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(text if isinstance(text, bytes) else text.encode())

    async def start(self, **workspace):
        """As a daemon's start, or restart."""
        await self.stop()
        self.live.current = self.settings(**workspace)
        self.host = WorkspaceSupervisor(self.db, self.clock, self.live, DecodingBudget())
        self.workspace_gate = WorkspaceGate(
            self.db, self.clock, self.live, self.event_bus, self.host
        )
        await self.host.reconcile()
        self._task = asyncio.create_task(self.host.run())

    async def stop(self):
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
            assert self._task.cancelled()

    async def turn(self, key="!room", message="msg"):
        await self.db.write(lambda tx: sessions.ensure(tx, key, key))
        session = await self.db.read(lambda tx: sessions.get(tx, key))
        scope = TurnContext(
            self.db,
            new_id("run"),
            message,
            session,
            None,
            (),
            None,
            lambda *c: self.logged.append(c),
        )
        self.gate = await self.workspace_gate.resolve(session)
        return Turn(await self.gate.wait_until_ready(scope))

    async def binding(self, key="!room"):
        return await self.db.read(lambda tx: session_snapshot.binding_status(tx, key, "notes"))

    async def resources(self):
        """The newest report's, by name."""

        def read(tx):
            newest = workspace_state_queries.status(tx, "notes").snapshot
            return (
                {r.name: r for r in session_snapshot.load_snapshot(tx, newest).resources}
                if newest
                else {}
            )

        return await self.db.read(read)

    async def reports(self, check):
        async def holds():
            found = await self.resources()
            return found and check(found) and found

        return await eventually(holds)

    async def question(self):
        return (await eventually(lambda: self.db.read(tool_call_queries.awaiting_approval)))[0]

    async def answer(self, decision):
        call = await self.question()
        assert await self.db.write(lambda tx: tool_approval.decide(tx, call, decision))


class Turn:
    def __init__(self, context):
        self.instructions = "\n\n".join(part.text for part in context.parts)
        self.tools = {tool.name: tool for tool in context.tools}

    def call(self, tool, /, id=None, **arguments):
        return asyncio.create_task(
            self.tools[tool].run(ToolCall(id or new_id("c"), tool, arguments))
        )

    async def text(self, tool, /, **arguments):
        result = await self.call(tool, **arguments)
        assert not result.is_error, result.text
        return result.text

    async def error(self, tool, /, **arguments):
        result = await self.call(tool, **arguments)
        assert result.is_error, result.text
        return result.text

"""Tools that need the gateway, such as recall with its vault, lent to a worker's turn."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Self

from cornbot.cluster import queries
from cornbot.core.clock import Clock
from cornbot.core.errors import where_raised
from cornbot.core.ids import Json, RunId, new_id
from cornbot.core.protocols import Context, ContextSource, TurnContext
from cornbot.core.turn import Tool, ToolCall, ToolResult
from cornbot.db.database import Database

log = logging.getLogger(__name__)
_ANSWER_S = 60


class RemoteToolServer:
    """The gateway's side."""

    def __init__(self, run_id: RunId, contexts: Sequence[Context] = ()) -> None:
        self._run_id = run_id
        self._instructions = "\n\n".join(c.instructions for c in contexts if c.instructions)
        self.tools = {tool.name: tool for context in contexts for tool in context.tools}

    @classmethod
    async def gather(cls, sources: Sequence[ContextSource], scope: TurnContext) -> Self:
        return cls(scope.run_id, [await source(scope) for source in sources])

    def describe(self) -> Json:
        tools = [(t.name, t.description, t.parameters, t.essential) for t in self.tools.values()]
        return {"instructions": self._instructions, "tools": tools}

    async def serve(self, db: Database) -> None:
        """Answer the worker's calls, until cancelled."""
        with db.signals.listen(queries.calls_topic(self._run_id)) as called:
            while await called.wait():
                called.clear()
                for key, call in await db.read(partial(queries.open_calls, run_id=self._run_id)):
                    result = asdict(await self._run(ToolCall(**call)))
                    await db.write(partial(queries.answer_call, key=key, result=result))

    async def _run(self, call: ToolCall) -> ToolResult:
        try:
            return await self.tools[call.name].run(call)
        except Exception as error:
            log.error("The tool %s raised %s", call.name, where_raised(error))
            return ToolResult(f"The tool failed ({type(error).__name__}).", is_error=True)


def borrowed(db: Database, clock: Clock, run_id: RunId, loan: Json) -> Context:
    """The worker's side."""

    async def run(call: ToolCall) -> ToolResult:
        key, deadline = new_id("call"), clock.monotonic() + _ANSWER_S
        with db.signals.listen(key) as answered:
            await db.write(lambda tx: queries.add_call(tx, key, run_id, asdict(call)))
            while clock.monotonic() < deadline:
                await clock.wait(answered, deadline - clock.monotonic())
                answered.clear()
                if result := await db.read(lambda tx: queries.call_result(tx, key)):
                    return ToolResult(**result)
        return ToolResult("The gateway, which runs this tool, did not answer.", is_error=True)

    tools = [
        Tool(name, about, schema, run, needed) for name, about, schema, needed in loan["tools"]
    ]
    return Context(loan["instructions"], tools)

"""Give a worker's turn the prompt parts and tools that only the gateway can provide.

Recall, for example, needs the vault on the gateway's disk. The gateway stores the parts and a
description of each tool with the run. When the model calls such a tool, the worker stores the
call, the gateway runs it and stores the result, and the worker reads that.
"""

import logging
from dataclasses import asdict
from functools import partial

from cornbot.cluster import remote_run_queries
from cornbot.core.clock import Clock
from cornbot.core.errors import where_raised
from cornbot.core.executor_types import Tool, ToolCall, ToolResult
from cornbot.core.ids import Json, RunId, new_id
from cornbot.db.interface import Database
from cornbot.feature import Place, PromptPart, TurnAdditions

log = logging.getLogger(__name__)
_RESULT_TIMEOUT_S = 60


class RemoteToolServer:
    """Runs the gateway's tools for one run."""

    def __init__(self, run_id: RunId, additions: TurnAdditions) -> None:
        self._run_id = run_id
        self._parts = additions.parts
        self.tools = {tool.name: tool for tool in additions.tools}

    def describe(self) -> Json:
        """Return what `additions_from_gateway` needs, in the form in which it is stored."""
        return {
            "parts": [asdict(part) for part in self._parts],
            "tools": [
                (tool.name, tool.description, tool.parameters, tool.essential, tool.priority)
                for tool in self.tools.values()
            ],
        }

    async def serve(self, db: Database) -> None:
        """Answer the worker's calls, until cancelled."""
        read_calls = partial(remote_run_queries.unanswered_calls, run_id=self._run_id)
        with db.signals.listen(remote_run_queries.calls_topic(self._run_id)) as called:
            while await called.wait():
                called.clear()
                for key, call in (await db.read(read_calls)).items():
                    result = await self._run(call)
                    await db.write(
                        partial(remote_run_queries.set_call_result, key=key, result=result)
                    )

    async def _run(self, call: ToolCall) -> ToolResult:
        try:
            return await self.tools[call.name].run(call)
        except Exception as error:
            log.error("The tool %s raised %s", call.name, where_raised(error))
            return ToolResult(f"The tool failed ({type(error).__name__}).", is_error=True)


def additions_from_gateway(
    db: Database, clock: Clock, run_id: RunId, described: Json
) -> TurnAdditions:
    """Rebuild the gateway's prompt parts on a worker, with tools that call the gateway."""

    async def run(call: ToolCall) -> ToolResult:
        key, deadline = new_id("call"), clock.monotonic() + _RESULT_TIMEOUT_S
        with db.signals.listen(key) as answered:
            await db.write(lambda tx: remote_run_queries.add_call(tx, key, run_id, call))
            while clock.monotonic() < deadline:
                await clock.wait(answered, deadline - clock.monotonic())
                answered.clear()
                if result := await db.read(lambda tx: remote_run_queries.call_result(tx, key)):
                    return result
        return ToolResult("The gateway, which runs this tool, did not answer.", is_error=True)

    # A run that version 0.1 left waiting has no parts, and its tools have no priority.
    parts = [
        PromptPart(part["text"], Place(part["place"]), part["context_share"])
        for part in described.get("parts", ())
    ]
    tools = [
        Tool(name, description, parameters, run, *options)
        for name, description, parameters, *options in described["tools"]
    ]
    return TurnAdditions(parts, tools)

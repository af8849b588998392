"""Parse and run the tool calls of one step."""

import asyncio
import json
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from cornbot.core.executor_types import Tool, ToolCall, ToolResult
from cornbot.core.ids import new_id
from cornbot.providers.conversation_format import Call
from cornbot.providers.interface import RawCall
from cornbot.providers.prompt_normalization import CALL_ID, sendable

_MAX_ARGUMENT_DEPTH = 32


def parse(raw_calls: Iterable[RawCall], taken: Iterable[str]) -> Iterator[Call]:
    """Parse each call's arguments, and give it a new id if its own is invalid or repeated.

    `taken` holds the ids of the answer's earlier calls, because some servers use ids again.
    """
    ids = set(taken)
    for raw in raw_calls:
        call_id = raw.id if CALL_ID.fullmatch(raw.id) and raw.id not in ids else new_id("call")
        ids.add(call_id)
        try:
            arguments = json.loads(raw.arguments.strip() or "{}")
            json.dumps(arguments, allow_nan=False)
        except (ValueError, RecursionError):
            arguments = None
        if isinstance(arguments, dict) and _is_within_depth(arguments, _MAX_ARGUMENT_DEPTH):
            yield Call(call_id, sendable(raw.name), arguments)
        else:
            yield Call(call_id, sendable(raw.name), {}, malformed=True)


def _is_within_depth(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_is_within_depth(item, depth - 1) for item in items)


async def run_all(calls: Sequence[Call], tools: Mapping[str, Tool]) -> AsyncGenerator[Call, None]:
    """Run the calls concurrently, and yield each with its result as soon as it finishes."""
    # Not a TaskGroup, which cannot be held open across a yield.
    tasks = [asyncio.create_task(_with_result(call, tools)) for call in calls]
    try:
        pending = set(tasks)
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in sorted(done, key=tasks.index):
                yield task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _with_result(call: Call, tools: Mapping[str, Tool]) -> Call:
    return replace(call, result=call.result or await _run(call, tools))


async def _run(call: Call, tools: Mapping[str, Tool]) -> ToolResult:
    tool = tools.get(call.name)
    if tool is None:
        offered = ", ".join(tools) or "none"
        return ToolResult(f'There is no tool "{call.name}". The tools are: {offered}.', True)
    if call.malformed:
        return ToolResult("The arguments were not a valid JSON object. Nothing was run.", True)
    return await tool.run(ToolCall(call.id, call.name, call.arguments))

"""Keep a model usable when its provider refuses the schema of a tool.

The request is sent again with that tool's minimal schema. If this is refused too, the tool is left
out. Most providers say which tool they refused. For the others, the tools are halved until one is
left, using short requests that are closed as soon as the provider starts to answer.
"""

import json
import logging
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from cornbot.core.errors import ModelError
from cornbot.core.executor_types import Model, Tool
from cornbot.providers import prompt_normalization
from cornbot.providers.conversation_format import Question
from cornbot.providers.interface import Abilities, Delta, Output, Prompt, Provider
from cornbot.providers.tool_schemas import minimal_schema

log = logging.getLogger(__name__)

_SCHEMA_ERROR = re.compile(
    r"schema|function_declarations|\btools(\.\d|\[\d|\.function)|function\.parameters",
    re.IGNORECASE,
)
# Gemini writes `tools[0].function_declarations[6]`, where the second number is the tool's.
_TOOL_INDEX = re.compile(r"function_declarations\[(\d+)|\btools[.\[](\d+)(?!\]\.function_decl)")
_TOOL_NAME = re.compile(r"for function '([^']+)'")


@dataclass(slots=True)
class RefusedSchemas:
    """The tool schemas that one model has refused. A tool is tried again if its schema changes."""

    simplified: set[tuple[str, str]] = field(default_factory=set)
    dropped: set[tuple[str, str]] = field(default_factory=set)


def _key(tool: Tool) -> tuple[str, str]:
    return tool.name, json.dumps(tool.parameters)


def _is_schema_error(error: ModelError) -> bool:
    return bool(_SCHEMA_ERROR.search(error.server_reason))


class ToolFallback:
    """A provider that wraps another for one turn, and retries requests with a refused tool."""

    def __init__(self, provider: Provider, refused: RefusedSchemas) -> None:
        self._provider = provider
        self._refused = refused
        self.last_prompt: Prompt | None = None
        """The most recent prompt, as it was sent."""

    async def describe(self, model: Model) -> Abilities:
        return await self._provider.describe(model)

    async def close(self) -> None:
        """Do nothing, because other turns share the wrapped provider."""

    def dropped(self, tools: Sequence[Tool]) -> list[str]:
        """Return the names of the tools that are left out of requests."""
        dropped = self._refused.dropped
        return [tool.name for tool in tools if dropped and _key(tool) in dropped]

    async def stream(self, prompt: Prompt, output: Output) -> AsyncGenerator[Delta, None]:
        while True:
            sent = self.last_prompt = self._adapt(prompt)
            started = False
            try:
                async with aclosing(self._provider.stream(sent, output)) as deltas:
                    async for delta in deltas:
                        started = True
                        yield delta
                return
            except ModelError as error:
                if started or not sent.tools or not _is_schema_error(error):
                    raise
                refused = _tool_named_in(error, sent.tools) or await self._find_by_halving(sent)
                if refused is None:
                    raise
                self._downgrade(next(t for t in prompt.tools if t.name == refused.name), refused)

    def _adapt(self, prompt: Prompt) -> Prompt:
        model, simplified = prompt.model, self._refused.simplified
        is_gemini = "gemini" in model.name.lower() or "googleapis.com" in (model.base_url or "")
        dropped = self.dropped(prompt.tools)
        tools = tuple(
            replace(tool, parameters=minimal_schema(tool.parameters))
            if is_gemini or (simplified and _key(tool) in simplified)
            else tool
            for tool in prompt.tools
            if tool.name not in dropped
        )
        dialogue = prompt.dialogue
        if dropped and not tools:
            dialogue = prompt_normalization.alternating(
                prompt_normalization.without_calls(dialogue)
            )
        return replace(prompt, tools=tools, dialogue=dialogue)

    def _downgrade(self, tool: Tool, as_sent: Tool) -> None:
        if as_sent.parameters == minimal_schema(tool.parameters):
            log.warning("The model refused the schema of the tool %r, which is left out", tool.name)
            self._refused.dropped.add(_key(tool))
        else:
            self._refused.simplified.add(_key(tool))

    async def _find_by_halving(self, prompt: Prompt) -> Tool | None:
        """Return a tool that is refused on its own, or None if the error has another cause."""
        if await self._is_refused(prompt, ()):
            return None
        suspects = prompt.tools
        while len(suspects) > 1:
            first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
            suspects = first if await self._is_refused(prompt, first) else second
        return suspects[0] if await self._is_refused(prompt, suspects) else None

    async def _is_refused(self, prompt: Prompt, tools: tuple[Tool, ...]) -> bool:
        probe = Prompt(prompt.model, "", (Question("Say OK."),), tools)
        try:
            async with aclosing(self._provider.stream(probe, Output())) as deltas:
                await anext(deltas, None)
        except ModelError as error:
            if _is_schema_error(error):
                return True
            raise
        return False


def _tool_named_in(error: ModelError, tools: Sequence[Tool]) -> Tool | None:
    if match := _TOOL_NAME.search(error.server_reason):
        return next((tool for tool in tools if tool.name == match[1]), None)
    if match := _TOOL_INDEX.search(error.server_reason):
        index = int(match[1] or match[2])
        return tools[index] if index < len(tools) else None
    return None

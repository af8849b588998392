"""The executor of the built-in providers: call the model and run its tools until it answers.

Each model call is a step. Steps and tool results are stored as durable messages, so a turn that is
retried, or restarted after a crash, continues from its last step.
"""

import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace

from cornbot.core import run_event_types
from cornbot.core.clock import Clock
from cornbot.core.errors import ModelError
from cornbot.core.executor_types import Tool, ToolResult, Turn
from cornbot.core.ids import Json
from cornbot.core.model_output_envelope import RuntimeMessage
from cornbot.providers import answer_notices, prompt_size, tool_call_runner, tool_calls_in_text
from cornbot.providers.conversation_format import Step, entries, recorded_steps, step_payload
from cornbot.providers.draft_filter import DraftFilter
from cornbot.providers.interface import Provider, text_delta
from cornbot.providers.model_call import ModelCaller
from cornbot.providers.tool_schema_fallback import RefusedSchemas, ToolFallback
from cornbot.providers.tool_schemas import portable_tool

_OVER_THE_LIMIT = ToolResult(
    "Not run: this turn has used all of its tool calls. Answer with what you have.", True
)
_TOOL_REMOVED = ToolResult(
    "This call was interrupted, and its tool is no longer available. Its outcome is unknown.", True
)
# Azure, OpenAI, OpenRouter and Gemini can refuse a message with an HTTP error.
_CONTENT_REFUSED = re.compile(
    r"content[ _](filter|policy|management)|was flagged|usage policy|PROHIBITED_CONTENT",
    re.IGNORECASE,
)


class ToolLoop:
    """The executor for one model. It remembers what it learns about the model between turns."""

    def __init__(self, provider: Provider, clock: Clock, takes_tools: bool) -> None:
        self._provider = provider
        self._clock = clock
        self.takes_tools = takes_tools
        self._refused_schemas = RefusedSchemas()
        self._starts_with_reasoning = False
        """True if the last answer had reasoning with no opening tag. The next probably will too."""

    async def __call__(self, turn: Turn) -> AsyncGenerator[RuntimeMessage, None]:
        turn = replace(turn, tools=tuple(map(portable_tool, turn.tools)))
        tools = {tool.name: tool for tool in turn.tools}
        history, steps = turn.history, list[Step]()
        if history and history[-1].role == "assistant":
            history, steps = history[:-1], recorded_steps(history[-1].records, turn.model)
        removed_tools = {call.name for step in steps[-1:] for call in step.calls} - tools.keys()
        past = list(entries(history, turn.model))
        provider = ToolFallback(self._provider, self._refused_schemas)
        caller = ModelCaller(provider, self._clock, turn, self.takes_tools)
        while not steps or steps[-1].calls:
            async with aclosing(_run_pending_calls(steps, turn, removed_tools)) as messages:
                async for message in messages:
                    yield message
            removed_tools = set()
            started = self._clock.monotonic()
            may_call = _count_calls(steps) <= turn.max_tool_calls
            draft = DraftFilter(self._clock, bool(tools) and may_call, self._starts_with_reasoning)
            try:
                async with aclosing(caller.call([*past, *steps], may_call)) as messages:
                    async for message in messages:
                        if shown := draft.filter(message):
                            yield shown
            except ModelError as error:
                if not error.retryable and _CONTENT_REFUSED.search(error.server_reason):
                    yield _step_message(Step("", finish="refusal"), turn, {})
                raise
            self.takes_tools &= caller.takes_tools
            self._starts_with_reasoning = draft.had_reasoning()
            dropped = [*turn.oversized_tools, *provider.dropped(turn.tools)]
            offered = {k: v for k, v in tools.items() if caller.takes_tools and k not in dropped}
            step = _build_step(caller, steps, offered, may_call)
            if step.text and draft.is_holding:
                yield text_delta(step.text)
            steps.append(step)

            usage = {**caller.usage, "cached_tokens": caller.output.cached_tokens}
            duration_ms = (self._clock.monotonic() - started) * 1000
            has_no_answer = may_call and not step.calls and not any(s.text for s in steps)
            # A refusal is stored even without text, so that later prompts leave the turn out.
            if has_no_answer and step.finish != "refusal":
                message = RuntimeMessage("usage", usage)
            else:
                details: Json = {"usage": usage}
                if provider.last_prompt:
                    details |= prompt_size.calibration_sample(provider.last_prompt, caller.output)
                if dropped:
                    details["dropped_tools"] = dropped
                if not caller.takes_tools:
                    details["no_tools"] = True
                message = _step_message(step, turn, details)
            yield replace(message, usage=caller.usage, api_duration_ms=duration_ms)
            if has_no_answer:
                raise answer_notices.no_answer(step.finish, turn.model.label)
        for notice in answer_notices.not_yet_shown(_notice_codes(caller, steps, turn), turn):
            yield notice


def _step_message(step: Step, turn: Turn, details: Json) -> RuntimeMessage:
    payload = step_payload(step, turn.model) | details
    return RuntimeMessage(
        run_event_types.MODEL_STEP, payload, "durable", conversational=True, text=step.text or None
    )


def _count_calls(steps: list[Step]) -> int:
    return sum(len(step.calls) for step in steps)


def _build_step(
    caller: ModelCaller, earlier: list[Step], offered: Mapping[str, Tool], may_call: bool
) -> Step:
    """Turn the output of the latest model call into a step."""
    output = caller.output
    text = caller.text if caller.text.strip() else ""
    # A call in an answer that was cut off may lack half of its arguments.
    if not may_call or output.finish != "stop":
        return Step(text, finish=output.finish or "stop")
    used_ids = (call.id for step in earlier for call in step.calls)
    if output.calls:
        return Step(
            text, tuple(tool_call_runner.parse(output.calls, used_ids)), reasoning=output.reasoning
        )
    if written_as_text := tool_calls_in_text.parse(text, offered):
        return Step("", tuple(tool_call_runner.parse(written_as_text, used_ids)))
    return Step(text)


async def _run_pending_calls(
    steps: list[Step], turn: Turn, removed_tools: set[str]
) -> AsyncGenerator[RuntimeMessage, None]:
    """Run the last step's calls that have no result, and store the results in `steps`.

    `removed_tools` names tools that were called before a restart and are no longer offered.
    """
    if not steps:
        return
    step, allowed = steps[-1], turn.max_tool_calls - _count_calls(steps[:-1])
    pending = []
    for index, call in enumerate(step.calls):
        if call.result is not None:
            continue
        if index >= allowed:
            pending.append(replace(call, result=_OVER_THE_LIMIT))
        elif call.name in removed_tools:
            pending.append(replace(call, result=_TOOL_REMOVED))
        else:
            pending.append(call)
    for call in pending:
        payload: Json = {"id": call.id, "name": call.name, "arguments": call.arguments}
        yield RuntimeMessage(run_event_types.TOOL_CALL, payload)
    by_id = {call.id: call for call in step.calls}
    async with aclosing(
        tool_call_runner.run_all(pending, {t.name: t for t in turn.tools})
    ) as finished:
        async for call in finished:
            by_id[call.id] = call
            result = call.outcome
            payload = {
                "id": call.id,
                "name": call.name,
                "is_error": result.is_error,
                "text": result.text,
            }
            yield RuntimeMessage(
                run_event_types.TOOL_RESULT, payload, "durable", conversational=True
            )
    steps[-1] = replace(step, calls=tuple(by_id.values()))


def _notice_codes(caller: ModelCaller, steps: list[Step], turn: Turn) -> list[str]:
    """Return the codes of the notices that apply to the finished answer."""
    applies = {
        "length": steps[-1].finish == "length",
        "refusal": steps[-1].finish == "refusal",
        "tool_limit": _count_calls(steps) > turn.max_tool_calls,
        "no_tools": not caller.takes_tools and any(tool.essential for tool in turn.tools),
        "no_images": caller.images_rejected,
    }
    return [code for code in applies if applies[code]]

"""The executor of the built-in providers: model, tools, model, until there is an answer."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from cornbot.core import event_types
from cornbot.core.clock import Clock
from cornbot.core.envelope import RuntimeMessage
from cornbot.core.ids import Json
from cornbot.core.turn import ToolResult, Turn
from cornbot.executors import calls, notices
from cornbot.executors.dialogue import STEP, Step, entries, recorded_steps, step_payload
from cornbot.executors.provider import Provider
from cornbot.executors.stepping import Stepper

_OVER_THE_LIMIT = ToolResult(
    "Not run: this turn has used all of its tool calls. Answer with what you have.", True
)
_GONE = ToolResult(
    "This call was interrupted, and its tool is no longer available. Its outcome is unknown.", True
)


class ToolLoop:
    def __init__(self, provider: Provider, clock: Clock, takes_tools: bool) -> None:
        self._provider = provider
        self._clock = clock
        self._takes_tools = takes_tools

    async def __call__(self, turn: Turn) -> AsyncGenerator[RuntimeMessage, None]:
        history, steps = turn.history, list[Step]()
        if history and history[-1].role == "assistant":
            history, steps = history[:-1], recorded_steps(history[-1].records, turn.model)
        gone = {call.name for step in steps[-1:] for call in step.calls}
        gone -= {tool.name for tool in turn.tools}
        past = list(entries(history, turn.model))
        stepper = Stepper(self._provider, self._clock, turn, self._takes_tools)
        while not steps or steps[-1].calls:
            async with aclosing(_settle(steps, turn, gone)) as messages:
                async for message in messages:
                    yield message
            gone = set()
            began = self._clock.monotonic()
            may_call = _calls_made(steps) <= turn.max_tool_calls
            async with aclosing(stepper.call([*past, *steps], may_call)) as messages:
                async for message in messages:
                    yield message
            self._takes_tools &= stepper.takes_tools
            step = _step(stepper, steps, may_call)
            spent = RuntimeMessage(
                "usage",
                {**stepper.usage, "cached_tokens": stepper.output.cached_tokens},
                usage=stepper.usage,
                api_duration_ms=(self._clock.monotonic() - began) * 1000,
            )
            steps.append(step)
            if may_call and not step.calls and not any(s.text for s in steps):
                yield spent
                raise notices.no_answer(step.finish, turn.model.label)
            yield replace(
                spent,
                event_type=STEP,
                payload=step_payload(step, turn.model) | {"usage": spent.payload},
                persistence="durable",
                conversational=True,
                text=step.text or None,
            )
        for notice in notices.unsaid(_shortfalls(stepper, steps, turn), turn):
            yield notice


def _calls_made(steps: list[Step]) -> int:
    return sum(len(step.calls) for step in steps)


def _step(stepper: Stepper, earlier: list[Step], may_call: bool) -> Step:
    output = stepper.output
    text = stepper.text if stepper.text.strip() else ""
    # A call in an answer that was cut off may lack half of its arguments.
    if not (may_call and output.calls and output.finish == "stop"):
        return Step(text, finish=output.finish or "stop")
    taken = (call.id for step in earlier for call in step.calls)
    return Step(text, tuple(calls.parse(output.calls, taken)), reasoning=output.reasoning)


async def _settle(
    steps: list[Step], turn: Turn, gone: set[str]
) -> AsyncGenerator[RuntimeMessage, None]:
    """Give each call of the last step its result. `gone` names tools that a cut turn has lost."""
    if not steps:
        return
    step, allowed = steps[-1], turn.max_tool_calls - _calls_made(steps[:-1])
    waiting = [
        call if index < allowed else replace(call, result=_OVER_THE_LIMIT)
        for index, call in enumerate(step.calls)
        if call.result is None
    ]
    waiting = [replace(c, result=c.result or _GONE) if c.name in gone else c for c in waiting]
    for call in waiting:
        payload: Json = {"id": call.id, "name": call.name, "arguments": call.arguments}
        yield RuntimeMessage(event_types.TOOL_CALL, payload)
    settled = {call.id: call for call in step.calls}
    async with aclosing(calls.perform(waiting, {t.name: t for t in turn.tools})) as performed:
        async for call in performed:
            settled[call.id] = call
            result = call.outcome
            payload = {
                "id": call.id,
                "name": call.name,
                "is_error": result.is_error,
                "text": result.text,
            }
            yield RuntimeMessage(event_types.TOOL_RESULT, payload, "durable", conversational=True)
    steps[-1] = replace(step, calls=tuple(settled.values()))


def _shortfalls(stepper: Stepper, steps: list[Step], turn: Turn) -> list[str]:
    holds = {
        "length": steps[-1].finish == "length",
        "refusal": steps[-1].finish == "refusal",
        "tool_limit": _calls_made(steps) > turn.max_tool_calls,
        "no_tools": not stepper.takes_tools and any(tool.essential for tool in turn.tools),
        "no_images": stepper.images_rejected,
    }
    return [code for code, is_so in holds.items() if is_so]

"""The conversation in the one form that every provider translates from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from cornbot.core import event_types
from cornbot.core.envelope import Record
from cornbot.core.ids import Json
from cornbot.core.turn import Image, Message, Model, ToolResult
from cornbot.sessions.history import FRAMING_ID, SUMMARY_ID

STEP = "model.step"
"""The event type of the durable message that holds one model call's whole output."""

Finish = Literal["stop", "length", "refusal"]

UNKNOWN_OUTCOME = ToolResult(
    "This call was interrupted, and its outcome is unknown. Check before you repeat it.", True
)


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    images: tuple[Image, ...] = ()
    stays: bool = False
    """Its turn is never dropped to make room."""


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    name: str
    arguments: Json
    malformed: bool = False
    """What the model wrote for the arguments was no JSON object."""
    result: ToolResult | None = None

    @property
    def outcome(self) -> ToolResult:
        result = self.result or UNKNOWN_OUTCOME
        # Providers refuse an empty result.
        return result if result.text.strip() else replace(result, text="(no output)")


@dataclass(frozen=True, slots=True)
class Step:
    text: str
    calls: tuple[Call, ...] = ()
    finish: Finish = "stop"
    reasoning: Json = field(default_factory=dict)
    """What the model that wrote this step wants back with the results, in its own format."""


Entry = Question | Step


def step_payload(step: Step, model: Model) -> Json:
    return {
        "provider": model.provider,
        "model": model.name,
        "text": step.text,
        "finish": step.finish,
        "reasoning": step.reasoning,
        "calls": [
            {"id": c.id, "name": c.name, "arguments": c.arguments, "malformed": c.malformed}
            for c in step.calls
        ],
    }


def recorded_steps(records: Sequence[Record], model: Model) -> list[Step]:
    """The steps that a built-in executor stored, or none if another executor wrote them."""
    try:
        results = {
            payload["id"]: ToolResult(str(payload["text"]), bool(payload["is_error"]))
            for payload in payloads(records, event_types.TOOL_RESULT)
        }
        return [_step(payload, results, model) for payload in payloads(records, STEP)]
    except (KeyError, TypeError, ValueError):
        return []


def payloads(records: Iterable[Record], event_type: str) -> Iterator[Json]:
    return (r.payload for r in records if r.protocol is not None and r.event_type == event_type)


def _step(payload: Json, results: dict[str, ToolResult], model: Model) -> Step:
    calls = tuple(
        Call(
            str(c["id"]), str(c["name"]), dict(c["arguments"]), c["malformed"], results.get(c["id"])
        )
        for c in payload["calls"]
    )
    # Signed reasoning is valid only for the model that wrote it.
    own = (payload["provider"], payload["model"]) == (model.provider, model.name)
    reasoning = dict(payload["reasoning"]) if own else {}
    return Step(str(payload["text"]), calls, payload["finish"], reasoning)


def entries(history: Iterable[Message], model: Model) -> Iterator[Entry]:
    for message in history:
        if message.role == "user":
            yield Question(message.text, message.images, message.id in (FRAMING_ID, SUMMARY_ID))
            continue
        steps = recorded_steps(message.records, model)
        yield from steps
        if not steps or steps[-1].calls:
            # An answer that was stopped, or that another executor wrote, has words in no step.
            rest = message.text
            for step in steps:
                rest = rest.lstrip().removeprefix(step.text.strip())
            yield Step(rest.strip())


def turn_start(dialogue: Sequence[Entry]) -> int:
    """The index of the first step of the answer being written."""
    return 1 + max((i for i, e in enumerate(dialogue) if isinstance(e, Question)), default=-1)

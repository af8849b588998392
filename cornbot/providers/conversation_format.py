"""The provider-neutral form of a conversation, and how it is stored and read back.

A dialogue is a list of `Question`s (user messages) and `Step`s (model calls). An answer that uses
tools has several steps. Each provider translates a dialogue into its own request format.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from cornbot.core import run_event_types
from cornbot.core.executor_types import Image, Message, Model, ToolResult
from cornbot.core.ids import Json
from cornbot.core.model_output_envelope import Record
from cornbot.sessions.history_window import ARCHIVE_EXCERPT_ID, SUMMARY_ID, TURN_CONTEXT_ID
from cornbot.sessions.model_refusals import without_refused_turns

Finish = Literal["stop", "length", "refusal"]

UNKNOWN_OUTCOME = ToolResult(
    "This call was interrupted, and its outcome is unknown. Check before you repeat it.", True
)


@dataclass(frozen=True, slots=True)
class Question:
    """A message from the user."""

    text: str
    images: tuple[Image, ...] = ()
    stays: bool = False
    """If true, this turn is never dropped to fit the context. Summaries are marked this way."""
    temporary: bool = False
    """True if it holds text for this turn only. The next turn's prompt differs from here on."""


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call, with its result once it has one."""

    id: str
    name: str
    arguments: Json
    malformed: bool = False
    """The arguments that the model wrote were not a JSON object."""
    result: ToolResult | None = None

    @property
    def outcome(self) -> ToolResult:
        """The result to send to the model, even if the call never finished."""
        result = self.result or UNKNOWN_OUTCOME
        # Providers refuse an empty result.
        return result if result.text.strip() else replace(result, text="(no output)")


@dataclass(frozen=True, slots=True)
class Step:
    """The output of one model call."""

    text: str
    calls: tuple[Call, ...] = ()
    finish: Finish = "stop"
    reasoning: Json = field(default_factory=dict)
    """Reasoning in the provider's own format, to send back with the tool results."""


Entry = Question | Step


def step_payload(step: Step, model: Model) -> Json:
    """Return the payload of the durable message that stores a step."""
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
    """Read the steps of one answer. Returns an empty list if another executor wrote it."""
    results: dict[str, ToolResult] = {}
    steps: list[Json] = []
    try:
        for record in records:
            payload = record.payload
            if record.protocol is None:
                continue
            if record.event_type == run_event_types.MODEL_STEP:
                steps.append(payload)
            elif record.event_type == run_event_types.TOOL_RESULT:
                results[payload["id"]] = ToolResult(str(payload["text"]), bool(payload["is_error"]))
        return [_read_step(step, results, model) for step in steps]
    except (KeyError, TypeError, ValueError):
        return []


def payloads(records: Iterable[Record], event_type: str) -> Iterator[Json]:
    return (r.payload for r in records if r.protocol is not None and r.event_type == event_type)


def _read_step(payload: Json, results: dict[str, ToolResult], model: Model) -> Step:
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
    """Convert stored messages to a dialogue, leaving out the turns that a model refused."""
    for message in without_refused_turns(history):
        if message.role == "user":
            stays, temporary = (
                message.id in (ARCHIVE_EXCERPT_ID, SUMMARY_ID),
                message.id == TURN_CONTEXT_ID,
            )
            yield Question(message.text, message.images, stays, temporary)
            continue
        steps = recorded_steps(message.records, model)
        yield from steps
        if not steps or steps[-1].calls:
            # If the answer was stopped, or another executor wrote it, some text is in no step.
            rest = message.text
            for step in steps:
                rest = rest.lstrip().removeprefix(step.text.strip())
            yield Step(rest.strip())


def turn_start(dialogue: Sequence[Entry]) -> int:
    """Return the index of the first step of the current answer."""
    return 1 + max((i for i, e in enumerate(dialogue) if isinstance(e, Question)), default=-1)

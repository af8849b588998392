"""Read from stored answers what a model refused: a question, a tool, or all tools."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from cornbot.core import run_event_types
from cornbot.core.executor_types import Message
from cornbot.core.ids import Json, SessionKey
from cornbot.core.session_types import Entry
from cornbot.db import transcript
from cornbot.db.interface import Tx

M = TypeVar("M", Entry, Message)


def without_refused_turns(messages: Iterable[M]) -> list[M]:
    """Leave out each answer that a model refused, and the user messages that led to it.

    A provider that sees the refused text again refuses the next question too.
    """
    kept: list[M] = []
    for message in messages:
        if not _was_refused(message):
            kept.append(message)
            continue
        while kept and kept[-1].role == "user":
            kept.pop()
    return kept


def _was_refused(message: Entry | Message) -> bool:
    for each in message.records:
        if (
            each.event_type == run_event_types.MODEL_STEP
            and each.payload.get("finish") == "refusal"
        ):
            return True
    return False


def dropped_tools(tx: Tx, key: SessionKey) -> list[str]:
    """Return the tools that were left out of the latest answer for being refused or too large."""
    entries, _ = transcript.tail(tx, key, 1, None)
    steps = [step for entry in entries for step in _steps(entry)]
    return list(steps[-1].get("dropped_tools", ())) if steps else []


def tools_were_refused(entries: Sequence[Entry], model_name: str) -> bool:
    """Whether this model could not use tools in its latest answer here.

    In a cluster only the workers call models, so the gateway learns it from the stored answer.
    """
    steps = [step for entry in entries for step in _steps(entry) if step.get("model") == model_name]
    return bool(steps and steps[-1].get("no_tools"))


def _steps(message: Entry | Message) -> list[Json]:
    return [
        each.payload for each in message.records if each.event_type == run_event_types.MODEL_STEP
    ]

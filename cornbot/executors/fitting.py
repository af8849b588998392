"""Keeps a dialogue inside the context as tool results pile up in it."""

import json
from collections.abc import Sequence
from dataclasses import replace

from cornbot.core.turn import Model, Tool
from cornbot.executors.dialogue import Call, Entry, Question, Step, turn_start
from cornbot.sessions.tokens import text_tokens, tool_tokens

_CUT = "\n[The rest of this output was left out to fit the context. Ask for less at a time.]"
_PER_IMAGE = 1600
_PER_MESSAGE = 6


def output_reserve(model: Model) -> int:
    context = model.context_tokens or 0
    return min(model.max_output_tokens or min(4096, context // 4), context // 2)


def preamble_tokens(system: str, tools: Sequence[Tool]) -> int:
    return text_tokens(system) + tool_tokens(tools)


def size(dialogue: Sequence[Entry]) -> int:
    total = 0
    for entry in dialogue:
        total += _PER_MESSAGE + text_tokens(entry.text)
        if isinstance(entry, Question):
            total += _PER_IMAGE * len(entry.images)
            continue
        for call in entry.calls:
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            total += _PER_MESSAGE + text_tokens(call.name + arguments)
            total += _PER_MESSAGE + text_tokens(call.outcome.text)
    return total


def fit(dialogue: Sequence[Entry], room: int) -> list[Entry]:
    """The dialogue in `room` tokens, or else in as few as it can be made.

    What goes first: the tool results of earlier turns; this turn's, down to half of the room;
    earlier turns, whole; the rest of this turn's results.
    """
    start = turn_start(dialogue)
    past, present = list(dialogue[:start]), list(dialogue[start:])
    past = _shorten(past, room - size(present))
    present = _shorten(present, max(room - size(past), room // 2))
    past = _forget(past, room - size(present))
    return past + _shorten(present, room - size(past))


def _shorten(entries: list[Entry], room: int) -> list[Entry]:
    """Cut results, the oldest step's first."""
    excess, shortened = size(entries) - room, []
    for entry in entries:
        if excess > 0 and isinstance(entry, Step) and entry.calls:
            before = size([entry])
            entry = _share(entry, excess)
            excess -= before - size([entry])
        shortened.append(entry)
    return shortened


def _share(step: Step, excess: int) -> Step:
    """Take `excess` tokens from the longest results, so that short ones stay whole."""
    sizes = sorted(text_tokens(call.outcome.text) for call in step.calls)
    left = sum(sizes) - excess
    while len(sizes) > 1 and sizes[0] <= left // len(sizes):
        left -= sizes.pop(0)
    return replace(step, calls=tuple(_cut(call, left // len(sizes)) for call in step.calls))


def _cut(call: Call, tokens: int) -> Call:
    text = call.outcome.text
    if text_tokens(text) <= max(tokens, text_tokens(_CUT)):
        return call
    low, high = 0, len(text)
    while low < high:
        middle = (low + high + 1) // 2
        if text_tokens(text[:middle] + _CUT) <= tokens:
            low = middle
        else:
            high = middle - 1
    return replace(call, result=replace(call.outcome, text=text[:low] + _CUT))


def _forget(past: list[Entry], room: int) -> list[Entry]:
    """Drop whole turns, oldest first, but for the one being answered and those that stay."""
    turns: list[list[Entry]] = []
    for entry in past:
        if not turns or (isinstance(entry, Question) and isinstance(turns[-1][-1], Step)):
            turns.append([])
        turns[-1].append(entry)
    excess, kept = size(past) - room, list[Entry]()
    for turn in turns:
        stays = turn is turns[-1] or (isinstance(turn[0], Question) and turn[0].stays)
        if excess > 0 and not stays:
            excess -= size(turn)
        else:
            kept += turn
    return kept

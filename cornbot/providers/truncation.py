"""Shorten a dialogue so that it fits the model's context."""

from collections.abc import Sequence
from dataclasses import replace

from cornbot.core.token_estimates import text_tokens
from cornbot.providers.conversation_format import Call, Entry, Question, Step, turn_start
from cornbot.providers.prompt_size import size
from cornbot.sessions.history_window import drop_oldest_turns, split_turns

_TRUNCATION_NOTE = (
    "\n[The rest of this output was left out to fit the context. Ask for less at a time.]"
)


def fit(dialogue: Sequence[Entry], room: int) -> list[Entry]:
    """Shorten the dialogue to `room` tokens, or as far as possible.

    Text is removed in this order: the tool results of earlier turns, this turn's tool results down
    to half of the room, whole earlier turns, and the rest of this turn's tool results.
    """
    start = turn_start(dialogue)
    past, present = list(dialogue[:start]), list(dialogue[start:])
    past = _truncate_results(past, room - size(present))
    present = _truncate_results(present, max(room - size(past), room // 2))
    past = _drop_old_turns(past, room - size(present))
    return past + _truncate_results(present, room - size(past))


def _truncate_results(entries: list[Entry], room: int) -> list[Entry]:
    """Truncate tool results, starting with the oldest step."""
    excess, shortened = size(entries) - room, []
    for entry in entries:
        if excess > 0 and isinstance(entry, Step) and entry.calls:
            before = size([entry])
            entry = _truncate_step(entry, excess)
            excess -= before - size([entry])
        shortened.append(entry)
    return shortened


def _truncate_step(step: Step, excess: int) -> Step:
    """Take `excess` tokens from the longest results, so that short ones stay whole."""
    sizes = sorted(text_tokens(call.outcome.text) for call in step.calls)
    left = sum(sizes) - excess
    while len(sizes) > 1 and sizes[0] <= left // len(sizes):
        left -= sizes.pop(0)
    return replace(
        step, calls=tuple(_truncate_call(call, left // len(sizes)) for call in step.calls)
    )


def _truncate_call(call: Call, tokens: int) -> Call:
    text = call.outcome.text
    if text_tokens(text) <= max(tokens, text_tokens(_TRUNCATION_NOTE)):
        return call
    low, high = 0, len(text)
    while low < high:
        middle = (low + high + 1) // 2
        if text_tokens(text[:middle] + _TRUNCATION_NOTE) <= tokens:
            low = middle
        else:
            high = middle - 1
    return replace(call, result=replace(call.outcome, text=text[:low] + _TRUNCATION_NOTE))


def _drop_old_turns(past: list[Entry], room: int) -> list[Entry]:
    """Drop whole turns, oldest first, except the last question and turns marked `stays`."""
    # An unanswered question is a turn of its own. If it failed for being too long, it must not
    # make the next question fail too.
    turns = split_turns(past, [i for i, entry in enumerate(past) if isinstance(entry, Question)])

    def must_stay(turn: Sequence[Entry]) -> bool:
        return turn is turns[-1] or (isinstance(turn[0], Question) and turn[0].stays)

    return [entry for turn in drop_oldest_turns(turns, room, size, must_stay) for entry in turn]

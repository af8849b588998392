"""Judges a run from what the rooms show and what the model was sent.

It shares no code with cornbot, and reads neither its database nor the marks on its events.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

from bench.chaos import script

KINDS = {
    "lost": "an addressed message has no answer",
    "doubled": "a message has more than one answer",
    "misplaced": "an answer is in another room or thread than its question",
    "disordered": "an answer comes before that of an earlier question",
    "unfinished": "a reply is not the whole of what the model wrote",
    "stray": "a reply answers nothing that was asked, or cannot be decrypted",
    "crossed": "the model was sent text from two sessions at once",
    "garbled": "the model was sent a history with a message missing, repeated or out of order",
}


@dataclass(frozen=True)
class Place:
    room: str
    thread: str | None


@dataclass(frozen=True)
class Posted:
    """A reply as it finally stands. `text` is None if it could not be decrypted."""

    place: Place
    event_id: str
    text: str | None


@dataclass(frozen=True)
class Prompt:
    """One request to the model: all its text, and that of the users alone."""

    text: str
    from_users: str


@dataclass(frozen=True)
class Problem:
    kind: str
    detail: str


def check(asked: dict[tuple[int, int], Place], replies: list[Posted], prompts: list[Prompt]):
    """`asked` gives the place of each (session, number); `replies` are in each room's order."""
    return [*_check_replies(asked, replies), *_check_prompts(prompts)]


def _check_replies(asked, replies):
    answers, newest = defaultdict(list), Counter()
    for reply in replies:
        tags = script.tags_in(reply.text or "")
        if not tags or any(tag not in asked for tag in tags):
            yield Problem("stray", f"{reply.event_id}: {reply.text!r}")
            continue
        if reply.text != "".join(script.answer(tags)):
            yield Problem("unfinished", f"{reply.event_id}: {reply.text!r}")
        for tag in tags:
            session, number = tag
            if asked[tag] != reply.place:
                yield Problem("misplaced", f"{_name(tag)} in {reply.place}, not {asked[tag]}")
            if not answers[tag] and number < newest[session]:
                yield Problem("disordered", f"{_name(tag)} after m{newest[session]}")
            answers[tag].append(reply.event_id)
            newest[session] = max(newest[session], number)
    for tag, place in asked.items():
        if not answers[tag]:
            yield Problem("lost", f"{_name(tag)} in {place}")
        elif len(answers[tag]) > 1:
            yield Problem("doubled", f"{_name(tag)} in {', '.join(answers[tag])}")


def _check_prompts(prompts):
    for index, prompt in enumerate(prompts):
        sessions = script.sessions_in(prompt.text)
        numbers = [number for _, number in script.tags_in(prompt.from_users)]
        if len(sessions) > 1:
            yield Problem("crossed", f"request {index} holds sessions {sorted(sessions)}")
        elif numbers != list(range(1, len(numbers) + 1)):
            yield Problem("garbled", f"request {index} of session {min(sessions)}: {numbers}")


def _name(tag):
    return f"s{tag[0]}m{tag[1]}"

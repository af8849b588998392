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
    "misdrafted": "a reply showed text, before its last edit, that is no beginning of it",
    "stray": "a reply answers nothing that was asked, was deleted, or cannot be decrypted",
    "alarmed": "a notice says anything but that the answer is slow in coming",
    "crossed": "the model was sent text from two sessions at once",
    "garbled": "the model was sent a history with a message missing, repeated or out of order",
    "misquoted": "the model was sent a history with an answer missing, repeated or not whole",
}
SLOW_NOTICES = {
    "The model is still loading, or reading the conversation. The answer will follow.",
    "The model is busy with other questions. This one is queued.",
    "The model's server failed, so I am trying again.",
}


@dataclass(frozen=True)
class Place:
    room: str
    thread: str | None


@dataclass(frozen=True)
class Posted:
    """A message of the bot's. `text` is its last form, or None if that cannot be read."""

    place: Place
    event_id: str
    text: str | None
    drafts: tuple[str, ...] = ()
    is_notice: bool = False


@dataclass(frozen=True)
class Prompt:
    """One request to the model: all its text, and the (role, text) of each message."""

    text: str
    dialogue: list[tuple[str, str]]


@dataclass(frozen=True)
class Problem:
    kind: str
    detail: str


def check(asked, said, posts: list[Posted], prompts: list[Prompt]):
    """`asked` gives the place of each (session, number), and `said` each session's labels.

    `said` and `posts` are in each room's order.
    """
    replies = [post for post in posts if not post.is_notice]
    return [
        *_check_replies(asked, replies),
        *_check_notices(post for post in posts if post.is_notice),
        *_check_prompts(said, replies, prompts),
    ]


def _check_replies(asked, replies):
    answers, newest = defaultdict(list), Counter()
    for reply in replies:
        tags = script.tags_in(reply.text or "")
        if not tags or any(tag not in asked for tag in tags):
            yield Problem("stray", f"{reply.event_id}: {reply.text!r}")
            continue
        whole = "".join(script.answer(tags))
        if reply.text != whole:
            yield Problem("unfinished", f"{reply.event_id}: {reply.text!r}")
        if wrong := [draft for draft in reply.drafts if not whole.startswith(draft)]:
            yield Problem("misdrafted", f"{reply.event_id}: {wrong[0]!r}, then {reply.text!r}")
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


def _check_notices(notices):
    for notice in notices:
        if wrong := {*notice.drafts, notice.text} - SLOW_NOTICES:
            yield Problem("alarmed", f"{notice.event_id} in {notice.place}: {wrong}")


def _check_prompts(said, replies, prompts):
    turn_ends = {tag for reply in replies for tag in script.tags_in(reply.text or "")[-1:]}
    for index, prompt in enumerate(prompts):
        sessions = script.sessions_in(prompt.text)
        from_users = "\n".join(text for role, text in prompt.dialogue if role == "user")
        labels = script.labels_in(from_users)
        if len(sessions) > 1:
            yield Problem("crossed", f"request {index} holds sessions {sorted(sessions)}")
        elif sessions and labels != said[min(sessions)][: len(labels)]:
            yield Problem("garbled", f"request {index}: {' '.join(labels)}")
        elif wrong := _misquotation(prompt.dialogue, turn_ends):
            yield Problem("misquoted", f"request {index}: {wrong}")


def _misquotation(dialogue, turn_ends):
    """Each answer must be the model's own to the questions since the one before it."""
    waiting = []
    for role, text in dialogue:
        if role == "user":
            waiting += script.tags_in(text)
            if passed := turn_ends.intersection(waiting[:-1]):
                return f"no answer to {_name(min(passed))}, though the room has one"
        elif waiting and text == "".join(script.answer(waiting)):
            waiting = []
        else:
            return f"{text!r} as the answer to {[*map(_name, waiting)]}"
    return None


def _name(tag):
    return f"s{tag[0]}m{tag[1]}"

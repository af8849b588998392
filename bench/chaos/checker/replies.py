"""Checks the answers and the notices that the rooms show."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

from bench.chaos import script
from bench.chaos.checker.reading import Form, Problem
from bench.chaos.evidence import COMMANDS, QUESTIONS, Kind

CONFIRMATIONS = {
    Kind.CLEAR: "Cleared. `!undo` brings it back.",
    Kind.FOLD: "Cleared. `!undo` brings it back."
    " I will also invite you to a new room where it can carry on.",
    Kind.UNDO: "Took back the last exchange. You can still see it here, but I will ignore it.",
    Kind.RESTORE: "The cleared conversation is back. We can carry on where we left off.",
}
HARMLESS_NOTICES = {
    "The model is still loading, or reading the conversation. The answer will follow.",
    "The model is busy with other questions. This one is queued.",
    "The model's server failed, so I am trying again.",
    "Waiting for the workspace tallies to start. I will answer then. `!stop` cancels.",
    "The workspace tallies is ready.",
    "Still reading that…",
    # The asker's next question can overtake an approval that comes from the other server.
    "I am waiting for an operator to approve edit_file, and will go on after that."
    " `!stop` cancels it.",
}
STOPPED = "Stopped."
NEW_TOPIC = re.compile(r"New topic: \[Subject \d+\]\(\S+\)")
TOOL_LIST = re.compile(r"([⏳✓✗] (set_reminder Time for d\w+\.|edit_file t\w+\.txt)\n?)+")


def check(reading):
    yield from _check_answers(reading)
    yield from _check_notices(reading)


def _check_answers(reading):
    asked = {action.name for action in reading.actions_of(*QUESTIONS)}
    rephrased = {action.name: action.target for action in reading.actions_of(Kind.REPHRASE)}
    retracted = {action.target for action in reading.actions_of(Kind.RETRACT)}
    order = {name: position for position, name in enumerate(reading.actions)}
    answers, newest = defaultdict(list), Counter()
    for post in reading.posts_of(Form.REPLY):
        reply = post
        if reply.text == STOPPED and reply.drafts:
            reply = replace(reply, text=reply.drafts[-1], drafts=reply.drafts[:-1])
            if not retracted.intersection(script.names_in(reply.text, script.REPLY)):
                yield Problem("unfinished", f"{reply.event_id} was stopped unasked")
                continue
        names, shown = (
            script.names_in(reply.text, script.REPLY),
            f"{reply.event_id}: {reply.text!r}",
        )
        if not names or not asked.issuperset(names):
            yield Problem("stray", shown)
            continue
        whole = "".join(script.answer(names))
        # A redaction stops the answer where it is.
        if reply.text != whole and not (names[0] in retracted and whole.startswith(reply.text)):
            yield Problem("unfinished", shown)
        # The answer to an edited question takes the place of the first one.
        earlier = "".join(script.answer([rephrased.get(name, name) for name in names]))
        for draft in reply.drafts:
            if not whole.startswith(draft) and not earlier.startswith(draft):
                yield Problem("misdrafted", f"{shown}, after {draft!r}")
                break
        for name in names:
            session = script.session_of(name)
            if reply.place != reading.place_of(name):
                yield Problem("misplaced", f"the answer to {name} is in {reply.place}")
            if not answers[name] and order[name] < newest[session]:
                yield Problem("disordered", f"the answer to {name}")
            answers[name].append(reply.event_id)
            newest[session] = max(newest[session], order[name])
    replaced = set(rephrased.values())
    for name in sorted(asked):
        if name in replaced and answers[name]:
            yield Problem("outdated", f"{name} in {answers[name][0]}")
        elif len(answers[name]) > 1:
            yield Problem("doubled", f"{name} in {', '.join(answers[name])}")
        elif not answers[name] and name not in replaced and name not in retracted:
            yield Problem("lost", f"{name} in {reading.place_of(name)}")


def _check_notices(reading):
    confirmed, due, topics = defaultdict(list), defaultdict(list), Counter()
    for notice in reading.posts_of(Form.NOTICE):
        if notice.text in CONFIRMATIONS.values() and not notice.drafts:
            confirmed[notice.place].append(notice.text)
            continue
        if NEW_TOPIC.fullmatch(notice.text):
            topics[notice.text] += 1
            if topics[notice.text] > 1:
                yield Problem("fold", f"{notice.event_id} announces a topic again")
            continue
        texts = {*notice.drafts, notice.text} - HARMLESS_NOTICES
        if wrong := [text for text in texts if not TOOL_LIST.fullmatch(text.replace("\\", ""))]:
            yield Problem("alarmed", f"{notice.event_id} in {notice.place}: {wrong}")
        for label in script.labels_in(" ".join(texts)):
            if reading.place_of(label[1:]) != notice.place:
                yield Problem("misplaced", f"a notice about {label} is in {notice.place}")
    for command in reading.actions_of(*COMMANDS):
        due[reading.place_of(command.name)].append(CONFIRMATIONS[command.kind])
    for place in confirmed.keys() | due.keys():
        if confirmed[place] != due[place]:
            counts = f"{len(due[place])} commands, {len(confirmed[place])} confirmations"
            yield Problem("command", f"{place}: {counts}")

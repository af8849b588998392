"""Checks that each request holds exactly the history that its session's actions add up to.

The actions of a session are replayed on a list of messages. A request for a question must match
the list as it was just after that question. The bot may apply a later edit or redaction early, so
the list with those applied is right too.
"""

import re
from dataclasses import dataclass, replace

from bench.chaos import script
from bench.chaos.checker.reading import Form, Problem
from bench.chaos.evidence import FORGETS, QUESTIONS, Kind

# What cornbot puts into the model's mouth, so that the roles alternate.
FILLERS = re.compile(r"How can I help\?|I have read it, and will carry on from there\.")
REMINDER = re.compile(r"⏰ Reminder for \w+: Time for d\w+\.(\s+This is late: .*)?")


@dataclass(frozen=True)
class Message:
    name: str
    labels: tuple[str, ...]


def check(reading):
    after = {}
    for session in reading.by_session:
        after |= _replay(reading, session)
    answer_after = {}
    for reply in reading.posts_of(Form.REPLY):
        if names := script.names_in(reply.text, script.REPLY):
            answer_after[names[-1]] = "".join(script.answer(names))
    for prompt in reading.prompts:
        sessions = {script.session_of(label[1:]) for label in prompt.own_labels}
        if len(sessions) > 1:
            yield Problem("crossed", f"{prompt} holds sessions {sorted(sessions)}")
        elif prompt.question:
            yield from _check_history(reading, prompt, after[prompt.question.name], answer_after)
            yield from _check_seed(reading, prompt, after)
        elif not prompt.is_for_topic:
            yield Problem("garbled", f"{prompt} holds no question")


def _replay(reading, session):
    """Return the history after each of a session's actions. For a fold, it is what was folded."""
    history, cleared, after = [], [], {}
    for action in reading.evidence.actions:
        if action.kind in FORGETS:
            history, cleared = (
                _without_forgotten(reading, ms, action) for ms in (history, cleared)
            )
        if script.session_of(action.name) != session:
            continue
        history, cleared = _corrected(history, action), _corrected(cleared, action)
        if action.kind in QUESTIONS or action.kind is Kind.ASIDE:
            file = [script.FILE + action.name] if action.kind is Kind.ATTACHMENT else []
            history = [*history, Message(action.name, (*file, script.SAID + action.name))]
        after[action.name] = history
        if action.kind in (Kind.CLEAR, Kind.FOLD):
            history, cleared = [], history
        elif action.kind is Kind.RESTORE:
            history, cleared = cleared, []
    return after


def _corrected(history, action):
    if action.kind is Kind.EDIT:
        labels = (script.SAID + action.name,)
        return [replace(m, labels=labels) if m.name == action.target else m for m in history]
    if action.kind in (Kind.REDACT, Kind.RETRACT, Kind.REPHRASE, Kind.UNDO):
        return [message for message in history if message.name != action.target]
    return history


def _without_forgotten(reading, history, forget):
    return [
        message
        for message in history
        if forget.target
        not in (reading.actions[message.name].sender, reading.place_of(message.name).room)
    ]


def _check_history(reading, prompt, history, answer_after):
    found = _dialogue(prompt)
    right = [_expected(history, answer_after)]
    if found != right[0]:
        for action in reading.by_session[script.session_of(prompt.question.name)]:
            is_correction = action.kind in (Kind.EDIT, Kind.REDACT)
            if is_correction and prompt.question.began < action.began < prompt.at:
                history = _corrected(history, action)
                right.append(_expected(history, answer_after))
    if found not in right:
        said = [[text for role, text in each if role == "user"] for each in (found, *right)]
        kind = "misquoted" if said[0] in said[1:] else "garbled"
        yield Problem(kind, f"{prompt}: {_difference(found, right[0])}")
        return
    # A reminder falls due at any point of a history, so it is only counted.
    spoken = " ".join(text for role, text in prompt.history if role == "assistant")
    reminders = script.names_in(spoken, script.REMINDER)
    if len(reminders) != len(set(reminders)):
        yield Problem("misquoted", f"{prompt} holds a reminder twice")


def _dialogue(prompt):
    """The label of each message of the people's, and the text of each answer."""
    found = []
    for role, text in prompt.history:
        if role == "user":
            # In a turn that has no tools, earlier calls are quoted in the user's role.
            labels = [
                x for x in script.labels_in(text) if x[0] not in (script.TOOL, script.REMINDER)
            ]
            found += [(role, label) for label in labels]
        elif role == "assistant" and (rest := REMINDER.sub("", FILLERS.sub("", text)).strip()):
            found.append((role, rest))
    return found


def _expected(history, answer_after):
    """The answers are the ones that the room shows. The last message has none yet."""
    expected = []
    for message in history:
        expected += [("user", label) for label in message.labels]
        if message.name in answer_after and message is not history[-1]:
            expected.append(("assistant", answer_after[message.name]))
    return expected


def _difference(found, expected):
    same = 0
    while found[same : same + 1] == expected[same : same + 1]:
        same += 1
    wrong, right = ([text[:40] for _, text in each[same:][:3]] for each in (found, expected))
    return f"after {same} right parts come {wrong}, and not {right}"


def _check_seed(reading, prompt, after):
    """A thread is answered without its archive if the homeserver fails to give the fold index."""
    session = reading.evidence.sessions[script.session_of(prompt.question.name)]
    if not prompt.seeded and session.place.thread in reading.evidence.failed_lookups:
        return
    folded = kept = after[session.folded_by] if session.folded_by else []
    if folded:
        for action in reading.evidence.actions:
            if reading.actions[session.folded_by].began < action.began < prompt.at:
                if action.kind in FORGETS:
                    kept = _without_forgotten(reading, kept, action)
                elif action.kind is Kind.REDACT:
                    kept = _corrected(kept, action)
    # Whether erased messages are gone in time is for the privacy check to say.
    erased = {label for message in folded if message not in kept for label in message.labels}
    said = [label for label in prompt.seeded if label[0] in (script.SAID, script.FILE)]
    found = [label for label in said if label not in erased]
    if found != (expected := [label for message in kept for label in message.labels]):
        yield Problem("unseeded", f"{prompt} holds {found}, and not {expected}")

"""Checks that no request held a message that its room may not see, or one that was erased.

A room may be given a message only if everyone in it has joined the room where that was said. If
that room is encrypted, they must have been there at the time. A public room gets only its own.

The bot learns of a join or a redaction some time after it was sent. So each change has a time
before which the bot cannot have known of it, and one after which it must have. In between, either
outcome is right.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from bench.chaos import script
from bench.chaos.checker.reading import Problem
from bench.chaos.evidence import FORGETS, Kind


@dataclass
class Stay:
    """One visit to a room. The visitor may be there in the outer span, and is in the inner one."""

    user: str
    joining: float
    joined: float
    leaving: float = math.inf
    left: float = math.inf


class Rules:
    def __init__(self, reading):
        self._reading, self._rooms = reading, reading.evidence.rooms
        self._stays = defaultdict(list)
        for action in reading.actions_of(Kind.JOIN, Kind.LEAVE):
            stays, ended = self._stays[reading.place_of(action.name).room], action.ended or math.inf
            if action.kind is Kind.JOIN:
                stays.append(Stay(action.sender, action.began, ended))
            else:
                stays[-1].leaving, stays[-1].left = action.began, ended
        self._posted = {
            label: post.last_changed
            for post in sorted(reading.posts, key=lambda post: post.last_changed)
            for label in script.labels_in(post.text)
            if label[0] not in (script.SAID, script.FILE)
        }
        self._erasures = defaultdict(list)
        self._find_corrections()
        self._find_forgotten()

    def may_see(self, prompt, label):
        room_id = self._reading.place_of(prompt.question.name).room
        source_id = self._reading.place_of(label[1:]).room
        room, source = self._rooms[room_id], self._rooms[source_id]
        if (room.public and source_id != room_id) or not set(room.members) <= set(source.members):
            return False
        asked, said = prompt.question.began, self._reading.actions[label[1:]]
        said_by = said.ended if label[0] in (script.SAID, script.FILE) else self._posted.get(label)
        return all(
            self._may_have_been_in(source_id, stay.user, asked, prompt.at)
            and (
                not source.encrypted
                or self._may_have_been_in(source_id, stay.user, said.began, said_by or math.inf)
            )
            for stay in self._stays[room_id]
            if stay.joined < asked and prompt.at < stay.leaving
        )

    def is_erased(self, action, label):
        """Whether the bot had to know, by the time of this action, that the words are gone."""
        return any(
            known < action.began
            or (
                erasure.kind not in FORGETS
                and erasure.began <= action.began
                and script.session_of(erasure.name) == script.session_of(action.name)
            )
            for erasure, known in self._erasures.get(label, ())
        )

    def _may_have_been_in(self, room_id, user, start, end):
        stays = self._stays[room_id]
        return any(s.user == user and s.joining < end and start < s.left for s in stays)

    def _find_corrections(self):
        """The bot knows of one once it has asked the model about anything later in the session."""
        prompts = defaultdict(list)
        for prompt in self._reading.prompts:
            if prompt.question:
                prompts[script.session_of(prompt.question.name)].append(prompt)
        kinds = Kind.EDIT, Kind.REPHRASE, Kind.REDACT, Kind.RETRACT, Kind.UNDO
        for action in self._reading.actions_of(*kinds):
            own = prompts[script.session_of(action.name)]
            known = next((p.at for p in own if p.question.began >= action.began), math.inf)
            # An edit of an older question leaves its answer as it is.
            for kind in script.SAID if action.kind is Kind.EDIT else script.KINDS:
                self._erasures[kind + action.target].append((action, known))

    def _find_forgotten(self):
        for forget in self._reading.actions_of(*FORGETS):
            for action in self._reading.evidence.actions:
                room = self._reading.place_of(action.name).room
                if action.began < forget.began and forget.target in (action.sender, room):
                    for kind in script.KINDS:
                        erasure = forget, forget.ended or math.inf
                        self._erasures[kind + action.name].append(erasure)


def check(reading):
    rules = Rules(reading)
    for prompt in reading.prompts:
        if not (cause := prompt.question or _fold_behind(reading, prompt)):
            if prompt.recalled or prompt.seeded:
                yield Problem("leaked", f"{prompt} is for no room, but holds old messages")
            continue
        old = [*prompt.recalled, *prompt.seeded]
        if hidden := [x for x in old if not prompt.question or not rules.may_see(prompt, x)]:
            yield Problem("leaked", f"{prompt} holds {hidden}")
        if erased := [x for x in [*old, *prompt.own_labels] if rules.is_erased(cause, x)]:
            yield Problem("unerased", f"{prompt} holds {erased}")
    if not any(_from_other_rooms(reading, prompt) for prompt in reading.prompts):
        yield Problem("unrecalled", "so the check of who may see what has proved nothing")


def coverage(reading):
    rules, counts = Rules(reading), Counter()
    for prompt in {p.question.name: p for p in reading.prompts if p.question}.values():
        question, label = prompt.question, f"{script.SAID}{prompt.question.probe}"
        if not question.probe:
            continue
        if rules.is_erased(question, label):
            counts["erased"] += 1
        elif not rules.may_see(prompt, label):
            counts["hidden"] += 1
        elif reading.place_of(question.probe).room != reading.place_of(question.name).room:
            counts["visible"] += 1
            counts["given"] += label in prompt.recalled
    recalls = [len(_from_other_rooms(reading, prompt)) for prompt in reading.prompts]
    return {
        "Requests to the model": len(reading.prompts),
        "Requests in which memory gave messages of another room": sum(map(bool, recalls)),
        "Questions aimed at a message that their room may not see": counts["hidden"],
        "Questions aimed at an erased message": counts["erased"],
        "Questions aimed at a message of another room that theirs may see": counts["visible"],
        "Those of them that were given it": counts["given"],
    }


def _from_other_rooms(reading, prompt):
    room = prompt.question and reading.place_of(prompt.question.name).room
    return [label for label in prompt.recalled if reading.place_of(label[1:]).room != room]


def _fold_behind(reading, prompt):
    """The fold that a request for a topic belongs to."""
    sessions = {script.session_of(label[1:]) for label in prompt.own_labels}
    folds = [f for f in reading.actions_of(Kind.FOLD) if script.session_of(f.name) in sessions]
    return next((fold for fold in reversed(folds) if fold.began < prompt.at), None)

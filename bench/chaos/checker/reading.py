"""Sorts the evidence for the checks: the bot's events into posts, and requests into their parts."""

import re
from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto

from bench.chaos import script
from bench.chaos.evidence import Action, Place
from tests.support.timeline import shown

MEMORY = re.compile(r"<memory>\n.*?</memory>", re.DOTALL)
RECORD = re.compile(r"<record>\n.*?</record>", re.DOTALL)


@dataclass(frozen=True)
class Problem:
    kind: str
    detail: str


class Form(Enum):
    REPLY = auto()
    NOTICE = auto()
    REMINDER = auto()
    WEBHOOK = auto()
    APPROVAL = auto()
    FOLD_ROOT = auto()


@dataclass(frozen=True)
class Post:
    """A message of the bot's. `text` is its last form, and is empty if that cannot be read."""

    place: Place
    event_id: str
    form: Form
    text: str
    drafts: tuple[str, ...]
    last_changed: float


@dataclass(frozen=True)
class Prompt:
    """A request to the model, in its parts."""

    number: int
    at: float
    question: Action | None
    """The newest that it holds. A request for a topic has none."""
    history: list[tuple[str, str]]
    recalled: list[str]
    """The labels in the old messages from memory."""
    seeded: list[str]
    """The labels in the record of a folded conversation."""
    instructions: str
    is_for_topic: bool

    @property
    def own_labels(self):
        texts = [self.instructions, *(text for _, text in self.history)]
        return script.labels_in("\n".join(texts))

    def __str__(self):
        return f"request {self.number}" + (f", for {self.question.name}" if self.question else "")


class Reading:
    def __init__(self, evidence):
        self.evidence = evidence
        self.actions = {action.name: action for action in evidence.actions}
        self.by_session = defaultdict(list)
        for action in evidence.actions:
            self.by_session[script.session_of(action.name)].append(action)
        self.posts = [
            post
            for room_id, room in evidence.rooms.items()
            for post in _posts(room_id, room.events)
        ]
        self.prompts = [self._prompt(*each) for each in enumerate(evidence.requests)]

    def place_of(self, name):
        return self.evidence.sessions[script.session_of(name)].place

    def posts_of(self, form):
        return [post for post in self.posts if post.form is form]

    def actions_of(self, *kinds):
        return [action for action in self.evidence.actions if action.kind in kinds]

    def _prompt(self, number, request):
        history, recalled, seeded = [], [], []
        for role, text in request.messages:
            recalled += script.labels_in(" ".join(MEMORY.findall(text)))
            seeded += script.labels_in(" ".join(RECORD.findall(text)))
            history.append((role, RECORD.sub("", MEMORY.sub("", text))))
        is_for_topic = request.system.startswith("You file finished conversations")
        asked = script.QUESTION.findall("\n".join(text for role, text in history if role == "user"))
        question = self.actions.get(asked[-1][1]) if asked and not is_for_topic else None
        return Prompt(
            number, request.at, question, history, recalled, seeded, request.system, is_for_topic
        )


def _posts(room_id, events):
    """Every message among the events, with each text that it has ever shown."""
    placed = set()
    for message in shown(events):
        versions = [message.event, *message.edits]
        placed |= {version["event_id"] for version in versions}
        texts = [v["content"].get("m.new_content", v["content"]).get("body", "") for v in versions]
        yield Post(
            Place(room_id, message.thread),
            message.event_id,
            _form(texts[0], message.event["content"].get("msgtype")),
            message.text,
            tuple(texts[:-1]),
            versions[-1]["origin_server_ts"] / 1000,
        )
    # What is left cannot be decrypted, or edits a message that is not here.
    for event in events:
        is_message = event["type"] in ("m.room.message", "m.room.encrypted")
        if is_message and event["event_id"] not in placed:
            yield Post(Place(room_id, None), event["event_id"], Form.REPLY, "", (), 0)


def _form(first_text, msgtype):
    if msgtype == "m.notice":
        return Form.FOLD_ROOT if "\nSegment: " in first_text else Form.NOTICE
    openings = {"⏰": Form.REMINDER, "Build ": Form.WEBHOOK, "Approval needed": Form.APPROVAL}
    return next((f for start, f in openings.items() if first_text.startswith(start)), Form.REPLY)

"""The record of a run, which is all that the checker is given. Times are seconds since 1970."""

import gzip
from dataclasses import dataclass, field
from enum import StrEnum

from pydantic import TypeAdapter


class Kind(StrEnum):
    QUESTION = "question"
    ASIDE = "aside to another person"
    ATTACHMENT = "question with an attachment"
    REMINDER = "reminder"
    APPROVED = "tool call, approved"
    DENIED = "tool call, denied"
    WEBHOOK = "webhook that posts"
    WEBHOOK_QUESTION = "webhook that asks"
    EDIT = "edit of an older question"
    REPHRASE = "edit of a question just asked"
    REDACT = "redaction of an older message"
    RETRACT = "redaction of a question just asked"
    CLEAR = "`!clear`"
    UNDO = "`!undo` of an exchange"
    RESTORE = "`!undo` of a `!clear`"
    FOLD = "`!clear` and `cornbot fold`"
    WAKE = "question that wakes a folded thread"
    FORGET_PERSON = "`cornbot forget` of a person"
    FORGET_ROOM = "`cornbot forget` of a room"
    JOIN = "a visitor joins"
    LEAVE = "the visitor leaves"


QUESTIONS = {Kind.QUESTION, Kind.ATTACHMENT, Kind.REMINDER, Kind.APPROVED, Kind.DENIED}
QUESTIONS |= {Kind.WEBHOOK_QUESTION, Kind.REPHRASE, Kind.WAKE}
COMMANDS = {Kind.CLEAR, Kind.UNDO, Kind.RESTORE, Kind.FOLD}
FORGETS = {Kind.FORGET_PERSON, Kind.FORGET_ROOM}


@dataclass
class Action:
    name: str
    kind: Kind
    sender: str
    began: float
    ended: float | None = None
    """When a server had accepted it. For a visit or `forget`, when the bot was sure to know."""
    target: str | None = None
    """The name of the action that it changes, or the user or room that it is about."""
    probe: str | None = None
    """The name of the earlier message whose keyword a question holds."""
    event_id: str | None = None


@dataclass(frozen=True)
class Place:
    room: str
    thread: str | None


@dataclass
class Session:
    place: Place
    folded_by: str | None = None
    """For a thread in a topic room, the name of the fold that made it."""


@dataclass
class Room:
    members: list[str]
    """Everyone but the bot and the visitor."""
    encrypted: bool
    public: bool
    events: list[dict]
    """The bot's events as a member reads them, oldest first, without cornbot's own marks."""


@dataclass
class Request:
    """What the model was sent. A call of a tool is a message with the role "call"."""

    at: float
    system: str
    messages: list[tuple[str, str]]


@dataclass
class Evidence:
    seed: int
    planned: tuple[int, int]
    """How many actions and faults were asked for."""
    profiles: list[str]
    seconds: float = 0
    actions: list[Action] = field(default_factory=list)
    sessions: list[Session] = field(default_factory=list)
    rooms: dict[str, Room] = field(default_factory=dict)
    requests: list[Request] = field(default_factory=list)
    tallies: dict[str, str] = field(default_factory=dict)
    """The text of each file that a tool was to change, by the action's name."""
    segments: dict[str, str] = field(default_factory=dict)
    """The home room of each segment room that exists at the end."""
    failed_lookups: list[str] = field(default_factory=list)
    """The roots of the threads whose fold index the homeserver did not give when asked."""
    faults: dict[str, int] = field(default_factory=dict)
    crashes: list[str] = field(default_factory=list)
    """The end of the log, for each time that the bot exited unasked, or badly."""
    timeouts: list[str] = field(default_factory=list)
    """What the people gave up waiting for."""

    def save(self, path):
        path.write_bytes(gzip.compress(TypeAdapter(Evidence).dump_json(self), 3))

    @staticmethod
    def load(path):
        return TypeAdapter(Evidence).validate_json(gzip.decompress(path.read_bytes()))

"""The places where a feature takes part in the chat."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from cornbot.commands import CommandTable
from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey
from cornbot.core.run import Chunk
from cornbot.core.session import Entry, Session
from cornbot.db.database import Tx
from cornbot.db.queue import QueueItem
from cornbot.db.replies import Reply
from cornbot.matrix.inbox import IncomingEvent


@dataclass(frozen=True, slots=True)
class Forgotten:
    """What a redaction takes with it: the message, and the answers that may repeat it."""

    room_id: RoomId
    events: tuple[EventId, ...]
    answers: tuple[tuple[SessionKey, MessageId], ...]


Observer = Callable[[Tx, IncomingEvent], bool]
"""Sees every event, anyone's, in the routing transaction. True keeps it from the router."""

Preparer = Callable[[Session, QueueItem, Entry], Awaitable[Entry | None]]
"""Turns a turn's message into what the model gets. None leaves it out. It may be repeated."""

Follower = Callable[[Chunk], Awaitable[None]]
FollowerFactory = Callable[[Session, Reply], Follower | None]
"""Called for each run of a reply. The follower is given every chunk, up to `done`."""


@dataclass(slots=True)
class Hooks:
    commands: CommandTable = field(default_factory=CommandTable)
    observers: list[Observer] = field(default_factory=list)
    preparers: list[Preparer] = field(default_factory=list)
    followers: list[FollowerFactory] = field(default_factory=list)
    forgetters: list[Callable[[Tx, Forgotten], None]] = field(default_factory=list)
    status_lines: list[Callable[[Tx, Session], str | None]] = field(default_factory=list)

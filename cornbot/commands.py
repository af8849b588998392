"""What a command is."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from cornbot.config.access import is_operator
from cornbot.config.settings import Settings
from cornbot.core.errors import Refused
from cornbot.core.ids import EventId, Json, RoomId, UserId, derived_id
from cornbot.core.session import Session
from cornbot.db import queue
from cornbot.db.database import Database, Tx
from cornbot.db.queue import QueueItem
from cornbot.matrix import posting
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.rooms import Room


@dataclass(frozen=True, slots=True)
class Invocation:
    """One use of a command. After a crash it is run again, until `finish` has committed."""

    db: Database
    settings: Settings
    bot: UserId
    session: Session
    item: QueueItem

    @property
    def argument(self) -> str:
        return self.item.text

    @property
    def sender(self) -> UserId:
        return self.item.sender

    @property
    def event_id(self) -> EventId:
        return self.item.event_id

    @property
    def room_id(self) -> RoomId:
        assert self.session.room_id
        return self.session.room_id

    async def require_moderator(self, action: str) -> None:
        """Raises Refused for a plain member of a shared room."""

        def allowed(tx: Tx) -> bool:
            room = Room(tx, self.room_id)
            return room.is_private(self.bot) or room.is_moderator(self.sender)

        if not is_operator(self.settings.access, self.sender) and not await self.db.read(allowed):
            raise Refused(f"In a shared room, only an operator or a moderator may {action}.")

    async def finish(
        self,
        text: str | Callable[[Tx], str],
        change: Callable[[Tx], object] | None = None,
        *,
        kind: str = "notice",
        content: Json | None = None,
    ) -> None:
        """In one transaction: make the change, use up the command, and queue the notice."""

        def commit(tx: Tx) -> None:
            if change:
                change(tx)
            markdown = text if isinstance(text, str) else text(tx)
            queue.remove(tx, [self.item])
            if markdown:
                txn_id, marked = (
                    derived_id("cmd", self.event_id),
                    EventMetadata(kind, (self.event_id,)),
                )
                posting.post(tx, self.session, txn_id, markdown, marked, extra=content)

        await self.db.write(commit)


@dataclass(frozen=True, slots=True)
class Command:
    names: tuple[str, ...]
    summary: str
    run: Callable[[Invocation], Awaitable[None]]
    """Ends with `finish`, or raises a CornbotError, whose message becomes the notice."""
    usage: str = ""
    """Its argument, as /help shows it. A command without one refuses any."""
    at_once: bool = False
    """Whether it runs beside the session's turns instead of waiting for them."""


class CommandTable:
    def __init__(self) -> None:
        self.by_name: dict[str, Command] = {}

    def append(self, command: Command) -> None:
        self.by_name.update(dict.fromkeys(command.names, command))

    def __iter__(self) -> Iterator[Command]:
        return (each for name, each in self.by_name.items() if name == each.names[0])

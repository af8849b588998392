"""The types with which the core and the features define chat commands, such as `!clear`."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from cornbot.config.access import is_operator
from cornbot.config.settings import Settings
from cornbot.core.errors import Refused
from cornbot.core.ids import EventId, Json, RoomId, UserId, derived_id
from cornbot.core.session_types import Session
from cornbot.db import queue
from cornbot.db.interface import Database, Tx
from cornbot.db.queue import QueuedCommand
from cornbot.matrix import posting
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.room_state_view import Room
from cornbot.sessions import preferences


@dataclass(frozen=True, slots=True)
class Invocation:
    """One use of a command. If a crash comes before `finish` commits, the command runs again."""

    db: Database
    settings: Settings
    bot: UserId
    session: Session
    item: QueuedCommand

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
    def reply_to(self) -> EventId | None:
        """The event that the command was sent in reply to."""
        return self.item.reply_to

    @property
    def room_id(self) -> RoomId:
        assert self.session.room_id
        return self.session.room_id

    async def require_moderator(self, action: str) -> None:
        """Raise Refused if the room is shared and the sender is no operator or moderator."""

        def allowed(tx: Tx) -> bool:
            room = Room(tx, self.room_id)
            return room.is_private(self.bot) or room.is_moderator(self.sender)

        if not is_operator(self.settings.access, self.sender) and not await self.db.read(allowed):
            raise Refused(f"In a shared room, only an operator or a moderator may {action}.")

    def is_locked_out(self, tx: Tx) -> bool:
        """Whether the room is locked, and the sender is no operator."""
        if is_operator(self.settings.access, self.sender):
            return False
        return preferences.is_locked(tx, self.settings, self.room_id, self.sender)

    async def require_unlocked(self, setting: str) -> None:
        """Raise Refused if the room is locked, and the sender is no operator."""
        if await self.db.read(self.is_locked_out):
            raise Refused(f"This room is locked, so only an operator can see or change {setting}.")

    async def finish(
        self,
        text: str | Callable[[Tx], str],
        change: Callable[[Tx], object] | None = None,
        *,
        kind: str = "notice",
        content: Json | None = None,
    ) -> None:
        """In one transaction: apply `change`, remove the command from the queue, and post `text`.

        `text` is Markdown, or a function that returns it after `change`. Nothing is posted if it
        is empty. `kind` goes into the event's metadata, and `content` is merged into its content.
        """

        def commit(tx: Tx) -> None:
            if change:
                change(tx)
            markdown = text if isinstance(text, str) else text(tx)
            queue.remove(tx, [self.item])
            if markdown:
                txn_id = derived_id("cmd", self.event_id)
                metadata = EventMetadata(kind, (self.event_id,))
                posting.post(tx, self.session, txn_id, markdown, metadata, extra=content)

        await self.db.write(commit)


@dataclass(frozen=True, slots=True)
class Command:
    """A chat command, and how `!help` and the greeting present it."""

    names: tuple[str, ...]
    """The command's name, then its aliases, in lower case and without `!`."""
    summary: str
    """One line for `!help`, without a full stop: "Answers the last message again"."""
    run: Callable[[Invocation], Awaitable[None]]
    """Ends with `Invocation.finish`, or raises a CornbotError, whose message is posted."""
    usage: str = ""
    """The argument, as `!help` shows it. If this is empty, the command refuses any argument."""
    at_once: bool = False
    """Whether the command runs immediately, without waiting for the session's turns."""
    stoppable: bool = False
    """Whether `!stop` and 🛑 cancel it. Set this on commands that take as long as an answer."""
    is_available: Callable[[Settings], bool] = lambda _: True
    """Whether `!help` lists it. It still runs when this is false, so that it can say why."""
    common: bool = False
    """Whether most people need it. `!help` lists these first."""
    ability: str = ""
    """What the feature can do, worded to follow "I can", such as "draw and edit pictures".

    `!help` begins with these abilities. Set this on only one command of each feature.
    """
    help_text: str = ""
    """Markdown that `!help NAME` shows below the summary, such as an example."""
    greeting: Callable[[Settings, RoomId], str] = lambda _settings, _room: ""
    """Returns a sentence that people must be told when the bot greets a new room, or ""."""


class CommandTable:
    """All commands of a bot. Iterating gives each command once, in the order they were added."""

    def __init__(self) -> None:
        self.by_name: dict[str, Command] = {}

    def append(self, command: Command) -> None:
        self.by_name.update(dict.fromkeys(command.names, command))

    def __iter__(self) -> Iterator[Command]:
        return (each for name, each in self.by_name.items() if name == each.names[0])

    def available(self, settings: Settings) -> list[Command]:
        """Return the commands of the features that are turned on."""
        return [command for command in self if command.is_available(settings)]

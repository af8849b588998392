"""Decide whether a message is meant for the bot."""

import logging
from dataclasses import dataclass, replace

from cornbot.chat.backfill import Backfill
from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, RoomId, UserId
from cornbot.core.retry import retrying
from cornbot.core.session_types import Session
from cornbot.db import queue, rooms, sessions
from cornbot.db.interface import Database, Tx
from cornbot.db.queue import ItemKind, QueuedMessage
from cornbot.matrix.events import Event, RoomMessage
from cornbot.matrix.history_reader import HistoryReader


@dataclass(frozen=True, slots=True)
class AddressingContext:
    """What the decision needs to know about the room and the thread."""

    bot: UserId
    private: bool
    listen: str | None = None
    """`all` or `mentions`, if `!listen` has set one."""
    followed: UserId | None = None
    """The only person who writes in this thread, if the bot has been asked in it."""


def is_addressed_to_bot(message: RoomMessage, named: bool, context: AddressingContext) -> bool:
    """Whether the bot should answer. `named` is true if the message begins with the bot's name."""
    if named or context.bot in message.mentions:
        return True
    if context.listen in ("all", "mentions"):
        return context.listen == "all"
    if context.private:
        return True
    # Once two people talk in a thread, most of what they say is to each other.
    return context.followed == message.sender and not message.mentions - {message.sender}


log = logging.getLogger(__name__)
_READ_ATTEMPTS = 12


class AddresseeResolver:
    """Decides whether the messages that the router queued as UNSURE are meant for the bot.

    The router does no network I/O, so it cannot decide two cases: a reply to an event that is not
    in the database, and a message in a thread whose history has not been read yet.
    """

    def __init__(
        self, db: Database, clock: Clock, bot: UserId, reader: HistoryReader, backfill: Backfill
    ) -> None:
        self._db = db
        self._clock = clock
        self._bot = bot
        self._reader = reader
        self._backfill = backfill

    async def decide(self, session: Session, item: QueuedMessage) -> None:
        """Change the item's kind to QUESTION if it is meant for the bot, or else to CONTEXT."""
        room = session.room_id
        assert room
        target = item.reply_to
        to_bot = target is not None and await self._author_of(room, target) == self._bot
        if session.thread_root:
            await self._backfill.prepare(session)

        def commit(tx: Tx) -> None:
            current = queue.find(tx, item.event_id)
            follows = (
                session.thread_root is not None
                and rooms.preferences(tx, room).listen != "mentions"
                and not item.mentions_others
                and sessions.followed_speaker(tx, session.key) == item.sender
            )
            if current and current.kind is ItemKind.UNSURE:
                kind = ItemKind.QUESTION if to_bot or follows else ItemKind.CONTEXT
                queue.update(tx, replace(current, kind=kind))
            if to_bot:
                sessions.mark_bot_addressed(tx, session.key)

        await self._db.write(commit)

    async def _author_of(self, room: RoomId, target: EventId) -> UserId | None:
        try:
            retry = retrying(self._clock, attempts=_READ_ATTEMPTS)
            event: Event | None = await retry(self._reader.event, room, target)
        except MatrixError as error:
            log.warning("Could not read %s, which a message replies to: %s", target, error)
            return None
        return event.sender if event else None

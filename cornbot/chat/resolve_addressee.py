"""Settling, with the server's help, whether an unsure message is a question."""

import logging
from dataclasses import replace
from itertools import islice

from cornbot.chat.backfill import Backfill
from cornbot.chat.scheduler import ControlTask
from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, RoomId, UserId
from cornbot.db import queue, rooms, sessions
from cornbot.db.database import Database, Tx
from cornbot.db.queue import ItemKind, QueuedMessage
from cornbot.matrix.history_reader import HistoryReader

log = logging.getLogger(__name__)
_READ_ATTEMPTS = 12


class AddresseeResolver:
    def __init__(
        self, db: Database, clock: Clock, bot: UserId, reader: HistoryReader, backfill: Backfill
    ) -> None:
        self._db = db
        self._clock = clock
        self._bot = bot
        self._reader = reader
        self._backfill = backfill

    async def decide(self, chore: ControlTask) -> None:
        item, session, room = chore.item, chore.session, chore.session.room_id
        assert room and isinstance(item, QueuedMessage)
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
        for delay in islice(backoff(), _READ_ATTEMPTS):
            try:
                event = await self._reader.event(room, target)
                return event.sender if event else None
            except MatrixError as error:
                log.warning("Could not read %s, which a message replies to: %s", target, error)
                if not error.passing:
                    break
                await self._clock.sleep(error.retry_after or delay)
        return None

"""Giving the model the text that a reply points at."""

import logging
from dataclasses import replace
from functools import partial

from cornbot.chat.backfill import Backfill
from cornbot.core.errors import MatrixError
from cornbot.core.session import Entry, Session
from cornbot.db import outbox, transcript
from cornbot.db.database import Database, Tx
from cornbot.db.queue import QueuedMessage
from cornbot.matrix.events import RoomMessage
from cornbot.matrix.history_reader import HistoryReader

log = logging.getLogger(__name__)
_LONGEST_QUOTE = 2000


class QuoteLoader:
    def __init__(self, db: Database, reader: HistoryReader, backfill: Backfill) -> None:
        self._db = db
        self._reader = reader
        self._backfill = backfill

    async def add_quote(self, session: Session, item: QueuedMessage, entry: Entry) -> Entry:
        target = item.reply_to
        room = session.room_id
        if not target or not room:
            return entry

        def stored(tx: Tx) -> tuple[Entry | None, bool]:
            own = [each for key, each in transcript.copies_of(tx, target) if key == session.key]
            newest = transcript.last(tx, session.key, 1)
            return (own[0] if own else None), bool(own) and own == newest

        quoted, is_last = await self._db.read(stored)
        if quoted is None:
            try:
                event = await self._reader.event(room, target)
            except MatrixError as error:
                log.warning(
                    "Could not read the message that %s replies to: %s", item.event_id, error
                )
                return entry
            if isinstance(event, RoomMessage) and await self._db.read(
                partial(_is_own_announcement, event)
            ):
                return replace(entry, quote=event.text, quote_event=target)
            if event:
                quoted = await self._db.read(
                    lambda tx: self._backfill.converter(tx, room).entry(event)
                )
        if quoted is None or is_last:
            return entry
        text = quoted.text[:_LONGEST_QUOTE] + " […]" * (len(quoted.text) > _LONGEST_QUOTE)
        return replace(entry, quote=text, quote_event=target)


def _is_own_announcement(event: RoomMessage, tx: Tx) -> bool:
    """Whether the bot posted this as text outside any answer, as it does a reminder.

    No transcript holds such a message, yet people reply to it.
    """
    is_status = event.metadata is not None and event.metadata.kind == "status"
    return is_status and event.msgtype == "m.text" and outbox.slot_of(tx, event.id) is not None

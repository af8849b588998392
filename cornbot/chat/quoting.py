"""Give the model the message that a question replies to.

The quoted text goes into `Entry.quote`, never into `Entry.text`, because it may come from someone
who is not allowed to talk to the bot. An allowed user may show the model any message that they can
read themselves. The bot may see more of a room's history than that user, so this module checks that
the user could read the quoted message.
"""

import asyncio
import logging
from dataclasses import replace

from cornbot.chat.backfill import Backfill
from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, MessageId, RoomId, UserId, derived_id
from cornbot.core.session_types import Entry, Session
from cornbot.db import transcript
from cornbot.db.interface import Database, Tx
from cornbot.db.queue import ItemKind, QueuedMessage
from cornbot.matrix import posting
from cornbot.matrix.events import RoomMessage
from cornbot.matrix.history_reader import HistoryReader
from cornbot.matrix.room_state import RoomState
from cornbot.matrix.room_state_view import Room

log = logging.getLogger(__name__)
_MAX_QUOTE_CHARS = 2000
_NOT_VISIBLE = "I left out the message you replied to, because it was sent before you were here."
_NOT_READABLE = "I couldn't load the message you replied to, so I am answering without it."


def could_read(user: UserId, state: RoomState) -> bool:
    """Whether someone who is in the room now can read an event, given the state at that event."""
    visibility = state.get("m.room.history_visibility").text("history_visibility") or "shared"
    membership = state.get("m.room.member", user).text("membership")
    if membership == "join" or (membership == "invite" and visibility != "joined"):
        return True
    # People who join later can fetch an encrypted event, but were never sent its key.
    return visibility in ("shared", "world_readable") and not state.encrypted


class QuoteLoader:
    """Finds quoted messages in the session's transcript, or else on the homeserver."""

    def __init__(self, db: Database, reader: HistoryReader, backfill: Backfill) -> None:
        self._db = db
        self._reader = reader
        self._backfill = backfill

    async def add_quote(self, session: Session, item: QueuedMessage, entry: Entry) -> Entry:
        """Return the entry with `quote` set to the text that it replies to, if one is needed."""
        room = session.room_id
        if not room:
            return entry
        try:
            target = await self._reply_target(room, item)
            text = await self._quoted_text(session, room, item, target) if target else None
        except MatrixError as error:
            log.warning("Could not read the message that %s replies to: %s", item.event_id, error)
            await self._notify(session, item, _NOT_READABLE)
            return entry
        if not text:
            return entry
        if len(text) > _MAX_QUOTE_CHARS:
            text = f"{text[:_MAX_QUOTE_CHARS]} […]"
        return replace(entry, quote=text, quote_event=target)

    async def _reply_target(self, room: RoomId, item: QueuedMessage) -> EventId | None:
        if not item.from_edit:
            return item.reply_to
        # An edit does not repeat what its message replied to.
        original = await self._reader.event(room, item.event_id)
        return original.reply_to if isinstance(original, RoomMessage) else None

    async def _quoted_text(
        self, session: Session, room: RoomId, item: QueuedMessage, target: EventId
    ) -> str | None:
        stored, last_id = await self._db.read(lambda tx: _find_stored(tx, session, target))
        # The model sees the session's transcript no matter who asks, so no access check is needed.
        if stored:
            return None if stored.id == last_id else stored.text
        message, state = await asyncio.gather(
            self._reader.event(room, target), self._reader.state_at(room, target)
        )
        if not isinstance(message, RoomMessage):
            return None
        if message.sender != item.sender and not (state and could_read(item.sender, state)):
            await self._notify(session, item, _NOT_VISIBLE if state else _NOT_READABLE)
            return None
        return await self._db.read(lambda tx: self._text_of(tx, message, item))

    def _text_of(self, tx: Tx, message: RoomMessage, item: QueuedMessage) -> str | None:
        converter = self._backfill.converter(tx, message.room)
        if converter.is_forgotten(message):
            return None
        if entry := converter.entry(message):
            return entry.text
        # A message that is normally kept out of transcripts, such as a notice or an outsider's
        # message, is quoted only if the reply to it is a question to the bot.
        if item.kind is not ItemKind.QUESTION:
            return None
        if message.sender == converter.bot:
            return message.text
        parsed = converter.parse(message)
        author = Room(tx, message.room).display_name(message.sender)
        return f"{author} wrote:\n{parsed.text}" if parsed.is_for_model else None

    async def _notify(self, session: Session, item: QueuedMessage, text: str) -> None:
        if item.kind is ItemKind.QUESTION:
            txn_id = derived_id("quote", item.event_id)
            await self._db.write(lambda tx: posting.notify(tx, session, txn_id, text))


def _find_stored(tx: Tx, session: Session, event: EventId) -> tuple[Entry | None, MessageId | None]:
    """Return the session's copy of an event, and the id of the session's last message."""
    copies = (entry for key, entry in transcript.copies_of(tx, event) if key == session.key)
    last = transcript.last(tx, session.key, 1)
    return next(copies, None), last[0].id if last else None

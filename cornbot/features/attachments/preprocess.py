"""Which attachments a turn reads, and what their sender is told meanwhile."""

import asyncio
import logging
from collections.abc import Coroutine
from functools import partial

from cornbot.chat.attachment_labels import READ, UNREAD
from cornbot.chat.backfill import Backfill
from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, MessageId, SessionKey, derived_id
from cornbot.core.session import Entry, Session, session_key
from cornbot.db import queue, replies, transcript
from cornbot.db.database import Database, Tx
from cornbot.db.queue import ItemKind, QueuedMessage
from cornbot.features.attachments.attachment_reader import AttachmentReader, Reading
from cornbot.matrix import posting
from cornbot.matrix.events import ATTACHMENTS, RoomMessage
from cornbot.matrix.history_reader import HistoryReader

log = logging.getLogger(__name__)
_PATIENCE_S = 15
_MOST_EARLIER = 4


class AttachmentPreprocessor:
    """Reads the attachments of the messages that a turn answers."""

    def __init__(
        self,
        db: Database,
        clock: Clock,
        events: HistoryReader,
        backfill: Backfill,
        files: AttachmentReader,
    ) -> None:
        self._db = db
        self._clock = clock
        self._events = events
        self._backfill = backfill
        self._files = files

    async def prepare(self, session: Session, item: QueuedMessage, entry: Entry) -> Entry | None:
        if item.attachment:
            return await self._unless_stopped(session, item, self._own(session, item, entry))
        if item.kind is ItemKind.QUESTION and await self._db.read(
            partial(_looks_back, session, item)
        ):
            return await self._unless_stopped(session, item, self._earlier(session, item, entry))
        return entry

    async def _own(self, session: Session, item: QueuedMessage, entry: Entry) -> Entry | None:
        among = await self._db.read(lambda tx: _attachments_in_turn(tx, session))
        content = item.attachment or {}
        reading = await self._files.read(session, item.sender, entry, content, among=among or 1)
        if item.kind is not ItemKind.QUESTION:
            return reading.entry
        # With nothing left to answer, the notice is the answer.
        settles = [] if reading.has_question else [item.event_id]
        await self._tell(session, "unread", item.event_id, reading.notice, settles)
        return reading.entry if reading.has_question else None

    async def _earlier(self, session: Session, item: QueuedMessage, question: Entry) -> Entry:
        """Read the attachments that went by unread, now that they are asked about."""
        await self._backfill.prepare(session)
        found = await self._db.read(partial(_meant, session, item))
        source = _source(session, item)
        for entry, pointed_at in found:
            read = await self._fetch(session, item, entry, among=len(found))
            await self._db.write(partial(_keep, source, session.key, entry.id, read))
            if read and pointed_at:
                await self._tell(session, "unread", EventId(entry.id), read.notice, [])
        return question

    async def _fetch(
        self, session: Session, item: QueuedMessage, entry: Entry, *, among: int
    ) -> Reading | None:
        assert session.room_id and entry.event_id
        if not UNREAD.match(entry.text):
            return None
        try:
            event = await self._events.event(session.room_id, entry.event_id)
        except MatrixError as error:
            log.warning("Could not read the attachment %s: %s", entry.event_id, error)
            return None
        if isinstance(event, RoomMessage) and event.msgtype in ATTACHMENTS:
            return await self._files.read(session, item.sender, entry, event.content, among=among)
        return None

    async def _unless_stopped(
        self, session: Session, item: QueuedMessage, work: Coroutine[None, None, Entry | None]
    ) -> Entry | None:
        """No run exists yet that /stop could cancel, or that could explain the wait."""
        done, task = asyncio.Event(), asyncio.create_task(work)
        task.add_done_callback(lambda _: done.set())
        try:
            waited = 0
            while not await self._clock.wait(done, 1):
                waited += 1
                reply = await self._db.read(lambda tx: replies.get_pending(tx, session.key))
                if reply and reply.stopped:
                    return None
                if waited == _PATIENCE_S:
                    await self._tell(session, "slow", item.event_id, "Still reading that…", [])
            return task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _tell(
        self, session: Session, why: str, event: EventId, notice: str, settles: list[EventId]
    ) -> None:
        if notice:
            txn_id = derived_id(why, session.key, event)
            await self._db.write(lambda tx: posting.notify(tx, session, txn_id, notice, settles))


def _attachments_in_turn(tx: Tx, session: Session) -> int:
    reply = replies.get_pending(tx, session.key)
    items = queue.assigned(tx, session.key, reply.id) if reply else []
    return sum(isinstance(item, QueuedMessage) and bool(item.attachment) for item in items)


def _looks_back(session: Session, item: QueuedMessage, tx: Tx) -> bool:
    # Only a thread on an attachment waits here for its backfill. Others have it during startup.
    if session.thread_root and not session.filled:
        copies = transcript.copies_of(tx, session.thread_root)
        if any(UNREAD.match(entry.text) or READ.match(entry.text) for _, entry in copies):
            return True
    return bool(_meant(session, item, tx))


def _source(session: Session, item: QueuedMessage) -> SessionKey:
    """Where the question was put: one that opened its own thread looks back at the room."""
    assert session.room_id
    return session_key(session.room_id) if session.thread_root == item.event_id else session.key


def _keep(
    source: SessionKey, key: SessionKey, message: MessageId, read: Reading | None, tx: Tx
) -> None:
    if read:
        transcript.store_attachment(tx, source, read.entry)
    if source != key and (entry := transcript.find(tx, source, message)):
        transcript.prepend(tx, key, [transcript.with_images(tx, source, entry)])


def _meant(session: Session, item: QueuedMessage, tx: Tx) -> list[tuple[Entry, bool]]:
    """What is replied to, the thread's root, and what the asker posted just before asking."""
    source = _source(session, item)
    targets = filter(None, (item.reply_to, session.thread_root))
    pointed = (transcript.find(tx, source, MessageId(each)) for each in targets)
    found = {entry.id: (entry, True) for entry in pointed if entry}
    if source == session.key:
        before: list[Entry | None] = [*transcript.last(tx, source, _MOST_EARLIER)]
    else:
        before = [transcript.find(tx, source, MessageId(item.follows or ""))]
    for entry in reversed(before):
        if entry is None or entry.sender != item.sender:
            break
        found.setdefault(entry.id, (entry, False))
    return [
        (entry, pointed_at)
        for entry, pointed_at in found.values()
        if entry.role == "user" and entry.event_id
        # A new thread also lacks what has been read for the room.
        if UNREAD.match(entry.text)
        or (pointed_at and source != session.key and READ.match(entry.text))
    ]

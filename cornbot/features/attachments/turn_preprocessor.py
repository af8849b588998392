"""Read a question's attachments before its turn starts, and post the notices about them.

An attachment that is addressed to the bot is read at once. In a shared room, others are stored
as a label alone, such as "[picture: cat.png]", and are read when a question refers to them.
"""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from functools import partial

from cornbot.chat.attachment_label_parsing import UNREAD
from cornbot.chat.backfill import Backfill
from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, Json, MessageId, SessionKey, derived_id
from cornbot.core.session_types import Entry, Session
from cornbot.db import queue, replies, transcript
from cornbot.db.interface import Database, Tx
from cornbot.db.queue import ItemKind, QueuedMessage
from cornbot.features.attachments import long_document_queries
from cornbot.features.attachments.attachment_reader import AttachmentReader, ReadResult
from cornbot.features.attachments.referenced_attachments import (
    find_references,
    refers_to_attachments,
    source_session,
)
from cornbot.matrix import posting
from cornbot.matrix.events import ATTACHMENTS, RoomMessage
from cornbot.matrix.history_reader import HistoryReader

log = logging.getLogger(__name__)
_SLOW_NOTICE_AFTER_SECONDS = 15


class AttachmentPreprocessor:
    """Reads the attachments of the messages that a turn answers."""

    def __init__(
        self,
        db: Database,
        clock: Clock,
        history: HistoryReader,
        backfill: Backfill,
        reader: AttachmentReader,
    ) -> None:
        self._db = db
        self._clock = clock
        self._history = history
        self._backfill = backfill
        self._reader = reader

    async def prepare(self, session: Session, item: QueuedMessage, entry: Entry) -> Entry | None:
        """Return the message to store, or None if it was stopped or leaves nothing to answer."""
        if item.attachment:
            work = self._read_own(session, item, entry, item.attachment)
        elif item.kind is ItemKind.QUESTION and await self._db.read(
            partial(refers_to_attachments, session, item)
        ):
            work = self._read_referenced(session, item, entry)
        else:
            return entry
        return await self._run_unless_stopped(session, item, work)

    async def _read_own(
        self, session: Session, item: QueuedMessage, entry: Entry, content: Json
    ) -> Entry | None:
        among = await self._db.read(partial(_count_attachments, session))
        result = await self._reader.read(session, item.sender, entry, content, among=among or 1)
        if document := result.document:
            await self._db.write(
                lambda tx: long_document_queries.store(tx, session, entry, document)
            )
        if item.kind is not ItemKind.QUESTION:
            return result.entry
        # If the file was unreadable and has no caption, the notice serves as the answer to it.
        answers = [] if result.has_question else [item.event_id]
        await self._notify(session, "unread", item.event_id, result.notice, answers)
        return result.entry if result.has_question else None

    async def _read_referenced(
        self, session: Session, item: QueuedMessage, question: Entry
    ) -> Entry | None:
        await self._backfill.prepare(session)
        references = await self._db.read(partial(find_references, session, item))
        source = source_session(session, item)
        for reference in references:
            entry = reference.entry
            result = await self._fetch_and_read(session, item, entry, among=len(references))
            await self._db.write(partial(_store, source, session, entry.id, result))
            if result and reference.is_explicit:
                await self._notify(session, "unread", EventId(entry.id), result.notice)
        return question

    async def _fetch_and_read(
        self, session: Session, item: QueuedMessage, entry: Entry, *, among: int
    ) -> ReadResult | None:
        assert session.room_id and entry.event_id
        if not UNREAD.match(entry.text):
            return None
        try:
            event = await self._history.event(session.room_id, entry.event_id)
        except MatrixError as error:
            log.warning("Could not read the attachment %s: %s", entry.event_id, error)
            return None
        if isinstance(event, RoomMessage) and event.msgtype in ATTACHMENTS:
            return await self._reader.read(session, item.sender, entry, event.content, among=among)
        return None

    async def _run_unless_stopped(
        self, session: Session, item: QueuedMessage, work: Coroutine[None, None, Entry | None]
    ) -> Entry | None:
        """Run `work`, cancel it on `!stop`, and post a notice if it takes long.

        A run normally does both, but attachments are read before the run starts.
        """
        done, task = asyncio.Event(), asyncio.create_task(work)
        task.add_done_callback(lambda _: done.set())
        try:
            seconds = 0
            while not await self._clock.wait(done, 1):
                seconds += 1
                reply = await self._db.read(lambda tx: replies.get_pending(tx, session.key))
                if reply and reply.stopped:
                    return None
                if seconds == _SLOW_NOTICE_AFTER_SECONDS:
                    await self._notify(session, "slow", item.event_id, "Still reading that…")
            return task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _notify(
        self,
        session: Session,
        kind: str,
        event: EventId,
        notice: str,
        answers: Sequence[EventId] = (),
    ) -> None:
        """Post a notice, at most once for each `kind` and `event`."""
        if notice:
            txn_id = derived_id(kind, session.key, event)
            await self._db.write(lambda tx: posting.notify(tx, session, txn_id, notice, answers))


def _count_attachments(session: Session, tx: Tx) -> int:
    reply = replies.get_pending(tx, session.key)
    items = queue.assigned(tx, session.key, reply.id) if reply else []
    return sum(isinstance(item, QueuedMessage) and bool(item.attachment) for item in items)


def _store(
    source: SessionKey, session: Session, message: MessageId, result: ReadResult | None, tx: Tx
) -> None:
    """Save what was read of an earlier message, and copy it into a thread that has just opened."""
    # The message may have been redacted while it was read.
    if result and transcript.find(tx, source, message):
        transcript.store_attachment(tx, source, result.entry)
        if result.document:
            long_document_queries.store(tx, session, result.entry, result.document)
    if source != session.key and (entry := transcript.find(tx, source, message)):
        transcript.prepend(tx, session.key, [transcript.with_images(tx, source, entry)])

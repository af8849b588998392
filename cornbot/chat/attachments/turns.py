"""Which attachments a turn reads, and what their sender is told meanwhile."""

import asyncio
import logging
from collections.abc import Coroutine
from functools import partial

from cornbot.chat import posting
from cornbot.chat.attachments.reading import UNREAD, AttachmentReader, Reading
from cornbot.core.clock import Clock
from cornbot.core.entry import Entry
from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, MessageId, UserId, derived_id
from cornbot.core.session import Session
from cornbot.matrix.events import ATTACHMENTS, Message
from cornbot.matrix.reader import Reader
from cornbot.store import attachments, queue, replies, transcript
from cornbot.store.database import Database, Tx
from cornbot.store.queue import Item, Kind

log = logging.getLogger(__name__)
_PATIENCE_S = 15
_MOST_EARLIER = 4


class Attachments:
    def __init__(self, db: Database, clock: Clock, events: Reader, files: AttachmentReader) -> None:
        self._db = db
        self._clock = clock
        self._events = events
        self._files = files

    async def __call__(self, session: Session, item: Item, entry: Entry) -> Entry | None:
        """A preparer, for the attachments among a turn's own messages."""
        content = item.details.get("attachment")
        if not content:
            return entry
        items = await self._db.read(lambda tx: _turn(tx, session))
        among = max(sum("attachment" in each.details for each in items), 1)
        work = self._files.read(session, item.sender, entry, content, among=among)
        reading = await self._unless_stopped(session, item, work)
        if reading is None:
            return None
        if item.kind is not Kind.QUESTION:
            return reading.entry
        # With nothing left to answer, the notice is the answer.
        settles = [] if reading.has_question else [item.event_id]
        await self._tell(session, "unread", item.event_id, reading.notice, settles)
        return reading.entry if reading.has_question else None

    async def prepare(self, session: Session) -> None:
        """A history step, for attachments that went by unread and are now asked about."""
        for asker, entry, pointed_at in (found := await self._db.read(partial(_meant, session))):
            assert session.room_id and entry.event_id
            try:
                event = await self._events.event(session.room_id, entry.event_id)
            except MatrixError as error:
                log.warning("Could not read the attachment %s: %s", entry.event_id, error)
                continue
            if isinstance(event, Message) and event.msgtype in ATTACHMENTS:
                among = len(found) + 1
                reading = await self._files.read(session, asker, entry, event.content, among=among)
                await self._db.write(partial(attachments.fill, key=session.key, entry=reading.entry))
                if pointed_at:
                    await self._tell(session, "unread", event.id, reading.notice, [])

    async def _unless_stopped(
        self, session: Session, item: Item, work: Coroutine[None, None, Reading]
    ) -> Reading | None:
        """No run exists yet that /stop could cancel, or that could explain the wait."""
        done, task = asyncio.Event(), asyncio.create_task(work)
        task.add_done_callback(lambda _: done.set())
        try:
            waited = 0
            while not await self._clock.wait(done, 1):
                waited += 1
                reply = await self._db.read(lambda tx: replies.owed(tx, session.key))
                if reply and reply.stopped:
                    notice = "Stopped." * (reply.stopped == "asked")
                    await self._tell(session, "stopped", reply.inputs[0], notice, [*reply.inputs])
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


def _turn(tx: Tx, session: Session) -> list[Item]:
    reply = replies.owed(tx, session.key)
    return queue.assigned(tx, session.key, reply.id) if reply else []


def _meant(session: Session, tx: Tx) -> list[tuple[UserId, Entry, bool]]:
    """What is replied to, the thread's root, and what the asker posted just before asking."""
    items = _turn(tx, session)
    if not items:
        return []
    asker, own = items[-1].sender, {item.event_id for item in items}
    targets = [*(item.details.get("reply_to") for item in items), session.thread_root]
    pointed = [transcript.find(tx, session.key, MessageId(each)) for each in targets if each]
    found = {entry.id: (entry, True) for entry in pointed if entry}
    for entry in reversed(transcript.last(tx, session.key, _MOST_EARLIER)):
        if entry.sender != asker:
            break
        found.setdefault(entry.id, (entry, False))
    return [
        (asker, entry, pointed_at)
        for entry, pointed_at in found.values()
        if entry.role == "user" and entry.event_id and entry.id not in own and UNREAD.match(entry.text)
    ][:_MOST_EARLIER]

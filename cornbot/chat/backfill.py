"""Filling a session with what its room held before the first live message."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from cornbot.chat import message_parsing
from cornbot.chat.events_to_transcript import Clears, EventConverter, rebuild, since_clear
from cornbot.chat.router import thread_of
from cornbot.commands import CommandTable
from cornbot.config.access import may_chat
from cornbot.config.live import LiveSettings
from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey, UserId
from cornbot.core.session import Entry, Session, session_key
from cornbot.db import blank_thread_roots, erasures, outbox, queue, replies, sessions, transcript
from cornbot.db.database import Database, Tx
from cornbot.matrix.events import EncryptedEvent, Event, RoomMessage
from cornbot.matrix.history_reader import HistoryReader
from cornbot.matrix.rooms import Room

log = logging.getLogger(__name__)
_MOST_MESSAGES = 1000
_ATTEMPTS = 8
_BREATHER_S = 0.2


class Backfill:
    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        commands: CommandTable,
        reader: HistoryReader,
        bot: UserId,
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._commands = commands
        self._reader = reader
        self._bot = bot

    async def prepare(self, session: Session) -> None:
        """If the server keeps failing, the session stays unfilled and the next turn tries again."""
        if session.filled or not session.room_id:
            return
        for delay, _ in zip(backoff(), range(_ATTEMPTS), strict=False):
            try:
                await self._fill(session, session.room_id)
                return
            except MatrixError as error:
                log.warning("Could not read the history of %r: %s", session.key, error)
                if not error.passing:
                    await self._db.write(lambda tx: sessions.mark_filled(tx, session.key))
                    return
                await self._clock.sleep(error.retry_after or delay)

    async def run(self) -> None:
        """Fill recently active sessions one by one, leaving the server free for live turns."""
        with self._db.signals.listen(sessions.UNFILLED) as found:
            while True:
                found.clear()
                await self._clock.sleep(_BREATHER_S)
                if due := await self._db.read(lambda tx: sessions.unfilled(tx, 1)):
                    await self.prepare(due[0])
                else:
                    await self._clock.wait(found, 3600)

    def converter(self, tx: Tx, room_id: RoomId) -> EventConverter:
        room, access = Room(tx, room_id), self._settings.current.access
        names = message_parsing.names_of(self._bot, room.display_name(self._bot))
        private = room.is_private(self._bot)
        return EventConverter(
            self._bot,
            lambda user: may_chat(access, user, room_id),
            lambda message: message_parsing.parse_message(message, names, self._commands.by_name),
            lambda user: None if private else room.display_name(user),
        )

    async def _fill(self, session: Session, room: RoomId) -> None:
        root = session.thread_root
        if root is not None:
            done = await self._db.write(partial(_fill_from_store, session.key, room, root))
            if done:
                return
        head, (past, passed_root) = await asyncio.gather(
            self._head(room, root), self._past(room, root)
        )
        if head and passed_root:
            # Only the timeline shows the edits of a root that the server backfilled.
            head[-1] = passed_root
        await self._db.write(partial(self._commit, session.key, room, head, past))

    async def _past(self, room: RoomId, root: EventId | None) -> tuple[list[Event], Event | None]:
        """The session's events, newest first, and the thread's root if the reading came to it."""
        found: list[Event] = []
        clears, moved = Clears(self._bot), set[EventId]()
        async with aclosing(self._reader.history(room, root)) as history:
            async for event in history:
                if event.id == root:
                    return found, event
                thread = (
                    thread_of(event, self._bot)
                    if isinstance(event, RoomMessage | EncryptedEvent)
                    else None
                )
                if thread == root and event.id not in moved:
                    found.append(event)
                    if clears.begins_after(event) or len(found) >= _MOST_MESSAGES:
                        break
                elif thread and event.sender == self._bot and event.metadata:
                    # A question that opened its own thread belongs to that thread alone.
                    moved.update({thread} & set(event.metadata.inputs))
        return found, None

    async def _head(self, room: RoomId, root_id: EventId | None) -> list[Event]:
        """A thread's root and, where that is the bot's answer, the question before it."""
        root = await self._reader.event(room, root_id) if root_id else None
        if not isinstance(root, RoomMessage):
            return []
        if root.sender != self._bot or root.msgtype != "m.text":
            return [root]
        before: Sequence[Event | None]
        if root.metadata:
            asked = [each for each in root.metadata.inputs if each.startswith("$")][-3:]
            before = await asyncio.gather(*(self._reader.event(room, each) for each in asked))
        else:
            before = [e for e in await self._reader.before(room, root.id) if e.sender != self._bot][
                :1
            ]
        return [*(e for e in before if isinstance(e, RoomMessage) and not e.thread), root]

    def _commit(
        self, key: SessionKey, room: RoomId, head: list[Event], past: list[Event], tx: Tx
    ) -> None:
        session = sessions.get(tx, key)
        if session.filled:
            return
        if anchor := sessions.anchor(tx, key):
            ids = [event.id for event in past]
            older = [event for event in past if event.timestamp < anchor[1]]
            past = past[ids.index(anchor[0]) + 1 :] if anchor[0] in ids else older
        # A redaction may have come while the server was being read.
        edits = {e.edit: e.id for e in (*head, *past) if isinstance(e, RoomMessage) and e.edit}
        erased = erasures.filter_erased(tx, [*edits, *(event.id for event in (*head, *past))])
        gone = {edits.get(event, event) for event in erased}
        head, past = ([e for e in each if e.id not in gone] for each in (head, past))
        for edit, target in edits.items():
            replies.record_edit(tx, edit, target)
        events, cleared = since_clear(past, self._bot)
        # The root stands even where its own question is gone.
        opening = [] if cleared else [_as_opening(event, self._bot) for event in head]
        entries = rebuild([*opening, *events], self.converter(tx, room))
        transcript.prepend(tx, key, entries)
        sessions.mark_filled(tx, key, cleared=cleared)
        for event in events if session.thread_root else ():
            if event.sender != self._bot and event.content.get("msgtype") != "m.notice":
                sessions.record_speaker(tx, key, event.sender)
        if cleared or any(event.sender == self._bot for event in (*head, *events)):
            sessions.mark_bot_addressed(tx, key)
        for event in events:
            _record_answer(tx, key, event, self._bot)


def _as_opening(event: Event, bot: UserId) -> Event:
    """As a root, a reminder or the words before tool work count as an answer, tied to nothing."""
    if event.metadata and event.sender == bot:
        return replace(event, metadata=replace(event.metadata, kind="answer", inputs=()))
    return event


def _record_answer(tx: Tx, key: SessionKey, event: Event, bot: UserId) -> None:
    """So that a later edit, redaction or /retry finds the answer that goes with a question."""
    mark = event.metadata
    if event.sender == bot and mark and mark.reply and mark.txn and not mark.part:
        reply = replies.Reply(MessageId(mark.reply), key, mark.inputs, mark.slot)
        replies.record(tx, reply, event.timestamp / 1000)
        if not outbox.event_of(tx, mark.slot):
            shown = outbox.Outgoing(f"{mark.slot}.found", event.room, {}, lane=key, slot=mark.slot)
            outbox.mark_sent(tx, shown, event.id, is_edit=False)


def _fill_from_store(key: SessionKey, room: RoomId, root: EventId, tx: Tx) -> bool:
    """A root that arrived live has no replies that did not, so the server need not be asked."""
    if (own := blank_thread_roots.blank_root(tx, root)) is not None:
        sessions.mark_filled(tx, key)
        if own:
            sessions.mark_bot_addressed(tx, key)
        return True
    home = session_key(room)
    copies = [e for at, e in transcript.copies_of(tx, root) if at == home and (e.position or 0) > 0]
    if not copies or queue.find(tx, root):
        return False
    head: list[Entry] = copies[:1]
    if head[0].role == "assistant":
        asked = (MessageId(each) for each in replies.inputs_of(tx, home, head[0].id))
        questions = [entry for each in asked if (entry := transcript.find(tx, home, each))]
        head = [*sorted(questions, key=lambda entry: entry.position or 0)[-3:], *head]
        sessions.mark_bot_addressed(tx, key)
    if not sessions.get(tx, key).filled:
        transcript.prepend(tx, key, [transcript.with_images(tx, home, entry) for entry in head])
        sessions.mark_filled(tx, key)
    return True

"""Fill a session's transcript with older messages that the bot did not receive live.

This is needed after the bot joins a room, and after its state folder was lost. Each session is
filled once: before its first turn, or earlier in the background if it was recently active.

A thread's transcript begins with the thread's root. If the root is a question to the bot, its
answer is included too. If the root is the bot's answer, its questions are included.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from cornbot.chat import message_parsing
from cornbot.chat.erased_event_filter import forgotten_check
from cornbot.chat.events_to_transcript import (
    Clears,
    EventConverter,
    rebuild,
    since_clear,
    thread_of,
)
from cornbot.command_types import CommandTable
from cornbot.config.access import may_chat
from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError
from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey, UserId, is_matrix_event
from cornbot.core.retry import is_temporary, retrying
from cornbot.core.session_types import Entry, Session, session_key
from cornbot.db import (
    erased_events,
    notice_thread_roots,
    outbox,
    queue,
    replies,
    sessions,
    transcript,
)
from cornbot.db.interface import Database, Tx
from cornbot.db.queue import ItemKind
from cornbot.matrix.events import EncryptedEvent, Event, RoomMessage
from cornbot.matrix.history_reader import HistoryReader
from cornbot.matrix.room_state_view import Room

log = logging.getLogger(__name__)
_MAX_MESSAGES = 1000
_ATTEMPTS = 8
_PAUSE_S = 0.2
_MAX_PLAIN_REPLIES = 30


def opens_threads(settings: Settings, room: RoomId) -> bool:
    """Whether a question in the room's main timeline is answered in a new thread."""
    table = settings.rooms.get(room)
    chosen = table.auto_thread if table else None
    return settings.chat.auto_thread if chosen is None else chosen


class Backfill:
    """Reads the history of sessions from the homeserver, and stores it."""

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
        """Fill the session if needed. If the server keeps failing, the next turn tries again."""
        if session.backfilled or not session.room_id:
            return
        try:
            await retrying(self._clock, attempts=_ATTEMPTS)(self._fill, session, session.room_id)
        except MatrixError as error:
            log.warning("Could not read the history of %r: %s", session.key, error)
            if not is_temporary(error):
                await self._db.write(lambda tx: sessions.mark_backfilled(tx, session.key))

    async def run(self) -> None:
        """Fill recently active sessions one by one, leaving the server free for live turns."""
        with self._db.signals.listen(sessions.BACKFILL_TOPIC) as found:
            while True:
                found.clear()
                await self._clock.sleep(_PAUSE_S)
                if waiting := await self._db.read(lambda tx: sessions.awaiting_backfill(tx, 1)):
                    await self.prepare(waiting[0])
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
            forgotten_check(tx, self._bot),
        )

    async def _fill(self, session: Session, room: RoomId) -> None:
        root = session.thread_root
        if root is not None:
            done = await self._db.write(partial(_fill_from_store, session.key, room, root))
            if done:
                return
        head, (past, passed_root) = await asyncio.gather(
            self._read_root(room, root), self._read_history(room, root)
        )
        if head and passed_root:
            # Prefer the copy of the root that came with the history. If the homeserver got the root
            # from another server, only that copy shows its edits.
            head[-1] = passed_root
        if root and opens_threads(self._settings.current, room):
            past = await self._with_plain_replies(room, root, past)
        await self._db.write(partial(self._commit, session.key, room, head, past))

    async def _with_plain_replies(
        self, room: RoomId, root: EventId, newest_first: list[Event]
    ) -> list[Event]:
        """Add the questions that were answered in a thread, but sent as plain replies to it."""
        known, lookups = {root, *(event.id for event in newest_first)}, 0
        events: list[Event] = []
        for event in newest_first:
            events.append(event)
            inputs = event.metadata.inputs if event.metadata and event.sender == self._bot else ()
            for asked in reversed(inputs):
                if asked in known or not is_matrix_event(asked) or lookups == _MAX_PLAIN_REPLIES:
                    continue
                known.add(asked)
                lookups += 1
                question = await self._reader.event(room, asked)
                if isinstance(question, RoomMessage) and question.reply_to and not question.thread:
                    events.append(question)
        return events

    async def _read_history(
        self, room: RoomId, root: EventId | None
    ) -> tuple[list[Event], Event | None]:
        """Return the session's events, newest first, and the thread's root if it was reached."""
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
                    if clears.begins_after(event) or len(found) >= _MAX_MESSAGES:
                        break
                elif thread and event.sender == self._bot and event.metadata:
                    # A question that was answered in a thread belongs to that thread alone.
                    moved.update(event.metadata.inputs)
        return found, None

    async def _read_root(self, room: RoomId, root_id: EventId | None) -> list[Event]:
        """Return a thread's root, preceded by its questions if it is the bot's answer."""
        root = await self._reader.event(room, root_id) if root_id else None
        if not isinstance(root, RoomMessage):
            return []
        if root.sender != self._bot or root.msgtype != "m.text":
            return [root]
        before: Sequence[Event | None]
        if root.metadata:
            asked = [each for each in root.metadata.inputs if is_matrix_event(each)][-3:]
            before = await asyncio.gather(*(self._reader.event(room, each) for each in asked))
        else:
            earlier = await self._reader.before(room, root.id)
            before = [event for event in earlier if event.sender != self._bot][:1]
        return [*(e for e in before if isinstance(e, RoomMessage) and not e.thread), root]

    def _commit(
        self, key: SessionKey, room: RoomId, head: list[Event], past: list[Event], tx: Tx
    ) -> None:
        session = sessions.get(tx, key)
        if session.backfilled:
            return
        if anchor := sessions.anchor(tx, key):
            ids = [event.id for event in past]
            older = [event for event in past if event.timestamp < anchor[1]]
            past = past[ids.index(anchor[0]) + 1 :] if anchor[0] in ids else older
        # A redaction may have come while the server was being read.
        edits = {e.edit: e.id for e in (*head, *past) if isinstance(e, RoomMessage) and e.edit}
        erased = erased_events.filter_erased(tx, [*edits, *(event.id for event in (*head, *past))])
        gone = {edits.get(event, event) for event in erased}
        head, past = ([e for e in each if e.id not in gone] for each in (head, past))
        for edit, target in edits.items():
            replies.record_edit(tx, edit, target)
        events, cleared = since_clear(past, self._bot)
        # The root is kept even if the question that it answers has been deleted.
        opening = [] if cleared else [_as_opening(event, self._bot) for event in head]
        entries = rebuild([*opening, *events], self.converter(tx, room))
        if session.thread_root and entries and entries[0].event_id == session.thread_root:
            entries[1:1] = _follow_answered_root(tx, key, room, session.thread_root)
        transcript.prepend(tx, key, entries)
        sessions.mark_backfilled(tx, key, cleared=cleared)
        for event in events if session.thread_root else ():
            if event.sender != self._bot and event.content.get("msgtype") != "m.notice":
                sessions.record_speaker(tx, key, event.sender)
        if cleared or any(event.sender == self._bot for event in (*head, *events)):
            sessions.mark_bot_addressed(tx, key)
        for event in events:
            _record_answer(tx, key, event, self._bot)


def _as_opening(event: Event, bot: UserId) -> Event:
    """Treat a thread root that the bot sent, such as a reminder, as one of its answers."""
    if event.metadata and event.sender == bot:
        return replace(event, metadata=replace(event.metadata, kind="answer", inputs=()))
    return event


def _record_answer(tx: Tx, key: SessionKey, event: Event, bot: UserId) -> None:
    """Link an answer to its questions, so that an edit, a redaction or `!retry` can find it."""
    metadata = event.metadata
    if event.sender == bot and metadata and metadata.reply and metadata.txn and not metadata.part:
        reply = replies.Reply(MessageId(metadata.reply), key, metadata.inputs, metadata.slot)
        replies.record(tx, reply, event.timestamp / 1000)
        if not outbox.event_of(tx, metadata.slot):
            shown = outbox.Outgoing(
                f"{metadata.slot}.found", event.room, {}, lane=key, slot=metadata.slot
            )
            outbox.mark_sent(tx, shown, event.id, is_edit=False)


def _fill_from_store(key: SessionKey, room: RoomId, root: EventId, tx: Tx) -> bool:
    """Fill a thread from the database alone, and return whether that was possible.

    It is possible if the bot received the root live, because it then received every reply live too.
    """
    if (sent_by_bot := notice_thread_roots.sent_by_bot(tx, root)) is not None:
        sessions.mark_backfilled(tx, key)
        if sent_by_bot:
            sessions.mark_bot_addressed(tx, key)
        return True
    main_timeline = session_key(room)
    copies = [
        e
        for at, e in transcript.copies_of(tx, root)
        if at == main_timeline and (e.position or 0) > 0
    ]
    if not copies or queue.find(tx, root):
        return False
    head: list[Entry] = copies[:1]
    if head[0].role == "assistant":
        asked = (MessageId(each) for each in replies.inputs_of(tx, main_timeline, head[0].id))
        questions = [entry for each in asked if (entry := transcript.find(tx, main_timeline, each))]
        head = [*sorted(questions, key=lambda entry: entry.position or 0)[-3:], *head]
        sessions.mark_bot_addressed(tx, key)
    if not sessions.get(tx, key).backfilled:
        head += _follow_answered_root(tx, key, room, root)
        with_images = [transcript.with_images(tx, main_timeline, entry) for entry in head]
        transcript.prepend(tx, key, with_images)
        sessions.mark_backfilled(tx, key)
    return True


def _follow_answered_root(tx: Tx, key: SessionKey, room: RoomId, root: EventId) -> list[Entry]:
    """If a thread's root is a question to the bot, follow the thread and return the bot's answer.

    The person who asked is recorded as a speaker in the thread, because anyone else who writes
    there is probably talking to that person.
    """
    main_timeline = session_key(room)
    answers = [reply for reply in replies.answers_for(tx, root) if reply.session == main_timeline]
    waiting = queue.find(tx, root)
    if not answers and not (waiting and waiting.kind is ItemKind.QUESTION):
        return []
    question = waiting or transcript.find(tx, main_timeline, MessageId(root))
    if question and question.sender:
        sessions.record_speaker(tx, key, question.sender)
        sessions.mark_bot_addressed(tx, key)
    answer = transcript.find(tx, main_timeline, answers[-1].id) if answers else None
    return [answer] if answer else []

"""Decide what to do with each incoming event: ignore it, or queue it for its session.

The inbox calls `Router.route` in the transaction that removes the event from the inbox, so each
event is routed exactly once. `SessionWorker` takes over from the queue.
"""

import logging
import re
from dataclasses import replace

from cornbot.chat import (
    corrections,
    decline_verification,
    message_parsing,
    reconcile_sent,
    stopping,
)
from cornbot.chat.addressing import AddressingContext, is_addressed_to_bot
from cornbot.chat.backfill import opens_threads
from cornbot.chat.events_to_transcript import thread_of
from cornbot.chat.greeting import greet
from cornbot.command_types import CommandTable
from cornbot.config.access import may_chat
from cornbot.config.live_settings import LiveSettings
from cornbot.core.ids import EventId, RoomId, SessionKey, UserId, derived_id
from cornbot.core.session_types import session_key
from cornbot.db import notice_thread_roots, outbox, queue, replies, rooms, sessions, transcript
from cornbot.db.interface import Tx
from cornbot.db.queue import ItemKind, QueuedCommand, QueuedMessage, QueueItem
from cornbot.feature_set import FeatureSet
from cornbot.matrix import posting
from cornbot.matrix.events import (
    ATTACHMENTS,
    GALLERIES,
    Edit,
    EncryptedEvent,
    Event,
    Reaction,
    Redaction,
    RoomMessage,
    StateEvent,
    VerificationRequest,
)
from cornbot.matrix.inbox import IncomingEvent
from cornbot.matrix.leave_empty_rooms import notice_departure
from cornbot.matrix.posting_permission import resume_waiting_work
from cornbot.matrix.room_state_view import Room

log = logging.getLogger(__name__)
_RECENT_S = 7 * 86400
_JUST_NOW_S = 600
_BARE_COMMAND = re.compile(r"!([A-Za-z]+)")
_GALLERY_NOTICE = "I can't open a gallery. Please send its pictures or files one at a time."


class Router:
    """Turns Matrix events into queue items. It uses only the database, never the network."""

    def __init__(
        self, settings: LiveSettings, bot: UserId, commands: CommandTable, features: FeatureSet
    ) -> None:
        self._settings = settings
        self._bot = bot
        self._commands = commands
        self._features = features

    def route(self, tx: Tx, incoming: IncomingEvent) -> None:
        event = incoming.event
        own = event.sender == self._bot
        if own:
            reconcile_sent.record_own_event(tx, event)
        if isinstance(event, StateEvent):
            resume_waiting_work(self._bot, tx, incoming)
            greet(self._settings.current, self._commands, self._bot, tx, incoming)
            notice_departure(tx, incoming)
        if self._features.on_event(tx, incoming):
            return
        is_notice = (
            isinstance(event, RoomMessage) and event.msgtype == "m.notice" and not event.thread
        )
        if incoming.live and is_notice:
            notice_thread_roots.add(tx, event.id, sent_by_bot=own)
        if not incoming.live:
            self._note_history(tx, incoming)
        elif isinstance(event, Redaction):
            corrections.queue_redaction(tx, event)
        elif own:
            return
        elif not self._is_allowed(event):
            self._ignore(tx, event)
        elif isinstance(event, RoomMessage) and event.msgtype != "m.notice":
            self._route_message(tx, incoming, event)
        elif isinstance(event, Edit):
            self._route_edit(tx, incoming, event)
        elif isinstance(event, Reaction) and event.key == "🛑":
            stopping.stop_by_reaction(tx, self._commands, event)
        elif isinstance(event, VerificationRequest):
            decline_verification.decline_in_room(tx, self._bot, event, incoming.age_s)

    def should_wait_for_key(self, event: EncryptedEvent) -> bool:
        """Whether an event that cannot be decrypted is worth waiting for."""
        return event.sender != self._bot and self._is_allowed(event)

    def report_unreadable(self, tx: Tx, event: EncryptedEvent, notice: str) -> None:
        """Tell the sender that their message could not be decrypted."""
        # A restored backup lacks the keys to messages that were answered after it was taken.
        if replies.answers_for(tx, event.id):
            return
        key = self._ensure_session(tx, event.room, event.thread)
        # One missing key hides many messages, so there is one notice for each key.
        cause = str(event.content.get("session_id") or event.id)
        txn_id = derived_id("key", key, event.sender, cause)
        posting.notify(tx, sessions.get(tx, key), txn_id, notice, [event.id])

    def _is_allowed(self, event: Event) -> bool:
        return may_chat(self._settings.current.access, event.sender, event.room)

    def _parse(self, room: Room, message: RoomMessage) -> message_parsing.ParsedMessage:
        names = message_parsing.names_of(self._bot, room.display_name(self._bot))
        return message_parsing.parse_message(message, names, self._commands.by_name)

    def _ensure_session(self, tx: Tx, room: RoomId, thread: EventId | None) -> SessionKey:
        key = session_key(room, thread)
        sessions.ensure(tx, key, room, thread)
        return key

    def _note_history(self, tx: Tx, incoming: IncomingEvent) -> None:
        """Schedule a backfill for the session of a recent event that did not arrive live."""
        event = incoming.event
        if not isinstance(event, RoomMessage | EncryptedEvent) or incoming.age_s > _RECENT_S:
            return
        if self._is_allowed(event) and not (isinstance(event, EncryptedEvent) and event.replaces):
            self._ensure_session(tx, event.room, thread_of(event, self._bot))
            tx.signal(sessions.BACKFILL_TOPIC)

    def _ignore(self, tx: Tx, event: Event) -> None:
        """Handle an event from someone who is not under `[access]`."""
        if not isinstance(event, RoomMessage) or event.msgtype == "m.notice":
            return
        if event.thread:
            key = self._ensure_session(tx, event.room, event.thread)
            sessions.record_speaker(tx, key, event.sender)
        room = Room(tx, event.room)
        parsed = self._parse(room, event)
        context = AddressingContext(self._bot, room.is_private(self._bot))
        if parsed.command or is_addressed_to_bot(event, parsed.named, context):
            log.info("Ignored a mention in %s: %s is not under [access]", room.id, event.sender)

    def _route_edit(self, tx: Tx, incoming: IncomingEvent, edit: Edit) -> None:
        """Queue an edit. If it adds a mention of the bot, the message becomes a question."""
        parsed = self._parse(Room(tx, edit.room), edit.new)
        asks = parsed.is_for_model and (parsed.named or self._bot in edit.new.mentions)
        session = corrections.session_of_remark(tx, edit) if asks else None
        corrections.queue_edit(tx, edit, parsed)
        if session and edit.new.msgtype != "m.notice":
            if waiting := queue.find(tx, edit.target):
                queue.remove(tx, [waiting])
            message = replace(edit.new, id=edit.target, thread=session.thread_root, edit=edit.id)
            self._route_message(tx, incoming, message)

    def _route_message(self, tx: Tx, incoming: IncomingEvent, message: RoomMessage) -> None:
        room, settings = Room(tx, message.room), self._settings.current
        parsed = self._parse(room, message)
        if not (parsed.text or parsed.command) or replies.answers_for(tx, message.id):
            return
        thread, private = thread_of(message, self._bot), room.is_private(self._bot)
        key = self._ensure_session(tx, room.id, thread)
        if thread:
            sessions.record_speaker(tx, key, message.sender)
        command = parsed.command or parsed.unknown_command
        kind = self._classify(tx, key, message, parsed.named, private)
        # Treat any "!word" that is addressed to the bot as a command, because the model might
        # answer "!wipe" with "Wiped!". One that is not addressed to this bot may be meant for
        # another bot.
        if not command and kind is ItemKind.QUESTION:
            bare = _BARE_COMMAND.fullmatch(parsed.text)
            command = bare[1].lower() if bare else None
        if command:
            kind = ItemKind.COMMAND
        too_old = incoming.is_late and incoming.age_s > settings.chat.catch_up_hours * 3600
        if too_old and kind is not ItemKind.CONTEXT:
            log.warning("Not answering %s: it is older than chat.catch_up_hours", message.id)
            kind = ItemKind.COMMAND if command else ItemKind.CONTEXT
        follows = None
        is_for_bot = kind in (ItemKind.QUESTION, ItemKind.COMMAND)
        if is_for_bot and not thread and opens_threads(settings, room.id):
            # A client without thread support continues a thread by sending a plain reply.
            if message.reply_to and (root := _thread_replied_to(tx, room.id, message.reply_to)):
                key = session_key(room.id, root)
                sessions.record_speaker(tx, key, message.sender)
            elif kind is ItemKind.QUESTION:
                follows = _previous_message(tx, key)
                key = self._ensure_session(tx, room.id, message.id)
                sessions.record_speaker(tx, key, message.sender)
                sessions.mark_new(tx, key)
        if message.msgtype in GALLERIES and kind is ItemKind.QUESTION:
            # Without a caption there is nothing to answer, so the notice is the answer.
            inputs = [] if message.text.strip() else [message.id]
            txn_id = derived_id("gallery", message.id)
            posting.notify(tx, sessions.get(tx, key), txn_id, _GALLERY_NOTICE, inputs)
            kind = ItemKind.CONTEXT if inputs else kind
        sessions.set_anchor(tx, key, message.id, message.timestamp)
        name = None if private else room.display_name(message.sender)
        columns = (key, message.id, kind, message.sender, parsed.text, name)
        item: QueueItem
        if command:
            item = QueuedCommand(*columns, name=command, reply_to=message.reply_to, stale=too_old)
        else:
            item = QueuedMessage(
                *columns,
                reply_to=message.reply_to,
                follows=follows,
                attachment=message.content if message.msgtype in ATTACHMENTS else None,
                mentions_others=bool(message.mentions - {message.sender}),
                from_edit=message.edit is not None,
            )
        # Only `incoming.delayed` exempts a message from the rate limits. Its age does not, because
        # the age may come from another server's clock.
        item = replace(item, delayed=incoming.delayed, from_bot=message.metadata is not None)
        self._enqueue(tx, item)

    def _classify(
        self, tx: Tx, key: SessionKey, message: RoomMessage, named: bool, private: bool
    ) -> ItemKind:
        context = AddressingContext(self._bot, private, rooms.preferences(tx, message.room).listen)
        if is_addressed_to_bot(message, named, context):
            return ItemKind.QUESTION
        if target := message.reply_to:
            if outbox.slot_of(tx, target):
                return ItemKind.QUESTION
            if not queue.find(tx, target) and not transcript.copies_of(tx, target):
                return ItemKind.UNSURE
        if not message.thread:
            return ItemKind.CONTEXT
        if not is_addressed_to_bot(message, named, replace(context, followed=message.sender)):
            return ItemKind.CONTEXT
        if not sessions.get(tx, key).backfilled or queue.has_unsure(tx, key):
            return ItemKind.UNSURE
        followed = sessions.followed_speaker(tx, key) == message.sender
        return ItemKind.QUESTION if followed else ItemKind.CONTEXT

    def _enqueue(self, tx: Tx, item: QueueItem) -> None:
        if item.kind is ItemKind.QUESTION:
            sessions.mark_bot_addressed(tx, item.session)
        if item.kind in (ItemKind.QUESTION, ItemKind.UNSURE):
            limit = self._settings.current.limits.waiting_messages
            if not item.delayed and queue.count_waiting(tx, item.session) >= limit:
                text = (
                    "Too many messages are waiting here, so I skipped this one. Send it again when "
                    f"I have caught up. (The limit is {limit}: `limits.waiting_messages`.)"
                )
                session, txn_id = sessions.get(tx, item.session), derived_id("full", item.event_id)
                posting.notify(tx, session, txn_id, text, [item.event_id])
                return
        at_once = False
        if isinstance(item, QueuedCommand):
            command = self._commands.by_name.get(item.name)
            at_once = command is None or command.at_once
        queue.add(tx, item, at_once=at_once)


def _thread_replied_to(tx: Tx, room: RoomId, target: EventId) -> EventId | None:
    """Return the root of the thread that holds `target`, a bot's event or a question to the bot."""
    key = stopping.session_of_turn(tx, target)
    session = sessions.find(tx, key) if key else None
    return session.thread_root if session and session.room_id == room else None


def _previous_message(tx: Tx, key: SessionKey) -> EventId | None:
    """Return the session's last message, if it is still queued or only minutes old."""
    if waiting := queue.newest(tx, key):
        return waiting.event_id
    stored = transcript.last(tx, key, 1)
    is_recent = stored and tx.now - (stored[0].created_at or 0) < _JUST_NOW_S
    return EventId(stored[0].id) if is_recent else None

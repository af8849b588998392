"""Choose the next step for each lane of the queue.

A step is either a `PendingReply`, which needs a model, or a `ControlTask`, which does not. Within
a lane, redactions and amendments go first, then a reply that was interrupted, then the items in
order. Consecutive questions are answered together. Context goes straight into the transcript.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cornbot.chat import corrections, final_reply, stopping
from cornbot.chat.streaming import streams
from cornbot.config.http_token_users import is_token_user
from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.errors import unexpected_error_notice
from cornbot.core.ids import MessageId, RoomId, SessionKey, derived_id, is_matrix_event
from cornbot.core.session_types import Entry, Session
from cornbot.db import queue, replies, runs, sessions, transcript
from cornbot.db.interface import Tx
from cornbot.db.keyed_worker import planning
from cornbot.db.queue import ItemKind, QueuedCommand, QueuedRetry, QueueItem
from cornbot.db.replies import Reply
from cornbot.feature_set import FeatureSet
from cornbot.matrix import posting
from cornbot.matrix.crypto import KeyRecipients
from cornbot.matrix.posting_permission import why_cannot_post
from cornbot.matrix.room_state_view import Room
from cornbot.runtime.budgets import has_personal_budgets

log = logging.getLogger(__name__)
_LOOK_AHEAD = 100
# Limits for one batch of questions. The reply's event must list all of their ids, and their text
# must fit into the smallest model context.
_MAX_QUESTIONS = 30
_MAX_CHARS = 4000


@dataclass(frozen=True, slots=True)
class ControlTask:
    """A queue item that needs no model: a command, a correction, or an UNSURE message."""

    session: Session
    item: QueueItem


@dataclass(frozen=True, slots=True)
class PendingReply:
    """A reply that needs a run, with all that `ReplyRunner` needs to start one."""

    session: Session
    reply: Reply
    items: Sequence[QueueItem]
    is_new: bool
    """False if a run for this reply has been started before."""
    earlier: str
    """The text that an interrupted run had already written."""
    stream: bool
    audience: KeyRecipients | None


def to_entry(item: QueueItem) -> Entry:
    event = item.event_id if is_matrix_event(item.event_id) else None
    return Entry(MessageId(item.event_id), "user", item.text, item.sender, item.sender_name, event)


def batch(items: Sequence[QueueItem], *, one_sender: bool = False) -> Sequence[QueueItem]:
    """Return the leading items that one turn answers together. The first is a question."""
    end, questions, chars = 1, 1, len(items[0].text)
    for index, item in enumerate(items[1:], 2):
        chars += len(item.text)
        questions += item.kind is ItemKind.QUESTION
        plain = item.kind in (ItemKind.QUESTION, ItemKind.CONTEXT) and not item.answered_inputs
        if not plain or isinstance(items[0], QueuedRetry) or isinstance(item, QueuedRetry):
            break
        if chars > _MAX_CHARS or questions > _MAX_QUESTIONS:
            break
        if item.kind is ItemKind.QUESTION:
            # An HTTP token has its own permissions, so its questions never share a turn with
            # another sender's.
            by_token = is_token_user(item.sender) or is_token_user(items[0].sender)
            if (one_sender or by_token) and item.sender != items[0].sender:
                break
            end = index
    return items[:end]


def next_steps(
    live: LiveSettings, features: FeatureSet, tx: Tx, busy: frozenset[str]
) -> dict[str, ControlTask | PendingReply]:
    """Return the next step of each lane that is not busy, within `limits.concurrent_turns`."""
    settings, lanes = live.current, queue.lanes(tx)
    # Where rights or budgets differ between people, a turn answers only one of them.
    personal = any(model.users is not None for model in settings.models.values())
    one_sender = personal or has_personal_budgets(settings)
    running = Counter(lane.room for lane in lanes if lane.name in busy and not lane.at_once)
    steps: dict[str, ControlTask | PendingReply] = {}
    # The sort is stable, so among rooms with equally many turns the oldest message goes first.
    for lane in sorted(lanes, key=lambda each: running[each.room]):
        may_start = _has_free_slot(running, lane.room, settings.limits.concurrent_turns)
        if lane.name in busy or (lane.needs_turn and not may_start):
            continue
        with planning(lane.name):
            # Do not pay for an answer that the bot cannot post. The questions wait instead.
            if lane.room and why_cannot_post(tx, lane.room, settings.matrix.user_id):
                may_start, oldest = False, tx.now - settings.chat.catch_up_hours * 3600
                stopping.stop_asked_before(tx, SessionKey(lane.name), oldest)
            step = _next_step(tx, settings, features, lane.name, one_sender, may_start)
        if step:
            steps[lane.name] = step
        if isinstance(step, PendingReply):
            running[lane.room] += 1
    return steps


def give_up(tx: Tx, lane: str, error: Exception) -> None:
    """Drop the item that a session keeps failing on and tell the room, so the session goes on."""
    for key, event in queue.discard_next(tx, lane):
        log.error("Gave up on the message %s", event)
        session = sessions.find(tx, key)
        if session and session.room_id:
            cause = unexpected_error_notice(error)
            text = f"I lost track of a message here. Please send it again. {cause}"
            posting.notify(tx, session, derived_id("fault", event), text, [event])


def _has_free_slot(running: Counter[RoomId | None], room: RoomId | None, limit: int) -> bool:
    # A quarter of the slots is reserved for rooms that have no running turn, so that one busy room
    # cannot block them.
    return running.total() < (limit - limit // 4 if running[room] else limit)


def _next_step(
    tx: Tx, settings: Settings, features: FeatureSet, lane: str, one_sender: bool, may_start: bool
) -> ControlTask | PendingReply | None:
    reply = replies.get_pending(tx, SessionKey(lane))
    if urgent := queue.first_urgent(tx, lane):
        session = sessions.get(tx, urgent.session)
        if reply and session.active_run:
            runs.interrupt(tx, session.active_run)
        return ControlTask(session, urgent)
    if reply and (resumed := _resume(tx, features, reply)):
        if not may_start and not resumed[0].stopped:
            return None
        return _pending_reply(tx, settings, *resumed, is_new=False)
    while items := queue.first_items(tx, lane, _LOOK_AHEAD):
        first = items[0]
        if first.kind is ItemKind.QUESTION:
            # A waiting `!stop` goes first: it must cancel only the questions that came before it.
            commands = queue.first_items(tx, queue.at_once_lane(first.session), _LOOK_AHEAD)
            if not may_start or any(
                isinstance(item, QueuedCommand) and item.name == "stop" for item in commands
            ):
                return None
            taken = batch(items, one_sender=one_sender)
            return _pending_reply(tx, settings, _open_reply(tx, taken), taken, is_new=True)
        if first.kind is not ItemKind.CONTEXT:
            return ControlTask(sessions.get(tx, first.session), first)
        for item in items:
            if item.kind is not ItemKind.CONTEXT:
                break
            _store_as_context(tx, item)
    return None


def finish_reply_without_inputs(tx: Tx, features: FeatureSet, key: SessionKey) -> None:
    """Finish a pending reply whose questions were all redacted.

    `next_steps` would never reach that reply, because its session has no queued items left.
    """
    if (reply := replies.get_pending(tx, key)) and not queue.first_items(tx, key, 1):
        _resume(tx, features, reply)


def _resume(tx: Tx, features: FeatureSet, reply: Reply) -> tuple[Reply, Sequence[QueueItem]] | None:
    """Return an unfinished reply and its items, or finish it if no question is left."""
    if reply.stopped == "corrected":
        features.on_answer_discarded(tx, reply.id)
        reply = corrections.restart_reply(tx, reply)
    items = queue.assigned(tx, reply.session, reply.id)
    questions = [item for item in items if item.kind is ItemKind.QUESTION]
    if any(not isinstance(item, QueuedRetry) or len(reply.inputs) > 1 for item in questions):
        return reply, items
    # Every question was redacted. Remarks that came with them are still context.
    queue.assign(tx, [item for item in items if item.kind is ItemKind.CONTEXT], None)
    final_reply.finish_reply(tx, reply, "", "")
    return None


def _store_as_context(tx: Tx, item: QueueItem) -> None:
    if not isinstance(item, QueuedRetry):
        transcript.append(tx, item.session, [to_entry(item)])
    # After a backup was restored, the room may show answers that are not in the database.
    if found := item.found_answer:
        answer = Entry(found.id, "assistant", found.text, event_id=found.event)
        transcript.append(tx, item.session, [answer])
        transcript.set_text(tx, item.session, answer.id, answer.text)
    queue.remove(tx, [item])


def _open_reply(tx: Tx, items: Sequence[QueueItem]) -> Reply:
    first = items[0]
    # The same question always leads to the same ids, even from a restored backup.
    reply_id = MessageId(derived_id("msg", first.event_id))
    retry = first if isinstance(first, QueuedRetry) else None
    asked = [item.event_id for item in items if item.kind is ItemKind.QUESTION]
    inputs = (*(retry.inputs if retry else ()), *asked)
    reply = Reply(reply_id, first.session, inputs, (retry and retry.slot) or reply_id)
    replies.add(tx, reply)
    queue.assign(tx, items, reply.id)
    return reply


def _pending_reply(
    tx: Tx, settings: Settings, reply: Reply, items: Sequence[QueueItem], *, is_new: bool
) -> PendingReply:
    session = sessions.get(tx, reply.session)
    assert session.room_id
    room = Room(tx, session.room_id)
    stream = streams(tx, settings, room.id)
    partial_answer = None if is_new else transcript.find(tx, session.key, reply.id)
    return PendingReply(
        session,
        reply,
        items,
        is_new,
        partial_answer.text if partial_answer else "",
        stream,
        room.key_recipients(),
    )

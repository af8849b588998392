"""Apply edits, redactions and `!retry` to a conversation.

An edit or a redaction takes two steps. First the router calls `queue_edit` or `queue_redaction`,
which stops the current turn if it is answering that message. Then the session worker calls
`apply_edit` or `apply_redaction` between turns, so that no turn can write the old text back.
"""

import re
from dataclasses import replace

from cornbot.chat import stopping, streaming
from cornbot.chat.attachment_label_parsing import corrected
from cornbot.chat.message_erasure import erase_messages
from cornbot.chat.message_parsing import ParsedMessage
from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey
from cornbot.core.session_types import Entry, Session, session_key
from cornbot.db import erased_events, outbox, queue, replies, runs, sessions, transcript
from cornbot.db.interface import Tx
from cornbot.db.queue import ItemKind, QueuedCorrection, QueuedRetry, QueueItem
from cornbot.db.replies import Reply
from cornbot.feature import EraseMessages, MessageRef
from cornbot.feature_set import FeatureSet
from cornbot.matrix.events import Edit, Redaction


def last_reply(tx: Tx, item: QueueItem) -> Reply | None:
    """Return the session's latest reply, for an edit or a `!retry` to replace.

    After a backup was restored, the room may show that the item has been answered already. The
    returned reply then has the inputs of that answer.
    """
    last = replies.last_answer(tx, item.session)
    asked = item.answered_inputs
    return replace(last, inputs=asked) if last and asked else last


def ask_again(tx: Tx, item: QueueItem, last: Reply, slot: str | None) -> bool:
    """Replace the item with a request to answer `last`'s questions again, and drop the old answer.

    Returns False if the transcript no longer holds those questions.
    """
    found = (transcript.find(tx, item.session, MessageId(event)) for event in last.inputs)
    questions = sorted((entry for entry in found if entry), key=lambda entry: entry.position or 0)
    if not questions:
        return False
    superseded = replies.answers_for(tx, EventId(questions[-1].id))
    transcript.remove(tx, item.session, [reply.id for reply in superseded])
    retry = QueuedRetry(
        item.session,
        item.event_id,
        ItemKind.CONTEXT if item.answered_inputs else ItemKind.QUESTION,
        item.sender,
        "",
        seq=item.seq,
        delayed=item.delayed,
        from_bot=item.from_bot,
        answered_inputs=item.answered_inputs,
        found_answer=item.found_answer,
        inputs=tuple(EventId(entry.id) for entry in questions),
        slot=slot,
    )
    queue.update(tx, retry)
    return True


def session_of_remark(tx: Tx, edit: Edit) -> Session | None:
    """Return the edited message's session, if the editor wrote it and the bot never answered it."""
    target = edit.target
    key = _session_of(tx, edit.room, target)
    waiting = queue.find(tx, target)
    remark = waiting or transcript.find(tx, key, MessageId(target))
    if remark is None or remark.sender != edit.sender:
        return None
    if waiting and waiting.kind not in (ItemKind.CONTEXT, ItemKind.UNSURE):
        return None
    if replies.answers_for(tx, target) or _reply_under_way(tx, key, target):
        return None
    session = sessions.get(tx, key)
    return session if session.room_id == edit.room else None


def queue_edit(tx: Tx, edit: Edit, parsed: ParsedMessage) -> None:
    """Queue an edit of a message that the bot has stored, if it comes from the author."""
    target = edit.target
    waiting, copies = queue.find(tx, target), transcript.copies_of(tx, target)
    author = waiting.sender if waiting else copies[0][1].sender if copies else None
    if not parsed.is_for_model:
        return
    if (author or replies.refused_author(tx, target)) != edit.sender:
        return
    if waiting and waiting.kind not in (ItemKind.QUESTION, ItemKind.CONTEXT, ItemKind.UNSURE):
        return
    replies.record_edit(tx, edit.id, target)
    key = _session_of(tx, edit.room, target)
    urgent = _interrupt(tx, key, target)
    if waiting:
        queue.update(tx, replace(waiting, text=parsed.text))
    if urgent or not waiting:
        kind = ItemKind.AMENDMENT if urgent else ItemKind.EDIT
        queue.add(tx, QueuedCorrection(key, edit.id, kind, edit.sender, parsed.text, target=target))


def apply_edit(tx: Tx, features: FeatureSet, item: QueuedCorrection) -> None:
    """Apply an edit to the transcript. If the last question was edited, answer it again."""
    target = item.target
    copies = transcript.copies_of(tx, target)
    asked_again = queue.find(tx, target)
    for key, entry in copies:
        if asked_again and asked_again.session == key and asked_again.seq > item.seq:
            # The edit turned the message into a question, so it will be stored again at the end of
            # the transcript, with its answer.
            transcript.remove(tx, key, [entry.id])
        else:
            transcript.set_text(tx, key, entry.id, corrected(entry.text, item.text))
        sessions.touch(tx, key)
    last = last_reply(tx, item)
    if item.kind is ItemKind.EDIT and last and target in last.inputs:
        if (
            not copies
            and replies.refused_author(tx, target)
            and not erased_events.filter_erased(tx, [target])
        ):
            shorter = Entry(MessageId(target), "user", item.text, item.sender, event_id=target)
            transcript.append(tx, item.session, [shorter])
        # The new answer normally replaces the old one by an edit. It gets a new message if the old
        # one has many edits already, which slow a room down, or if it spans several events.
        too_many_edits = outbox.count_events(tx, last.slot) > streaming.MAX_DRAFTS - 5
        final = f"{last.id}.final"
        in_place = not (
            too_many_edits
            or outbox.count_events(tx, f"{final}.1")
            or outbox.is_unrendered(tx, final)
        )
        if ask_again(tx, item, last, last.slot if in_place else None):
            for earlier in replies.answers_for(tx, target):
                features.on_answer_discarded(tx, earlier.id)
            return
    queue.remove(tx, [item])


# Matches the outbox slots that hold an answer's text, but not those that hold a notice about it.
_ANSWER_SLOT = re.compile(r"(msg_\w+)(?:\.from\d+|\.final\.\d+)?")


def queue_redaction(tx: Tx, redaction: Redaction) -> None:
    """Queue a redaction, and keep the message from being answered meanwhile."""
    target = redaction.target
    # If the message set a system prompt, erase the prompt now. Otherwise the room's threads could
    # still use it while the redaction waits in the queue.
    sessions.erase_system_prompt(tx, target)
    message = replies.edit_target(tx, target) or target
    key = _session_of(tx, redaction.room, message)
    if not _interrupt(tx, key, message) and (waiting := queue.find(tx, target)):
        queue.remove(tx, [waiting])
    queue.add(
        tx,
        QueuedCorrection(
            key, redaction.id, ItemKind.REDACTION, redaction.sender, "", target=target
        ),
    )


def apply_redaction(
    tx: Tx, features: FeatureSet, item: QueuedCorrection, room: RoomId, restored: str | None
) -> None:
    """Erase a message, its answers and its quotations.

    If the target is an edit, `restored` is the text that the message has without that edit.
    """
    target = item.target
    edited = replies.edit_target(tx, target)
    events = [target, *filter(None, [edited])]
    answers = [reply for event in events for reply in replies.answers_for(tx, event)]
    gone = {MessageRef(reply.session, reply.id) for reply in answers}
    if under_way := _reply_under_way(tx, item.session, edited or target):
        gone.add(MessageRef(under_way.session, under_way.id))
    for waiting in filter(None, [queue.find(tx, event) for event in events]):
        if waiting.event_id == edited and restored:
            queue.update(tx, replace(waiting, text=restored))
        else:
            queue.remove(tx, [waiting])
    events += {event for reply in answers for event in replies.event_ids(tx, reply)}
    own = outbox.slot_of(tx, target)
    if own and (shown := _ANSWER_SLOT.fullmatch(own[0])):
        gone.add(MessageRef(SessionKey(own[1]), MessageId(shown[1])))
    for event in events:
        transcript.remove_quotes_of(tx, event)
        for key, entry in transcript.copies_of(tx, event):
            if event == edited and restored:
                transcript.set_text(tx, key, entry.id, corrected(entry.text, restored))
            else:
                transcript.remove(tx, key, [entry.id])
            if entry.role == "assistant":
                gone.add(MessageRef(key, entry.id))
    erase_messages(tx, features, EraseMessages(room, events, sorted(gone)))


def _reply_under_way(tx: Tx, key: SessionKey, event: EventId) -> Reply | None:
    """Return the session's pending reply, if the event is one of its inputs."""
    reply = replies.get_pending(tx, key)
    if reply is None:
        return None
    taken = (item.event_id for item in queue.assigned(tx, key, reply.id))
    return reply if event in reply.inputs or event in taken else None


def _interrupt(tx: Tx, key: SessionKey, event: EventId) -> bool:
    """Stop the turn that is answering the event, and return whether there was one."""
    if reply := _reply_under_way(tx, key, event):
        stopping.stop(tx, reply, reply.stopped or "corrected")
    return reply is not None


def restart_reply(tx: Tx, reply: Reply) -> Reply:
    """Discard the answer written before a correction, so that a new one replaces it in place."""
    transcript.remove(tx, reply.session, [reply.id])
    runs.forget(tx, reply.session, reply.id)
    erased_events.cancel(tx, reply.id)
    # Check the queue and the transcript, not `erased_events`. A question whose edit was redacted is
    # listed there as erased, although the question still exists.
    inputs = tuple(
        event
        for event in reply.inputs
        if queue.find(tx, event) or transcript.find(tx, reply.session, MessageId(event))
    )
    fresh = replace(reply, inputs=inputs, sealed=0, stopped=None)
    replies.remove(tx, reply)
    replies.add(tx, fresh)
    return fresh


def _session_of(tx: Tx, room: RoomId, event: EventId) -> SessionKey:
    """Return the session that holds an event, or else the room's main timeline."""
    if waiting := queue.find(tx, event):
        return waiting.session
    copies = sorted(transcript.copies_of(tx, event), key=lambda copy: -(copy[1].position or 0))
    for key, _ in copies:
        if sessions.find(tx, key):
            return key
    if (given := replies.answers_for(tx, event)) and sessions.find(tx, given[-1].session):
        return given[-1].session
    sessions.ensure(tx, session_key(room), room)
    return session_key(room)

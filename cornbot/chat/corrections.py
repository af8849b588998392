"""Edits and redactions, applied between turns so that no turn can undo them."""

import re
from dataclasses import replace

from cornbot.chat import pacing, stopping
from cornbot.chat.hooks import Forgotten, Hooks
from cornbot.chat.wording import Said
from cornbot.core.entry import Entry
from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey
from cornbot.matrix.events import ATTACHMENTS, Edit, Redaction
from cornbot.sessions.key import session_key
from cornbot.store import erasures, outbox, queue, reminders, replies, runs, sessions, transcript
from cornbot.store.database import Tx
from cornbot.store.queue import Item, Kind
from cornbot.store.replies import Reply

# The slots that show an answer, as against the notices around it.
_ANSWER_SLOT = re.compile(r"(msg_\w+)(?:\.from\d+|\.final\.\d+)?")


def queue_edit(tx: Tx, edit: Edit, said: Said) -> None:
    target = edit.target
    waiting, copies = queue.find(tx, target), transcript.copies_of(tx, target)
    author = waiting.sender if waiting else copies[0][1].sender if copies else None
    # The text made of an attachment is more than its caption, so that stays as it is.
    if said.command or not said.text or edit.new.msgtype in ATTACHMENTS:
        return
    if (author or replies.refused_author(tx, target)) != edit.sender:
        return
    if waiting and waiting.kind not in (Kind.QUESTION, Kind.CONTEXT, Kind.UNSURE):
        return
    replies.note_edit(tx, edit.id, target)
    key = _home(tx, edit.room, target)
    urgent = _interrupt(tx, key, target)
    if waiting:
        queue.update(tx, replace(waiting, text=said.text))
    if urgent or not waiting:
        kind = Kind.AMENDMENT if urgent else Kind.EDIT
        queue.add(tx, Item(key, edit.id, kind, edit.sender, said.text, None, {"of": target}))


def queue_redaction(tx: Tx, redaction: Redaction) -> None:
    target = redaction.target
    message = replies.edited_by(tx, target) or target
    key = _home(tx, redaction.room, message)
    if not _interrupt(tx, key, message) and (waiting := queue.find(tx, target)):
        queue.remove(tx, [waiting])
    queue.add(
        tx, Item(key, redaction.id, Kind.REDACTION, redaction.sender, "", None, {"of": target})
    )


def _answering(tx: Tx, key: SessionKey, event: EventId) -> Reply | None:
    """The reply under way, if this event is among what it answers."""
    reply = replies.owed(tx, key)
    if reply is None:
        return None
    taken = (item.event_id for item in queue.assigned(tx, key, reply.id))
    return reply if event in reply.inputs or event in taken else None


def _interrupt(tx: Tx, key: SessionKey, event: EventId) -> bool:
    if reply := _answering(tx, key, event):
        stopping.stop(tx, reply, reply.stopped or "corrected")
    return reply is not None


def restart(tx: Tx, reply: Reply) -> Reply:
    """Drop what was written before a correction, so that the same event gets a new answer."""
    transcript.remove(tx, reply.session, [reply.id])
    runs.forget(tx, reply.session, reply.id)
    reminders.take_back(tx, reply.id)
    gone = erasures.among(tx, reply.inputs)
    inputs = tuple(event for event in reply.inputs if event not in gone)
    fresh = replace(reply, inputs=inputs, sealed=0, stopped=None)
    replies.remove(tx, reply)
    replies.add(tx, fresh)
    return fresh


def _home(tx: Tx, room: RoomId, event: EventId) -> SessionKey:
    """The session in which an event was said."""
    if waiting := queue.find(tx, event):
        return waiting.session
    copies = sorted(transcript.copies_of(tx, event), key=lambda copy: -(copy[1].position or 0))
    for key, _ in copies:
        if sessions.find(tx, key):
            return key
    if (given := replies.given_to(tx, event)) and sessions.find(tx, given[-1].session):
        return given[-1].session
    sessions.ensure(tx, session_key(room), room)
    return session_key(room)


def apply_edit(tx: Tx, item: Item) -> None:
    """Correct the history. If that changes the last question, it is answered again in place."""
    target = item.details["of"]
    copies = transcript.copies_of(tx, target)
    for key, entry in copies:
        transcript.set_text(tx, key, entry.id, item.text)
        sessions.touch(tx, key)
    last = last_reply(tx, item)
    if item.kind is Kind.EDIT and last and target in last.inputs:
        if not copies and replies.refused_author(tx, target) and not erasures.among(tx, [target]):
            shorter = Entry(MessageId(target), "user", item.text, item.sender, event_id=target)
            transcript.append(tx, item.session, [shorter])
        # Many edits harm a room, and an answer of several events cannot be redone in one.
        worn = outbox.uses(tx, last.slot) > pacing.MOST_EVENTS - 5
        in_place = not worn and not outbox.uses(tx, f"{last.id}.final.1")
        if ask_again(tx, item, last, last.slot if in_place else None):
            return
    queue.remove(tx, [item])


def last_reply(tx: Tx, item: Item) -> Reply | None:
    """The last reply as of this item: a restored backup replays it after later ones are known."""
    last = replies.last_given(tx, item.session)
    asked = item.details.get("settled")
    return replace(last, inputs=tuple(asked)) if last and asked else last


def ask_again(tx: Tx, item: Item, last: Reply, slot: str | None) -> bool:
    """Turn the item into the last reply's question. False if the transcript has lost that."""
    found = (transcript.find(tx, item.session, MessageId(event)) for event in last.inputs)
    questions = sorted((entry for entry in found if entry), key=lambda entry: entry.position or 0)
    if not questions:
        return False
    superseded = replies.given_to(tx, EventId(questions[-1].id))
    transcript.remove(tx, item.session, [reply.id for reply in superseded])
    again = {"inputs": [entry.id for entry in questions], "slot": slot}
    details = {**item.details, "again": again}
    kind = Kind.CONTEXT if details.get("settled") else Kind.QUESTION
    queue.update(tx, replace(item, kind=kind, text="", details=details))
    return True


def apply_redaction(tx: Tx, hooks: Hooks, item: Item, room: RoomId, restored: str | None) -> None:
    """`restored` is the text that a message has once its edit, the target, is gone."""
    target = item.details["of"]
    edited = replies.edited_by(tx, target)
    events = [target, *filter(None, [edited])]
    answers = [reply for event in events for reply in replies.given_to(tx, event)]
    gone = {(reply.session, reply.id) for reply in answers}
    if under_way := _answering(tx, item.session, edited or target):
        gone.add((under_way.session, under_way.id))
    for waiting in filter(None, [queue.find(tx, event) for event in events]):
        if waiting.event_id == edited and restored:
            queue.update(tx, replace(waiting, text=restored))
        else:
            queue.remove(tx, [waiting])
    events += filter(None, (outbox.event_of(tx, reply.slot) for reply in answers))
    own = outbox.slot_of(tx, target)
    if own and (shown := _ANSWER_SLOT.fullmatch(own[0])):
        gone.add((SessionKey(own[1]), MessageId(shown[1])))
    for event in events:
        transcript.remove_quotes_of(tx, event)
        for key, entry in transcript.copies_of(tx, event):
            if event == edited and restored:
                transcript.set_text(tx, key, entry.id, restored)
            else:
                transcript.remove(tx, key, [entry.id])
            if entry.role == "assistant":
                gone.add((key, entry.id))
    for key, message in gone:
        transcript.remove(tx, key, [message])
        runs.forget(tx, key, message)
    for forgetter in hooks.forgetters:
        forgetter(tx, Forgotten(room, tuple(events), tuple(gone)))

"""Edits and redactions, applied in their session's order so that no turn can undo them."""

from dataclasses import replace

from cornbot.chat import pacing, stopping
from cornbot.chat.hooks import Forgotten, Hooks
from cornbot.chat.wording import Said
from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey
from cornbot.matrix.events import ATTACHMENTS, Edit, Redaction
from cornbot.sessions.key import session_key
from cornbot.store import outbox, queue, replies, runs, sessions, transcript
from cornbot.store.database import Tx
from cornbot.store.queue import Item, Kind
from cornbot.store.replies import Reply


def queue_edit(tx: Tx, edit: Edit, said: Said) -> None:
    waiting = queue.find(tx, edit.target)
    copies = transcript.copies_of(tx, edit.target)
    author = waiting.sender if waiting else copies[0][1].sender if copies else None
    # The text made of an attachment is more than its caption, so that stays as it is.
    if author != edit.sender or said.command or not said.text or edit.new.msgtype in ATTACHMENTS:
        return
    if waiting and waiting.kind not in (Kind.QUESTION, Kind.CONTEXT, Kind.UNSURE):
        return
    replies.note_edit(tx, edit.id, edit.target)
    if waiting and not _interrupt(tx, waiting):
        queue.update(tx, replace(waiting, text=said.text))
        return
    key = _home(tx, edit.room, edit.target)
    queue.add(tx, Item(key, edit.id, Kind.EDIT, edit.sender, said.text, None, {"of": edit.target}))


def queue_redaction(tx: Tx, redaction: Redaction) -> None:
    target = redaction.target
    key = _home(tx, redaction.room, replies.edited_by(tx, target) or target)
    if (waiting := queue.find(tx, target)) and not _interrupt(tx, waiting):
        queue.remove(tx, [waiting])
    queue.add(
        tx, Item(key, redaction.id, Kind.REDACTION, redaction.sender, "", None, {"of": target})
    )


def _interrupt(tx: Tx, item: Item) -> bool:
    """Stop the turn that has taken up this item, if one has."""
    reply = replies.owed(tx, item.session)
    if not reply or queue.reply_of(tx, item) != reply.id:
        return False
    stopping.stop(tx, reply, "quiet")
    return True


def _home(tx: Tx, room: RoomId, event: EventId) -> SessionKey:
    """The session in which an event was said."""
    if waiting := queue.find(tx, event):
        return waiting.session
    copies = sorted(transcript.copies_of(tx, event), key=lambda copy: -(copy[1].position or 0))
    for key, _ in copies:
        if sessions.find(tx, key):
            return key
    sessions.ensure(tx, session_key(room), room)
    return session_key(room)


def apply_edit(tx: Tx, item: Item) -> None:
    """Correct the history. If that changes the last question, it is answered again in place."""
    target = item.details["of"]
    for key, entry in transcript.copies_of(tx, target):
        transcript.set_text(tx, key, entry.id, item.text)
        sessions.touch(tx, key)
    last = replies.last_given(tx, item.session)
    if last and target in last.inputs:
        # Many edits harm a room, and an answer of several events cannot be redone in one.
        worn = outbox.uses(tx, last.slot) > pacing.MOST_EVENTS - 5
        in_place = not worn and not outbox.uses(tx, f"{last.id}.final.1")
        if ask_again(tx, item, last, last.slot if in_place else None):
            return
    queue.remove(tx, [item])


def ask_again(tx: Tx, item: Item, last: Reply, slot: str | None) -> bool:
    """Turn the item into the last reply's question. False if the transcript has lost that."""
    found = (transcript.find(tx, item.session, MessageId(event)) for event in last.inputs)
    questions = sorted((entry for entry in found if entry), key=lambda entry: entry.position or 0)
    if not questions:
        return False
    transcript.remove(tx, item.session, [last.id])
    again = {"inputs": [entry.id for entry in questions], "slot": slot}
    details = {**item.details, "again": again}
    kind = Kind.CONTEXT if details.get("settled") else Kind.QUESTION
    queue.update(tx, replace(item, kind=kind, text="", details=details))
    return True


def apply_redaction(
    tx: Tx, hooks: Hooks, room: RoomId, target: EventId, restored: str | None
) -> None:
    """`restored` is the text that a message has once its edit, the target, is gone."""
    edited = replies.edited_by(tx, target)
    answers = {(reply.session, reply.id, reply.slot) for reply in replies.given_to(tx, target)}
    events = [target, *filter(None, [edited])]
    events += filter(None, (outbox.event_of(tx, slot) for _, _, slot in answers))
    gone = {(key, message) for key, message, _ in answers}
    if own := outbox.slot_of(tx, target):
        gone.add((SessionKey(own[1]), MessageId(own[0].partition(".")[0])))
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

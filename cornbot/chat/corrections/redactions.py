"""A redaction: the message leaves the store, and its answers with it."""

import re
from dataclasses import replace

from cornbot.chat.attachments.labels import corrected
from cornbot.chat.corrections.interrupting import answering, home, interrupt
from cornbot.chat.hooks import Forgotten, Hooks
from cornbot.core.ids import MessageId, RoomId, SessionKey
from cornbot.matrix.events import Redaction
from cornbot.store import outbox, queue, replies, runs, transcript
from cornbot.store.database import Tx
from cornbot.store.queue import Item, Kind

# The slots that show an answer, as against the notices around it.
_ANSWER_SLOT = re.compile(r"(msg_\w+)(?:\.from\d+|\.final\.\d+)?")


def queue_redaction(tx: Tx, redaction: Redaction) -> None:
    target = redaction.target
    message = replies.edited_by(tx, target) or target
    key = home(tx, redaction.room, message)
    if not interrupt(tx, key, message) and (waiting := queue.find(tx, target)):
        queue.remove(tx, [waiting])
    queue.add(
        tx, Item(key, redaction.id, Kind.REDACTION, redaction.sender, "", None, {"of": target})
    )


def apply_redaction(tx: Tx, hooks: Hooks, item: Item, room: RoomId, restored: str | None) -> None:
    """`restored` is the text that a message has once its edit, the target, is gone."""
    target = item.details["of"]
    edited = replies.edited_by(tx, target)
    events = [target, *filter(None, [edited])]
    answers = [reply for event in events for reply in replies.given_to(tx, event)]
    gone = {(reply.session, reply.id) for reply in answers}
    if under_way := answering(tx, item.session, edited or target):
        gone.add((under_way.session, under_way.id))
    for waiting in filter(None, [queue.find(tx, event) for event in events]):
        if waiting.event_id == edited and restored:
            queue.update(tx, replace(waiting, text=restored))
        else:
            queue.remove(tx, [waiting])
    events += {event for reply in answers for event in replies.shown_as(tx, reply)}
    own = outbox.slot_of(tx, target)
    if own and (shown := _ANSWER_SLOT.fullmatch(own[0])):
        gone.add((SessionKey(own[1]), MessageId(shown[1])))
    for event in events:
        transcript.remove_quotes_of(tx, event)
        for key, entry in transcript.copies_of(tx, event):
            if event == edited and restored:
                transcript.set_text(tx, key, entry.id, corrected(entry.text, restored))
            else:
                transcript.remove(tx, key, [entry.id])
            if entry.role == "assistant":
                gone.add((key, entry.id))
    for key, message in gone:
        transcript.remove(tx, key, [message])
        runs.forget(tx, key, message)
    for forgetter in hooks.forgetters:
        forgetter(tx, Forgotten(room, tuple(events), tuple(gone)))

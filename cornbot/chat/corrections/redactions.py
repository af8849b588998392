"""A redaction: the message leaves the store, and its answers with it."""

import re
from dataclasses import replace

from cornbot.chat.attachment_labels import corrected
from cornbot.chat.corrections.restart_turn import answering, home, interrupt
from cornbot.chat.erasure import erase_messages
from cornbot.core.ids import MessageId, RoomId, SessionKey
from cornbot.db import outbox, queue, replies, sessions, transcript
from cornbot.db.database import Tx
from cornbot.db.queue import ItemKind, QueuedCorrection
from cornbot.feature import EraseMessages, FeatureSet, MessageRef
from cornbot.matrix.events import Redaction

# The slots that show an answer, as against the notices around it.
_ANSWER_SLOT = re.compile(r"(msg_\w+)(?:\.from\d+|\.final\.\d+)?")


def queue_redaction(tx: Tx, redaction: Redaction) -> None:
    target = redaction.target
    # The rest waits for the session's turn, and meanwhile its threads could use the prompt.
    sessions.erase_system_prompt(tx, target)
    message = replies.edit_target(tx, target) or target
    key = home(tx, redaction.room, message)
    if not interrupt(tx, key, message) and (waiting := queue.find(tx, target)):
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
    """`restored` is the text that a message has once its edit, the target, is gone."""
    target = item.target
    edited = replies.edit_target(tx, target)
    events = [target, *filter(None, [edited])]
    answers = [reply for event in events for reply in replies.answers_for(tx, event)]
    gone = {MessageRef(reply.session, reply.id) for reply in answers}
    if under_way := answering(tx, item.session, edited or target):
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

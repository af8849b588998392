"""Learning from the room what the bot has already sent, whatever its store remembers."""

from dataclasses import replace

from cornbot.core.ids import MessageId
from cornbot.core.session import session_key
from cornbot.db import outbox, queue, replies
from cornbot.db.database import Tx
from cornbot.db.outbox import Outgoing
from cornbot.db.queue import FoundAnswer, ItemKind
from cornbot.db.replies import Reply
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.events import Edit, EncryptedEvent, Event, RoomMessage
from cornbot.matrix.render import restore


def recognise(tx: Tx, event: Event) -> None:
    """Record one of the bot's own events as sent.

    Nothing is sent before the first sync is routed, so this does not depend on the server
    remembering transaction ids.
    """
    mark = event.metadata
    if not mark or not mark.txn:
        return
    lane = session_key(event.room, mark.thread)
    sent = Outgoing(mark.txn, event.room, {}, lane=lane, slot=mark.slot)
    is_edit = isinstance(event, Edit) or (
        isinstance(event, EncryptedEvent) and bool(event.replaces)
    )
    unknown = outbox.mark_sent(tx, sent, event.id, is_edit=is_edit)
    if unknown and mark.reply and mark.final and mark.kind != "status":
        _adopt(tx, event, mark, Reply(MessageId(mark.reply), lane, mark.inputs, mark.slot))


def _adopt(tx: Tx, event: Event, mark: EventMetadata, reply: Reply) -> None:
    """A restored backup replays questions that were answered after it was taken."""
    replies.record(tx, reply)
    found = (queue.find(tx, each) for each in mark.inputs)
    items = sorted((item for item in found if item), key=lambda item: item.seq)
    if not items:
        return
    owed = replies.get_pending(tx, items[0].session)
    if owed and set(owed.inputs) & set(mark.inputs):
        queue.assign(tx, queue.assigned(tx, owed.session, owed.id), None)
        replies.remove(tx, owed)
    message = event.new if isinstance(event, Edit) else event
    text = (
        restore(message.text) if isinstance(message, RoomMessage) and mark.kind == "answer" else ""
    )
    for item in items:
        answer = item.found_answer
        if text and item is items[-1]:
            if answer and mark.part:
                answer = FoundAnswer(reply.id, f"{answer.text}\n\n{text}", answer.event)
            else:
                answer = FoundAnswer(reply.id, text, outbox.event_of(tx, mark.slot))
        kind = ItemKind.CONTEXT if item.kind in (ItemKind.QUESTION, ItemKind.UNSURE) else item.kind
        queue.update(tx, replace(item, kind=kind, answered_inputs=mark.inputs, found_answer=answer))

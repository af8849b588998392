"""Record the bot's own events as they come back in the sync, so that none is sent twice.

The database may not know that an event was sent: the process died before it could store that, or
a backup was restored.
"""

from dataclasses import replace

from cornbot.core.ids import MessageId
from cornbot.core.session_types import session_key
from cornbot.db import outbox, queue, replies
from cornbot.db.interface import Tx
from cornbot.db.outbox import Outgoing
from cornbot.db.queue import FoundAnswer, ItemKind
from cornbot.db.replies import Reply
from cornbot.matrix.event_metadata import EventMetadata
from cornbot.matrix.events import Edit, EncryptedEvent, Event, RoomMessage
from cornbot.matrix.render import unhide_room_ping


def record_own_event(tx: Tx, event: Event) -> None:
    """Record one of the bot's own events as sent.

    The outbox sends nothing until the first sync has been routed. So duplicates are avoided even if
    the server has forgotten the transaction ids.
    """
    metadata = event.metadata
    if not metadata or not metadata.txn:
        return
    lane = session_key(event.room, metadata.thread)
    sent = Outgoing(metadata.txn, event.room, {}, lane=lane, slot=metadata.slot)
    is_edit = isinstance(event, Edit) or (
        isinstance(event, EncryptedEvent) and bool(event.replaces)
    )
    unknown = outbox.mark_sent(tx, sent, event.id, is_edit=is_edit)
    if unknown and metadata.reply and metadata.final and metadata.kind != "status":
        _record_lost_reply(
            tx,
            event,
            metadata,
            Reply(MessageId(metadata.reply), lane, metadata.inputs, metadata.slot),
        )


def _record_lost_reply(tx: Tx, event: Event, metadata: EventMetadata, reply: Reply) -> None:
    """Record a reply that was sent after the restored backup was taken, so it is not repeated."""
    replies.record(tx, reply)
    found = (queue.find(tx, each) for each in metadata.inputs)
    items = sorted((item for item in found if item), key=lambda item: item.seq)
    if not items:
        return
    pending = replies.get_pending(tx, items[0].session)
    if pending and set(pending.inputs) & set(metadata.inputs):
        queue.assign(tx, queue.assigned(tx, pending.session, pending.id), None)
        replies.remove(tx, pending)
    message = event.new if isinstance(event, Edit) else event
    text = (
        unhide_room_ping(message.text)
        if isinstance(message, RoomMessage) and metadata.kind == "answer"
        else ""
    )
    for item in items:
        answer = item.found_answer
        if text and item is items[-1]:
            if answer and metadata.part:
                answer = FoundAnswer(reply.id, f"{answer.text}\n\n{text}", answer.event)
            else:
                answer = FoundAnswer(reply.id, text, outbox.event_of(tx, metadata.slot))
        kind = ItemKind.CONTEXT if item.kind in (ItemKind.QUESTION, ItemKind.UNSURE) else item.kind
        queue.update(
            tx, replace(item, kind=kind, answered_inputs=metadata.inputs, found_answer=answer)
        )

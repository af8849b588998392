"""Finding the turn that a correction concerns, stopping it, and starting it over."""

from dataclasses import replace

from cornbot.chat import stopping
from cornbot.core.ids import EventId, MessageId, RoomId, SessionKey
from cornbot.core.session import session_key
from cornbot.db import erasures, queue, replies, runs, sessions, transcript
from cornbot.db.database import Tx
from cornbot.db.replies import Reply


def answering(tx: Tx, key: SessionKey, event: EventId) -> Reply | None:
    """The reply under way, if this event is among what it answers."""
    reply = replies.get_pending(tx, key)
    if reply is None:
        return None
    taken = (item.event_id for item in queue.assigned(tx, key, reply.id))
    return reply if event in reply.inputs or event in taken else None


def interrupt(tx: Tx, key: SessionKey, event: EventId) -> bool:
    if reply := answering(tx, key, event):
        stopping.stop(tx, reply, reply.stopped or "corrected")
    return reply is not None


def restart(tx: Tx, reply: Reply) -> Reply:
    """Drop what was written before a correction, so that the same event gets a new answer."""
    transcript.remove(tx, reply.session, [reply.id])
    runs.forget(tx, reply.session, reply.id)
    erasures.cancel(tx, reply.id)
    # A question whose edit was redacted counts among the erased, yet it still stands.
    inputs = tuple(
        event
        for event in reply.inputs
        if queue.find(tx, event) or transcript.find(tx, reply.session, MessageId(event))
    )
    fresh = replace(reply, inputs=inputs, sealed=0, stopped=None)
    replies.remove(tx, reply)
    replies.add(tx, fresh)
    return fresh


def home(tx: Tx, room: RoomId, event: EventId) -> SessionKey:
    """The session in which an event was said."""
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

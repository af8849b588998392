"""Stopping the turn that a session is running."""

from cornbot.core.ids import SessionKey
from cornbot.matrix.events import Reaction
from cornbot.store import outbox, queue, replies, runs, sessions
from cornbot.store.database import Tx
from cornbot.store.replies import Reply, Stop


def stop(tx: Tx, reply: Reply, how: Stop) -> None:
    """The stop is stored with the reply, so that it holds before the claim and after a crash."""
    replies.stop(tx, reply, how)
    if run_id := sessions.get(tx, reply.session).active_run:
        runs.request_cancel(tx, run_id)


def stop_by_reaction(tx: Tx, reaction: Reaction) -> None:
    """The reaction may be on the question, or on anything that the bot said in the session."""
    question, own = queue.find(tx, reaction.target), outbox.slot_of(tx, reaction.target)
    key = question.session if question else SessionKey(own[1]) if own else None
    reply = replies.owed(tx, key) if key else None
    if reply and sessions.get(tx, reply.session).room_id == reaction.room:
        stop(tx, reply, "asked")

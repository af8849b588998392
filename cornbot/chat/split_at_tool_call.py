"""Finishing the words shown before tool work, so that the answer is a new event, which notifies."""

from dataclasses import replace

from cornbot.core import event_types
from cornbot.core.run import AnswerText, Run
from cornbot.core.session import Session
from cornbot.db import outbox, replies, run_log, sessions
from cornbot.db.database import Tx
from cornbot.db.replies import Reply
from cornbot.matrix import posting
from cornbot.matrix.event_metadata import EventMetadata

WAITS = (event_types.CONTEXT_WAITING, event_types.TOOL_CALL, event_types.TOOL_APPROVAL)


def seal(tx: Tx, session: Session, reply: Reply, before: str) -> Reply:
    """`before` is the whole output up to the wait."""
    text, slot = before[reply.sealed :].strip("\n"), f"{reply.id}.from{len(before)}"
    marked, extra = EventMetadata("status", reply.inputs), {"msgtype": "m.text"}
    txn_id, piece = f"{slot}.before", posting.Piece(reply.id, len(before.rstrip("\n")))
    posting.post(tx, session, txn_id, text, marked, slot=reply.slot, extra=extra, piece=piece)
    replies.seal(tx, reply, len(before), slot)
    return replace(reply, sealed=len(before), slot=slot)


def catch_up(tx: Tx, reply: Reply, run: Run) -> Reply:
    """Seal at a wait that the stream had not reached when the run ended."""
    logged = run_log.from_first(tx, run.id, WAITS) if outbox.count_events(tx, reply.slot) else []
    if not logged:
        return reply
    rest, lengths = AnswerText(), []
    for chunk in logged:
        rest.add(chunk.event_type, chunk.durable, chunk.text)
        if chunk.event_type in WAITS:
            lengths.append(len(rest.settled))
    passed = max(reply.sealed, replies.passed(tx, reply))
    for length in lengths:
        cut = len(run.output) - len(rest.text) + length
        if run.output[passed:cut].strip() and run.output[cut:].strip():
            return seal(tx, sessions.get(tx, reply.session), reply, run.output[:cut].rstrip("\n"))
    return reply

"""Asking the last question again, after /retry or an edit."""

from dataclasses import replace

from cornbot.core.ids import EventId, MessageId
from cornbot.db import queue, replies, transcript
from cornbot.db.database import Tx
from cornbot.db.queue import ItemKind, QueuedRetry, QueueItem
from cornbot.db.replies import Reply


def last_reply(tx: Tx, item: QueueItem) -> Reply | None:
    """The last reply as of this item: a restored backup replays it after later ones are known."""
    last = replies.last_answer(tx, item.session)
    asked = item.answered_inputs
    return replace(last, inputs=asked) if last and asked else last


def ask_again(tx: Tx, item: QueueItem, last: Reply, slot: str | None) -> bool:
    """Turn the item into the last reply's question. False if the transcript has lost that."""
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

"""Asking the last question again, after /retry or an edit."""

from dataclasses import replace

from cornbot.core.ids import EventId, MessageId
from cornbot.store import queue, replies, transcript
from cornbot.store.database import Tx
from cornbot.store.queue import Item, Kind
from cornbot.store.replies import Reply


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

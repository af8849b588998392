"""An edit: the history is corrected, and the last question is answered again."""

from dataclasses import replace

from cornbot.chat import draft_timing
from cornbot.chat.attachment_labels import corrected
from cornbot.chat.corrections.ask_again import ask_again, last_reply
from cornbot.chat.corrections.restart_turn import home, interrupt
from cornbot.chat.message_parsing import ParsedMessage
from cornbot.core.ids import MessageId
from cornbot.core.session import Entry
from cornbot.db import erasures, outbox, queue, replies, sessions, transcript
from cornbot.db.database import Tx
from cornbot.db.queue import ItemKind, QueuedCorrection
from cornbot.feature import FeatureSet
from cornbot.matrix.events import Edit


def queue_edit(tx: Tx, edit: Edit, said: ParsedMessage) -> None:
    target = edit.target
    waiting, copies = queue.find(tx, target), transcript.copies_of(tx, target)
    author = waiting.sender if waiting else copies[0][1].sender if copies else None
    if said.command or not said.text:
        return
    if (author or replies.refused_author(tx, target)) != edit.sender:
        return
    if waiting and waiting.kind not in (ItemKind.QUESTION, ItemKind.CONTEXT, ItemKind.UNSURE):
        return
    replies.record_edit(tx, edit.id, target)
    key = home(tx, edit.room, target)
    urgent = interrupt(tx, key, target)
    if waiting:
        queue.update(tx, replace(waiting, text=said.text))
    if urgent or not waiting:
        kind = ItemKind.AMENDMENT if urgent else ItemKind.EDIT
        queue.add(tx, QueuedCorrection(key, edit.id, kind, edit.sender, said.text, target=target))


def apply_edit(tx: Tx, features: FeatureSet, item: QueuedCorrection) -> None:
    """Correct the history. If that changes the last question, it is answered again in place."""
    target = item.target
    copies = transcript.copies_of(tx, target)
    for key, entry in copies:
        transcript.set_text(tx, key, entry.id, corrected(entry.text, item.text))
        sessions.touch(tx, key)
    last = last_reply(tx, item)
    if item.kind is ItemKind.EDIT and last and target in last.inputs:
        if (
            not copies
            and replies.refused_author(tx, target)
            and not erasures.filter_erased(tx, [target])
        ):
            shorter = Entry(MessageId(target), "user", item.text, item.sender, event_id=target)
            transcript.append(tx, item.session, [shorter])
        # Many edits harm a room, and an answer of several events cannot be redone in one.
        worn = outbox.count_events(tx, last.slot) > draft_timing.MOST_EVENTS - 5
        final = f"{last.id}.final"
        in_place = not (
            worn or outbox.count_events(tx, f"{final}.1") or outbox.is_unrendered(tx, final)
        )
        if ask_again(tx, item, last, last.slot if in_place else None):
            for earlier in replies.answers_for(tx, target):
                features.on_answer_discarded(tx, earlier.id)
            return
    queue.remove(tx, [item])

"""Putting the bot's words into the outbox, for the room and thread of a session."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cornbot.core.ids import EventId, Json, MessageId
from cornbot.core.session import Session
from cornbot.db import outbox
from cornbot.db.database import Tx
from cornbot.db.outbox import Outgoing
from cornbot.matrix import event_metadata, long_text, outgoing_content
from cornbot.matrix.event_metadata import EventMetadata

# Every room waits while a transaction runs, so the outbox renders anything longer in a thread.
_RENDER_NOW_CHARS = 2000


class AnswerSpan(NamedTuple):
    """The answer that a text is a piece of, and the index in the answer at which it ends."""

    answer: MessageId
    end: int


def compose(
    session: Session,
    txn_id: str,
    content: Json,
    marked: EventMetadata,
    *,
    slot: str | None = None,
    message_id: MessageId | None = None,
    piece: AnswerSpan | None = None,
) -> Outgoing:
    """An event in the session's thread. One whose mark is not final is a draft."""
    assert session.room_id
    content = {**content, event_metadata.KEY: replace(marked, thread=session.thread_root).as_json()}
    if session.thread_root:
        latest = next((each for each in reversed(marked.inputs) if each.startswith("$")), None)
        content["m.relates_to"] = outgoing_content.in_thread(session.thread_root, latest)
    return Outgoing(
        txn_id,
        session.room_id,
        content,
        lane=session.key,
        slot=slot,
        draft=not marked.final,
        message_id=message_id,
        answer_id=piece.answer if piece else None,
        answer_end=piece.end if piece else 0,
    )


def post(
    tx: Tx,
    session: Session,
    txn_id: str,
    markdown: str,
    marked: EventMetadata,
    *,
    slot: str | None = None,
    extra: Json | None = None,
    piece: AnswerSpan | None = None,
) -> None:
    """Queue a text, in as many events as it needs. Only an answer is an `m.text`.

    `piece` is given when the text belongs to an answer in the transcript. If the text cannot be
    delivered, the transcript is then cut back to what was.
    """
    is_answer = marked.kind == "answer"
    content = {"msgtype": "m.text" if is_answer else "m.notice", **(extra or {})}
    message_id = MessageId(marked.reply) if is_answer and marked.reply else None
    event = compose(session, txn_id, content, marked, slot=slot, message_id=message_id, piece=piece)
    event = replace(event, markdown=markdown)
    for each in long_text.expand(event) if len(markdown) <= _RENDER_NOW_CHARS else [event]:
        outbox.enqueue(tx, each)


def notify(
    tx: Tx, session: Session, txn_id: str, markdown: str, inputs: Sequence[EventId] = ()
) -> None:
    """A notice that settles its inputs; without any, a remark by the way."""
    post(
        tx,
        session,
        txn_id,
        markdown,
        EventMetadata("notice" if inputs else "status", tuple(inputs)),
    )

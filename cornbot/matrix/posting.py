"""Queue the bot's messages in the outbox, addressed to a session's room and thread."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cornbot.core.ids import EventId, Json, MessageId, is_matrix_event
from cornbot.core.session_types import Session
from cornbot.db import outbox
from cornbot.db.interface import Tx
from cornbot.db.outbox import Outgoing
from cornbot.matrix import event_metadata, long_text, outgoing_content
from cornbot.matrix.event_metadata import EventMetadata

# Texts up to this length are rendered inside the transaction. A transaction blocks every room, so
# longer texts are left for the outbox to render in a worker thread.
_RENDER_NOW_CHARS = 2000


class AnswerSpan(NamedTuple):
    """The answer that a text belongs to, and the index in that answer at which the text ends."""

    answer: MessageId
    end: int


def compose(
    session: Session,
    txn_id: str,
    content: Json,
    metadata: EventMetadata,
    *,
    slot: str | None = None,
    message_id: MessageId | None = None,
    piece: AnswerSpan | None = None,
) -> Outgoing:
    """Build an event for the session's thread. It is a draft unless `metadata.final` is set."""
    assert session.room_id
    metadata = replace(metadata, thread=session.thread_root)
    content = {**content, event_metadata.KEY: metadata.as_json()}
    if session.thread_root:
        latest = next((each for each in reversed(metadata.inputs) if is_matrix_event(each)), None)
        content["m.relates_to"] = outgoing_content.in_thread(session.thread_root, latest)
    return Outgoing(
        txn_id,
        session.room_id,
        content,
        lane=session.key,
        slot=slot,
        draft=not metadata.final,
        message_id=message_id,
        answer_id=piece.answer if piece else None,
        answer_end=piece.end if piece else 0,
    )


def post(
    tx: Tx,
    session: Session,
    txn_id: str,
    markdown: str,
    metadata: EventMetadata,
    *,
    slot: str | None = None,
    extra: Json | None = None,
    piece: AnswerSpan | None = None,
) -> None:
    """Queue a text, in as many events as it needs. Only an answer is an `m.text`.

    `piece` is given when the text belongs to an answer in the transcript. If the text cannot be
    delivered, the stored answer is then shortened to the part that was delivered.
    """
    is_answer = metadata.kind == "answer"
    content = {"msgtype": "m.text" if is_answer else "m.notice", **(extra or {})}
    message_id = MessageId(metadata.reply) if is_answer and metadata.reply else None
    event = compose(
        session, txn_id, content, metadata, slot=slot, message_id=message_id, piece=piece
    )
    event = replace(event, markdown=markdown)
    for each in long_text.expand(event) if len(markdown) <= _RENDER_NOW_CHARS else [event]:
        outbox.enqueue(tx, each)


def notify(
    tx: Tx, session: Session, txn_id: str, markdown: str, inputs: Sequence[EventId] = ()
) -> None:
    """Queue a notice. It counts as the answer to `inputs`, so those are not answered again."""
    metadata = EventMetadata("notice" if inputs else "status", tuple(inputs))
    post(tx, session, txn_id, markdown, metadata)

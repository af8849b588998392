"""Putting the bot's words into the outbox, for the room and thread of a session."""

from collections.abc import Sequence
from dataclasses import replace

from cornbot.core.ids import EventId, Json, MessageId
from cornbot.core.session import Session
from cornbot.matrix import mark, wire
from cornbot.matrix.mark import Mark
from cornbot.matrix.split import split
from cornbot.store import outbox
from cornbot.store.database import Tx
from cornbot.store.outbox import Outgoing


def compose(
    session: Session,
    txn_id: str,
    content: Json,
    marked: Mark,
    *,
    slot: str | None = None,
    message_id: MessageId | None = None,
) -> Outgoing:
    """An event in the session's thread. One whose mark is not final is a draft."""
    assert session.room_id
    content = {**content, mark.KEY: replace(marked, thread=session.thread_root).as_json()}
    if session.thread_root:
        latest = next((each for each in reversed(marked.inputs) if each.startswith("$")), None)
        content["m.relates_to"] = wire.in_thread(session.thread_root, latest)
    return Outgoing(
        txn_id,
        session.room_id,
        content,
        lane=session.key,
        slot=slot,
        draft=not marked.final,
        message_id=message_id,
    )


def post(
    tx: Tx,
    session: Session,
    txn_id: str,
    markdown: str,
    marked: Mark,
    *,
    slot: str | None = None,
    extra: Json | None = None,
) -> None:
    """Queue a text, in as many events as it needs. Only an answer is an `m.text`."""
    is_answer = marked.kind == "answer"
    for number, part in enumerate(split(markdown)):
        first = number == 0
        content = {
            "msgtype": "m.text" if is_answer else "m.notice",
            **part.content,
            **(extra or {}),
        }
        event = compose(
            session,
            txn_id if first else f"{txn_id}.{number}",
            content,
            replace(marked, part=number),
            slot=slot if first else None,
            message_id=MessageId(marked.reply) if first and is_answer and marked.reply else None,
        )
        outbox.enqueue(tx, event)


def notify(
    tx: Tx, session: Session, txn_id: str, markdown: str, inputs: Sequence[EventId] = ()
) -> None:
    """A notice that settles its inputs; without any, a remark by the way."""
    post(tx, session, txn_id, markdown, Mark("notice" if inputs else "status", tuple(inputs)))

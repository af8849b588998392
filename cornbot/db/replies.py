"""Queries on each session's pending reply, and on which reply answered which question.

A reply is stored separately from the runs that try to produce it. Its inputs and its Matrix
transaction ids never change, so a run that starts after a crash finishes the same message instead
of posting a second one.
"""

import json
from dataclasses import dataclass
from typing import Literal

from cornbot.core.ids import EventId, MessageId, SessionKey, UserId
from cornbot.db.interface import Tx, to_json

Stop = Literal["asked", "corrected"]


@dataclass(frozen=True, slots=True)
class Reply:
    """The bot's answer to one or more messages."""

    id: MessageId
    session: SessionKey
    inputs: tuple[EventId, ...]
    slot: str
    """The outbox slot of the event that is being written. Later drafts edit that event."""
    sealed: int = 0
    """How many characters of the answer are in earlier messages, which are no longer edited."""
    stopped: Stop | None = None


def add(tx: Tx, reply: Reply) -> None:
    tx.execute(
        "INSERT INTO replies (id, session_key, inputs, slot, created_at) VALUES (?, ?, ?, ?, ?)",
        reply.id,
        reply.session,
        to_json(reply.inputs),
        reply.slot,
        tx.now,
    )


def get_pending(tx: Tx, session: SessionKey) -> Reply | None:
    sql = "SELECT id, inputs, slot, sealed, stopped FROM replies WHERE session_key = ?"
    row = tx.one(sql, session)
    return Reply(row[0], session, tuple(json.loads(row[1])), *row[2:]) if row else None


def accompanies(tx: Tx, reply: Reply, slot: str) -> bool:
    """Whether an outbox slot belongs to the reply, or was written to after the reply began."""
    sql = (
        "SELECT 1 FROM outbox o JOIN replies r ON o.created_at > r.created_at"
        " WHERE o.slot = ? AND r.id = ? LIMIT 1"
    )
    named = slot == reply.slot or slot.startswith(reply.id)
    return named or tx.one(sql, slot, reply.id) is not None


def event_ids(tx: Tx, reply: Reply) -> list[EventId]:
    """Return the events that hold an answer, including later parts and text before tool calls."""
    # LIKE alone cannot use the index. The range holds every slot that begins with the id and a dot.
    rows = tx.all(
        "SELECT event_id FROM outbox WHERE is_edit = 0 AND event_id IS NOT NULL"
        " AND (slot IN (?, ?) OR (slot > ? AND slot < ? AND (slot LIKE ? OR slot LIKE ?)))",
        reply.slot,
        reply.id,
        f"{reply.id}.",
        f"{reply.id}/",
        f"{reply.id}.from%",
        f"{reply.id}.final.%",
    )
    return [event for (event,) in rows]


def stop(tx: Tx, reply: Reply, how: Stop) -> None:
    tx.execute("UPDATE replies SET stopped = ? WHERE id = ?", how, reply.id)


def seal(tx: Tx, reply: Reply, sealed: int, slot: str) -> None:
    """Store that the first `sealed` characters are finished, and that the rest goes into `slot`."""
    tx.execute("UPDATE replies SET sealed = ?, slot = ? WHERE id = ?", sealed, slot, reply.id)


def note_passed(tx: Tx, reply: Reply, length: int) -> None:
    """Record that no new message was started at the tool call after `length` characters."""
    tx.execute("UPDATE replies SET passed = ? WHERE id = ?", length, reply.id)


def passed(tx: Tx, reply: Reply) -> int:
    return int(tx.value("SELECT passed FROM replies WHERE id = ?", reply.id))


def remove(tx: Tx, reply: Reply) -> None:
    tx.execute("DELETE FROM replies WHERE id = ?", reply.id)


def record(tx: Tx, reply: Reply, at: float | None = None) -> None:
    """Store permanently that this reply answered its inputs."""
    rows = [(event, reply.id, reply.session, reply.slot, at or tx.now) for event in reply.inputs]
    tx.many("INSERT INTO answers VALUES (?, ?, ?, ?, ?, NULL) ON CONFLICT DO NOTHING", rows)


def record_refused(tx: Tx, reply: Reply, question: EventId, author: UserId) -> None:
    """Store the author of a question that was not kept, so that they can still edit it."""
    sql = "UPDATE answers SET refused_author = ? WHERE question = ? AND reply_id = ?"
    tx.execute(sql, author, question, reply.id)


def refused_author(tx: Tx, question: EventId) -> UserId | None:
    sql = "SELECT MAX(refused_author) FROM answers WHERE question = ?"
    author: UserId | None = tx.value(sql, question)
    return author


def answers_for(tx: Tx, question: EventId) -> list[Reply]:
    """Return the replies to a question, oldest first. Their `inputs` hold only that question."""
    sql = "SELECT reply_id, session_key, slot FROM answers WHERE question = ? ORDER BY created_at"
    return [Reply(row[0], row[1], (question,), row[2]) for row in tx.all(sql, question)]


def last_answer(tx: Tx, session: SessionKey) -> Reply | None:
    """Return the newest reply whose question is still in the transcript, or was refused."""
    sql = (
        "SELECT reply_id, slot FROM answers a WHERE session_key = ? AND (EXISTS ("
        "SELECT 1 FROM messages m WHERE m.session_key = a.session_key AND m.id = a.question"
        ") OR refused_author IS NOT NULL) ORDER BY created_at DESC LIMIT 1"
    )
    row = tx.one(sql, session)
    return Reply(row[0], session, inputs_of(tx, session, row[0]), row[1]) if row else None


def inputs_of(tx: Tx, session: SessionKey, reply: MessageId) -> tuple[EventId, ...]:
    sql = "SELECT question FROM answers WHERE session_key = ? AND reply_id = ?"
    return tuple(question for (question,) in tx.all(sql, session, reply))


def record_edit(tx: Tx, edit: EventId, target: EventId) -> None:
    """Store which message an edit changed, in case the edit is redacted later."""
    tx.execute("INSERT INTO edits VALUES (?, ?) ON CONFLICT DO NOTHING", edit, target)


def edit_target(tx: Tx, edit: EventId) -> EventId | None:
    target: EventId | None = tx.value("SELECT target FROM edits WHERE event_id = ?", edit)
    return target

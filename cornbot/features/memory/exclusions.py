"""Queries on what must stay out of memory: single messages, and people who have opted out."""

from collections.abc import Collection, Iterable

from cornbot.core.ids import RoomId, SessionKey, UserId
from cornbot.db import queue, replies
from cornbot.db.interface import Tx, select_in
from cornbot.features.memory.answer_provenance import forget_derived_answers
from cornbot.features.memory.index_change_queue import ChangeKind, add_changes


def exclude(tx: Tx, room: RoomId, ids: Iterable[str]) -> None:
    """Keep messages out of memory. For messages that may already be indexed, use `forget`."""
    sql = "INSERT INTO memory_exclusions VALUES (?, ?) ON CONFLICT DO NOTHING"
    tx.many(sql, [(message, room) for message in ids])


def exclude_queued(tx: Tx, room: RoomId, key: SessionKey | None, after: int) -> None:
    """Exclude what was sent after the queue item `after`, in one session or in the whole room."""
    tx.execute(
        "INSERT INTO memory_exclusions SELECT q.event_id, s.room_id"
        " FROM queue q JOIN sessions s ON s.key = q.session_key"
        " WHERE s.room_id = ? AND s.key = COALESCE(?, s.key) AND q.seq > ? ON CONFLICT DO NOTHING",
        *(room, key, after),
    )


def forget(tx: Tx, room: RoomId, ids: Collection[str]) -> None:
    """Remove messages from memory permanently, along with the answers that may repeat them."""
    exclude(tx, room, ids)
    add_changes(tx, ChangeKind.MESSAGE, ids)
    forget_derived_answers(tx, "message_id", ids)


def excluded_among(tx: Tx, ids: Iterable[str]) -> set[str]:
    sql = "SELECT message_id FROM memory_exclusions WHERE message_id IN ({})"
    return {message for (message,) in select_in(tx, sql, ids)}


def being_corrected(tx: Tx) -> set[str]:
    """Return the messages whose edit or redaction still waits in the queue, and their answers."""
    sql = "SELECT subject FROM memory_changes c JOIN queue q ON q.event_id = c.cause"
    events = {*queue.redaction_targets(tx), *(subject for (subject,) in tx.all(sql))}
    return {*events, *(reply.id for event in events for reply in replies.answers_for(tx, event))}


def opted_out(tx: Tx) -> set[UserId]:
    return {user for (user,) in tx.all("SELECT user_id FROM memory_opt_outs")}


def has_opted_out(tx: Tx, user: UserId) -> bool:
    return tx.one("SELECT 1 FROM memory_opt_outs WHERE user_id = ?", user) is not None


def set_opted_out(tx: Tx, user: UserId, is_out: bool) -> None:
    tx.execute("DELETE FROM memory_opt_outs WHERE user_id = ?", user)
    if is_out:
        tx.execute("INSERT INTO memory_opt_outs VALUES (?)", user)
        forget_derived_answers(tx, "sender", [user])
    add_changes(tx, ChangeKind.OPT_OUT, [user])

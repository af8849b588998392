"""Record which old messages each answer was given, for `!why` and for erasure."""

from collections.abc import Collection, Sequence

from cornbot.core.ids import MessageId, SessionKey
from cornbot.db import runs
from cornbot.db.interface import Tx, select_in
from cornbot.features.memory.index_change_queue import ChangeKind, add_changes
from cornbot.features.memory.index_types import Passage

# An answer is assumed to repeat at most this many of the best messages that it was given.
_DRAWN_ON = 5


def record_given(
    tx: Tx, key: SessionKey, answer: MessageId, passages: Sequence[Passage], *, by_tool: bool
) -> None:
    """Record the passages that an answer was given, best first.

    For the session's earlier answers, only the rows that erasure needs are kept.
    """
    tx.execute(
        "DELETE FROM memory_given WHERE session_key = ? AND by_tool = 0"
        " AND (answer = ? AND ? = 0 OR answer <> ? AND place >= ?)",
        *(key, answer, int(by_tool), answer, _DRAWN_ON),
    )
    rows = [
        (key, answer, p.message.id, p.message.event, p.source.room, p.message.sender, n, by_tool)
        for n, p in enumerate(passages)
    ]
    tx.many("INSERT INTO memory_given VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)


def given_to_last_answer(tx: Tx, key: SessionKey) -> list[str]:
    answer = tx.value(
        "SELECT id FROM messages WHERE session_key = ? AND role = 'assistant'"
        " AND position IS NOT NULL ORDER BY position DESC LIMIT 1",
        key,
    )
    sql = "SELECT message_id FROM memory_given WHERE session_key = ? AND answer = ? ORDER BY place"
    return list(dict.fromkeys(message for (message,) in tx.all(sql, key, answer)))


def forget_derived_answers(tx: Tx, column: str, values: Collection[str]) -> None:
    """Exclude the answers that were given a message whose `column` has one of these values.

    The answers stay in their conversations, but are removed from memory, because they may repeat
    those messages. Their stored tool results quote the messages, and are deleted.
    """
    sql = f"DELETE FROM memory_given WHERE {column} IN ({{}})"
    rows = list(select_in(tx, f"{sql} RETURNING session_key, answer, place, by_tool", values))
    for key, answer in {(key, answer) for key, answer, _, by_tool in rows if by_tool}:
        # Match by id only, because `!clear` or a room upgrade may have changed the session key.
        tx.execute("DELETE FROM records WHERE message_id = ?", answer)
        runs.forget(tx, key, answer)
    answers = {(answer, key) for key, answer, place, _ in rows if place < _DRAWN_ON}
    tx.many(
        "INSERT INTO memory_exclusions SELECT ?, room_id FROM sessions WHERE key = ?"
        " ON CONFLICT DO NOTHING",
        answers,
    )
    add_changes(tx, ChangeKind.MESSAGE, {answer for answer, _ in answers})

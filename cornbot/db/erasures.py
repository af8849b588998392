"""Queries on redacted events whose words may still be in the vault, or quoted from it."""

from collections.abc import Collection, Iterable

from cornbot.core.ids import EventId, MessageId, SessionKey
from cornbot.db import queue, runs
from cornbot.db.database import Tx, marks

TOPIC = "fold.erasures"
_BATCH = 500


def add(tx: Tx, events: Iterable[EventId]) -> None:
    sql = "INSERT INTO erasures VALUES (?, 0) ON CONFLICT (event_id) DO UPDATE SET stage = 0"
    for event in events:
        tx.execute(sql, event)
        tx.signal(TOPIC)


def take(tx: Tx) -> list[EventId]:
    """A batch, new ones first. Each stays due until `mark_done`, or longer if it is added again."""
    rows = tx.all("SELECT event_id FROM erasures WHERE stage < 2 ORDER BY stage LIMIT ?", _BATCH)
    tx.many("UPDATE erasures SET stage = 1 WHERE event_id = ?", rows)
    return [event for (event,) in rows]


def mark_done(tx: Tx, events: Collection[EventId]) -> None:
    sql = "UPDATE erasures SET stage = 2 WHERE event_id = ? AND stage = 1"
    tx.many(sql, [(event,) for event in events])


def remove_if_done(tx: Tx, event: EventId) -> None:
    """Stop hiding an event, unless its earlier words are still to be removed."""
    tx.execute("DELETE FROM erasures WHERE event_id = ? AND stage = 2", event)


def cancel(tx: Tx, answer: MessageId) -> None:
    """For an answer that no archive holds yet, and whose id its replacement takes."""
    tx.execute("DELETE FROM erasures WHERE event_id = ?", answer)


def filter_erased(tx: Tx, ids: Iterable[str]) -> list[EventId]:
    """Those of the ids that have been redacted."""
    waiting, found = list(ids), list[EventId]()
    for start in range(0, len(waiting), _BATCH):
        part = waiting[start : start + _BATCH]
        sql = f"SELECT event_id FROM erasures WHERE event_id IN ({marks(part)})"
        found += [event for (event,) in tx.all(sql, *part)]
    return found


def among_or_queued(tx: Tx, ids: Collection[str]) -> set[str]:
    """Also those whose redaction still waits for its session, as all do while no daemon runs."""
    return {*filter_erased(tx, ids), *queue.redaction_targets(tx).intersection(ids)}


def note_recalled(tx: Tx, paths: Iterable[str], key: SessionKey, message: MessageId) -> None:
    sql = "INSERT INTO recalled VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    tx.many(sql, [(path, message, key) for path in paths])


def erase_recall_results(tx: Tx, path: str) -> None:
    """Drop the tool work that quoted an archive. The answers themselves stay."""
    sql = "DELETE FROM recalled WHERE path = ? RETURNING session_key, message_id"
    for key, message in tx.all(sql, path):
        # By id alone, because /clear or an upgrade may have given it another key.
        tx.execute("DELETE FROM records WHERE message_id = ?", message)
        runs.forget(tx, key, message)

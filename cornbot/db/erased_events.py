"""Track erased events, so that their words are removed from the vault and never stored again.

A row stays after the vault has been rewritten, as the record that the event was erased.
"""

from collections.abc import Collection, Iterable

from cornbot.core.ids import EventId, MessageId
from cornbot.db import queue, runs
from cornbot.db.interface import Tx, select_in

TOPIC = "fold.erasures"
_BATCH = 500
# The values of the `stage` column, in the order in which a row goes through them.
WAITING, REWRITING_VAULT, DONE = 0, 1, 2


def add(tx: Tx, events: Iterable[EventId]) -> None:
    sql = "INSERT INTO erasures VALUES (?, ?) ON CONFLICT (event_id) DO UPDATE SET stage = ?"
    for event in events:
        tx.execute(sql, event, WAITING, WAITING)
        tx.signal(TOPIC)


def take(tx: Tx) -> list[EventId]:
    """Return the next batch to remove from the vault, new events first.

    An event is returned again until `mark_done` is called for it.
    """
    sql = f"SELECT event_id FROM erasures WHERE stage < {DONE} ORDER BY stage LIMIT ?"
    rows = tx.all(sql, _BATCH)
    tx.many(f"UPDATE erasures SET stage = {REWRITING_VAULT} WHERE event_id = ?", rows)
    return [event for (event,) in rows]


def mark_done(tx: Tx, events: Collection[EventId]) -> None:
    sql = f"UPDATE erasures SET stage = {DONE} WHERE event_id = ? AND stage = {REWRITING_VAULT}"
    tx.many(sql, [(event,) for event in events])


def remove_if_done(tx: Tx, event: EventId) -> None:
    """Allow an erased event to be stored again, if its text has been removed from the vault."""
    tx.execute("DELETE FROM erasures WHERE event_id = ? AND stage = ?", event, DONE)


def cancel(tx: Tx, answer: MessageId) -> None:
    """Undo `add` for an answer that is not archived yet, so that a new answer can reuse its id."""
    tx.execute("DELETE FROM erasures WHERE event_id = ?", answer)


def filter_erased(tx: Tx, ids: Iterable[str]) -> list[EventId]:
    """Return those of the ids that have been erased."""
    sql = "SELECT event_id FROM erasures WHERE event_id IN ({})"
    return [event for (event,) in select_in(tx, sql, ids)]


def filter_erased_or_queued(tx: Tx, ids: Collection[str]) -> set[str]:
    """Like `filter_erased`, but also count redactions that still wait in the queue."""
    return {*filter_erased(tx, ids), *queue.redaction_targets(tx).intersection(ids)}


def erase_recall_results(tx: Tx, path: str) -> None:
    """Delete the tool results that quoted an archive. The answers themselves stay.

    Only version 0.1.0 wrote the `recalled` table. The memory feature keeps its own record.
    """
    sql = "DELETE FROM recalled WHERE path = ? RETURNING session_key, message_id"
    for key, message in tx.all(sql, path):
        # Match on the message id alone, because /clear or an upgrade may have changed the message's
        # session key.
        tx.execute("DELETE FROM records WHERE message_id = ?", message)
        runs.forget(tx, key, message)

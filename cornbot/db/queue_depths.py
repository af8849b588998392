"""Count the work that waits in the inbox, the queue and the outbox, for metrics and the console."""

from dataclasses import dataclass

from cornbot.db.interface import Tx


@dataclass(frozen=True, slots=True)
class Depths:
    """How much work is at each stage. The `_since` fields give the time of the oldest item."""

    inbox: int
    inbox_since: float | None
    undecrypted: int
    queue: int
    """Everything in the queue, which keeps a question until its answer is finished."""
    waiting: int
    """The part of `queue` that is not being answered yet."""
    outbox: int
    outbox_since: float | None
    running: int


def depths(tx: Tx) -> Depths:
    (row,) = tx.all_as(
        Depths,
        "SELECT (SELECT COUNT(*) FROM inbox WHERE parked = 0) AS inbox,"
        " (SELECT MIN(received_at) FROM inbox WHERE parked = 0) AS inbox_since,"
        " (SELECT COUNT(*) FROM inbox WHERE parked > 0) AS undecrypted,"
        " (SELECT COUNT(*) FROM queue) AS queue,"
        " (SELECT COUNT(*) FROM queue WHERE reply_id IS NULL) AS waiting,"
        " (SELECT COUNT(*) FROM outbox WHERE content IS NOT NULL) AS outbox,"
        " (SELECT MIN(created_at) FROM outbox WHERE content IS NOT NULL) AS outbox_since,"
        " (SELECT COUNT(*) FROM sessions WHERE active_run IS NOT NULL) AS running",
    )
    return row

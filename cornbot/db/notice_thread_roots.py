"""Remember the ids of recent notices (`m.notice` events), in case a thread starts on one.

Notices are never put in a transcript, so such a thread begins with an empty one. Knowing that saves
the two requests that would otherwise backfill the thread.
"""

from cornbot.core.ids import EventId
from cornbot.db.interface import Tx

_KEPT_S = 7 * 86400


def add(tx: Tx, event: EventId, *, sent_by_bot: bool) -> None:
    tx.execute("DELETE FROM blank_roots WHERE created_at < ?", tx.now - _KEPT_S)
    sql = "INSERT INTO blank_roots VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    tx.execute(sql, event, sent_by_bot, tx.now)


def sent_by_bot(tx: Tx, event: EventId) -> bool | None:
    """Return whether the bot sent this notice, or None if the event is not a known notice."""
    own = tx.value("SELECT own FROM blank_roots WHERE event_id = ?", event)
    return None if own is None else bool(own)

"""Queries on events that are known to give a thread no text, which spares it two requests."""

from cornbot.core.ids import EventId
from cornbot.db.database import Tx

_KEPT_S = 7 * 86400


def add_blank_root(tx: Tx, event: EventId, *, own: bool) -> None:
    tx.execute("DELETE FROM blank_roots WHERE created_at < ?", tx.now - _KEPT_S)
    sql = "INSERT INTO blank_roots VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    tx.execute(sql, event, own, tx.now)


def blank_root(tx: Tx, event: EventId) -> bool | None:
    """Whether it is the bot's own, or None if it is not known to be blank."""
    own = tx.value("SELECT own FROM blank_roots WHERE event_id = ?", event)
    return None if own is None else bool(own)

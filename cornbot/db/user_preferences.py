"""Queries on a person's preferences. So far there is one, the time zone."""

from cornbot.core.ids import UserId
from cornbot.db.interface import Tx


def time_zone(tx: Tx, user: UserId) -> str | None:
    zone: str | None = tx.value("SELECT time_zone FROM people WHERE user_id = ?", user)
    return zone


def set_time_zone(tx: Tx, user: UserId, zone: str) -> None:
    tx.execute(
        "INSERT INTO people VALUES (?, ?)"
        " ON CONFLICT (user_id) DO UPDATE SET time_zone = excluded.time_zone",
        user,
        zone,
    )

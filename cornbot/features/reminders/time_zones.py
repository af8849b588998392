"""The time zone that a person lives by."""

from cornbot.config.settings import Settings
from cornbot.core.ids import UserId
from cornbot.db import user_preferences
from cornbot.db.database import Tx
from cornbot.features.reminders import queries
from cornbot.features.reminders.schedule import next_repeat


def zone_of(tx: Tx, settings: Settings, user: UserId) -> str:
    return user_preferences.time_zone(tx, user) or settings.chat.time_zone


def move_to(tx: Tx, settings: Settings, user: UserId, zone: str) -> None:
    """What repeats at 8 goes on repeating at 8. What happens once keeps its moment."""
    former = zone_of(tx, settings, user)
    user_preferences.set_time_zone(tx, user, zone)
    for number, reminder in queries.of_user(tx, user).items():
        if reminder.time_zone != former:
            continue
        due: float | None = reminder.due
        if reminder.cron and reminder.due > tx.now:
            due = next_repeat(reminder.cron, zone, tx.now)
        queries.move(tx, number, due, zone)

"""Read and change a person's time zone, and keep their reminders in step with it."""

from cornbot.config.settings import Settings
from cornbot.core.ids import UserId
from cornbot.db import user_preferences
from cornbot.db.database import Tx
from cornbot.features.reminders import queries
from cornbot.features.reminders.schedule import next_repeat


def zone_of(tx: Tx, settings: Settings, user: UserId) -> str:
    return user_preferences.time_zone(tx, user) or settings.chat.time_zone


def change_zone(tx: Tx, settings: Settings, user: UserId, zone: str) -> None:
    """Save a person's time zone.

    A reminder that repeats at 8 then repeats at 8 in the new zone. One that comes once keeps its
    moment. A reminder that was set for some other zone is left alone.
    """
    former = zone_of(tx, settings, user)
    user_preferences.set_time_zone(tx, user, zone)
    for reminder in queries.of_user(tx, user):
        if reminder.time_zone != former:
            continue
        due: float | None = reminder.due
        if reminder.cron and reminder.due > tx.now:
            due = next_repeat(reminder.cron, zone, tx.now)
        queries.reschedule(tx, reminder.number, due, zone)

"""Find a time zone by name, and read or change a person's zone, which moves their reminders."""

import difflib
import re
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cornbot.config.settings import Settings
from cornbot.core.ids import UserId
from cornbot.db import user_preferences
from cornbot.db.interface import Tx
from cornbot.features.reminders import queries
from cornbot.features.reminders.schedule import InvalidReminder, local_time, next_repeat


def zone_of(tx: Tx, settings: Settings, user: UserId) -> str:
    return user_preferences.time_zone(tx, user) or settings.chat.time_zone


def change_zone(tx: Tx, settings: Settings, user: UserId, zone: str) -> str:
    """Save a person's time zone. Return a text that tells them how their reminders are affected.

    A reminder that repeats at 8:00 then repeats at 8:00 in the new zone. A one-time reminder stays
    due at the same instant. A reminder that was set for some other zone is left alone.
    """
    former = zone_of(tx, settings, user)
    user_preferences.set_time_zone(tx, user, zone)
    shifted, has_repeats = [], False
    for reminder in queries.of_user(tx, user):
        if reminder.time_zone != former:
            continue
        due: float | None = reminder.due
        if reminder.cron and reminder.due > tx.now:
            due = next_repeat(reminder.cron, zone, tx.now)
            has_repeats = True
        elif _offset(reminder.due, former) != _offset(reminder.due, zone):
            # The reminder's text is left out, because the zone may be changed in a room whose
            # members must not see it.
            shifted.append(f"reminder {reminder.number} on {local_time(reminder.due, zone)}")
        queries.reschedule(tx, reminder.number, due, zone)
    sentences = ["Repeating reminders follow the new clock."] if has_repeats else []
    if shifted:
        sentences.append(
            "Reminders that come once keep their moment, so by the new clock they are: "
            f"{'; '.join(shifted)}. Ask me if you want another time."
        )
    return " ".join(sentences)


def _offset(moment: float, zone: str) -> timedelta | None:
    return datetime.fromtimestamp(moment, ZoneInfo(zone)).utcoffset()


@cache
def _zones() -> dict[str, str]:
    zones = sorted(available_timezones() - {"localtime", "Factory"}, reverse=True)
    # Etc/GMT+2 is two hours behind Greenwich, which nobody who types GMT+2 means.
    cities = {
        zone.rpartition("/")[2].lower(): zone for zone in zones if not zone.startswith("Etc/")
    }
    return cities | {zone.lower(): zone for zone in zones}


def find_zone(name: str) -> str:
    """Return the IANA name for a zone's name or city, in any letter case."""
    known = _zones()
    wanted = name.strip().lower().replace(" ", "_")[:100]
    if wanted in known:
        return known[wanted]
    near = difflib.get_close_matches(wanted, known, n=1, cutoff=0.85)
    if near and not re.search(r"\d", wanted):
        raise InvalidReminder(f"I do not know that time zone. Did you mean {known[near[0]]}?")
    raise InvalidReminder(
        "I do not know that time zone. Name one such as Europe/Paris or New York."
    )

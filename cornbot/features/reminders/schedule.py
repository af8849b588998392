"""Work out when a reminder is due, from a delay, a local time or a cron expression.

This module also formats due times for people.
"""

import re
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from cornbot.core.errors import CornbotError

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_AND_TIME = re.compile(r"(?:([a-z]+),? +)?(?:at +)?(\d\d?):(\d\d)")
_MIN_REPEAT_S = 300
_MAX_DELAY_S = 100 * 366 * 86_400


class InvalidReminder(CornbotError):
    """A time, time zone or request that cannot be used. The message says what to change."""


def once_in(seconds: float, now: float) -> float:
    if not 0 < seconds < _MAX_DELAY_S:
        raise InvalidReminder("The delay must be more than 0 and less than 100 years.")
    return now + seconds


def once_at(when: str, zone: str, now: float) -> float:
    """Return the next moment that `when` names: "18:30", "friday 09:00" or an ISO date and time."""
    try:
        if match := _DAY_AND_TIME.fullmatch(when.strip().lower()):
            today = datetime.fromtimestamp(now, ZoneInfo(zone)).date()
            hour = time(int(match[2]), int(match[3]))
            moments = [datetime.combine(day, hour) for day in _days(match[1], today)]
        elif ":" in when:
            moments = [datetime.fromisoformat(when.strip())]
        else:
            raise ValueError
        # Daylight saving: a time that the clocks skip is moved an hour later. A time that occurs
        # twice is tried both ways, through `fold`.
        placed = (m.replace(tzinfo=m.tzinfo or ZoneInfo(zone)) for m in moments)
        times = [m.replace(fold=fold).timestamp() for m in placed for fold in (0, 1)]
    except (ValueError, OverflowError):
        raise InvalidReminder(
            'Give the time as "18:30", "tomorrow 09:00", "friday 09:00" or "2031-05-17 09:00".'
        ) from None
    for due in times:
        if due > now:
            once_in(due - now, now)
            return due
    raise InvalidReminder(f"That time has passed. It is now {local_time(now, zone)}.")


def _days(word: str | None, today: date) -> list[date]:
    """Return the dates that a word such as "friday" may mean, the earliest first."""
    week = [today + timedelta(days=ahead) for ahead in range(8)]
    if word in _WEEKDAYS:
        return [day for day in week if _WEEKDAYS[day.weekday()] == word]
    if word not in (None, "at", "today", "tomorrow"):
        raise ValueError
    return {"today": week[:1], "tomorrow": week[1:2]}.get(word or "", week[:2])


def first_repeat(cron: str, zone: str, now: float) -> float:
    """Validate a cron expression, and return the first time at which it is due."""
    try:
        if len(cron.split()) != 5 or len(cron) > 200:
            raise CronSimError("Wrong number of fields")
        coming = list(islice(CronSim(cron, datetime.fromtimestamp(now, UTC)), 100))
    except (CronSimError, ValueError) as error:
        raise InvalidReminder(
            f'{error}. A repeat has the five fields of cron, such as "0 8 * * 1-5".'
        ) from None
    if any((b - a).total_seconds() < _MIN_REPEAT_S for a, b in pairwise(coming)):
        raise InvalidReminder(f"A reminder repeats every {_MIN_REPEAT_S // 60} minutes at most.")
    due = next_repeat(cron, zone, now)
    if due is None:
        raise InvalidReminder("That date never comes.")
    return due


def next_repeat(cron: str, zone: str, after: float) -> float | None:
    times = (m.timestamp() for m in CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(zone))))
    # When daylight saving repeats an hour, CronSim may yield times from the hour's first
    # occurrence, which are already past.
    return next((due for due in times if due > after), None)


def local_time(moment: float, zone: str) -> str:
    local = datetime.fromtimestamp(moment, ZoneInfo(zone))
    return f"{local:%a} {local.day} {local:%b %Y, %H:%M} ({zone})"


def describe(due: float, cron: str | None, zone: str) -> str:
    if cron is None:
        return local_time(due, zone)
    words = CronSim(cron, datetime.fromtimestamp(0, UTC)).explain()
    return f"{words[0].lower()}{words[1:]}, next on {local_time(due, zone)}"

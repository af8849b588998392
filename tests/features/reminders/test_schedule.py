from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cornbot.features.reminders.schedule import (
    InvalidReminder,
    first_repeat,
    next_repeat,
    once_at,
    once_in,
)
from cornbot.features.reminders.time_zones import find_zone

BERLIN = "Europe/Berlin"


def utc(text):
    return datetime.fromisoformat(text + "Z").timestamp()


SATURDAY_NOON = utc("2027-03-27 11:00")  # Berlin's clocks go forward that night.


@pytest.mark.parametrize(
    ("when", "due"),
    [
        ("18:30", "2027-03-27 17:30"),
        ("9:00", "2027-03-28 07:00"),
        ("Tomorrow at 02:30", "2027-03-28 01:30"),
        ("saturday 11:00", "2027-04-03 09:00"),
        ("2027-10-31T02:30", "2027-10-31 00:30"),
        ("2027-06-01T09:00-04:00", "2027-06-01 13:00"),
    ],
)
def test_a_time_is_read_on_the_wall_clock(when, due):
    assert once_at(when, BERLIN, SATURDAY_NOON) == utc(due)


def test_a_time_asked_for_during_the_repeated_hour_is_not_put_off_for_a_day():
    assert once_at("02:30", BERLIN, utc("2027-10-31 01:10")) == utc("2027-10-31 01:30")


@pytest.mark.parametrize(
    ("cron", "after", "due"),
    [
        ("0 8 * * 1-5", "2027-03-26 07:00", "2027-03-29 06:00"),
        ("30 2 * * *", "2027-03-27 11:00", "2027-03-28 01:00"),
        ("30 2 * * *", "2027-10-30 11:00", "2027-10-31 00:30"),
        ("30 2 * * *", "2027-10-31 00:30", "2027-11-01 01:30"),
        ("30 2 * * *", "2027-10-31 01:10", "2027-11-01 01:30"),
    ],
)
def test_a_repeat_is_neither_skipped_nor_doubled_when_the_clocks_change(cron, after, due):
    assert next_repeat(cron, BERLIN, utc(after)) == utc(due)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from([BERLIN, "America/New_York", "Australia/Lord_Howe", "Asia/Kolkata"]),
    st.integers(0, 4),
    st.integers(0, 59),
)
def test_a_daily_reminder_comes_once_on_every_day_of_a_year(zone, hour, minute):
    start = datetime(2027, 1, 1, 12, tzinfo=ZoneInfo(zone))
    due, off_the_hour = start.timestamp(), 0
    for days in range(1, 366):
        due = next_repeat(f"{minute} {hour} * * *", zone, due)
        local = datetime.fromtimestamp(due, ZoneInfo(zone))
        assert local.date() == start.date() + timedelta(days=days)
        off_the_hour += (local.hour, local.minute) != (hour, minute)
    assert off_the_hour <= 1


@pytest.mark.parametrize(
    ("plan", "arguments", "cause"),
    [
        (once_at, ("today 08:00", BERLIN), "has passed. It is now Sat 27 Mar 2027, 12:00"),
        (once_at, ("soon", BERLIN), "Give the time as"),
        (once_at, ("25:00", BERLIN), "Give the time as"),
        (once_at, ("2027-06-01", BERLIN), "Give the time as"),
        (once_at, ("9999-12-31 23:00", BERLIN), "100 years"),
        (once_in, (float("nan"),), "more than 0"),
        (first_repeat, ("* * * * *", BERLIN), "every 5 minutes at most"),
        (first_repeat, ("0 0 8 * * *", BERLIN), "five fields"),
        (first_repeat, ("0 8 30 2 *", BERLIN), "day-of-month"),
    ],
)
def test_a_bad_schedule_says_what_is_wrong(plan, arguments, cause):
    with pytest.raises(InvalidReminder, match=cause):
        plan(*arguments, SATURDAY_NOON)


def test_a_zone_is_found_by_its_name_or_its_city():
    names = ["europe/berlin", "new york", "utc"]
    assert [find_zone(name) for name in names] == [BERLIN, "America/New_York", "UTC"]
    with pytest.raises(InvalidReminder, match="Did you mean Europe/Berlin"):
        find_zone("Berlinn")
    for name in ("GMT+2", "../../etc/passwd", ""):
        with pytest.raises(InvalidReminder, match="Name one such as"):
            find_zone(name)

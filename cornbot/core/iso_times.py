"""Times as archives and room state hold them: ISO 8601 in UTC."""

from datetime import UTC, datetime

DAY = 86400.0


def iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def day(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).date().isoformat()


def parse_time(text: object) -> float | None:
    """Return seconds since the epoch, or None if it is not a time. No time zone means UTC."""
    if not isinstance(text, str):
        return None
    try:
        moment = datetime.fromisoformat(text.strip())
        return (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None

"""A conversation of an export, in the form that all the parsers produce."""

from collections.abc import Sequence
from dataclasses import dataclass

from cornbot.core.ids import EventId, UserId
from cornbot.core.iso_times import parse_time

# As seconds since the epoch, this is in the year 2286. A larger number is read as milliseconds.
_LATEST_TIME = 10**10 - 1


@dataclass(frozen=True, slots=True)
class Message:
    id: str
    """Unique within the conversation, and the same in a later export."""
    text: str
    at: float | None
    """Seconds since the epoch, if the export tells."""
    is_assistant: bool
    name: str | None = None
    """The speaker's name. None for the owner of a ChatGPT or Claude account."""
    sender: UserId | None = None
    event_id: EventId | None = None


@dataclass(frozen=True, slots=True)
class Conversation:
    source: str
    """`ChatGPT`, `Claude` or `Element`."""
    id: str
    title: str
    started: float | None
    messages: Sequence[Message]
    unreadable: int = 0
    """How many messages are left out because they are damaged or were not decrypted."""


def read_time(value: object) -> float | None:
    """Read a number since the epoch, or an ISO 8601 time. Returns None for anything else."""
    seconds = parse_time(value) if isinstance(value, str) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        return None
    if not 0 < seconds < _LATEST_TIME * 1000:
        return None
    return float(seconds) if seconds < _LATEST_TIME else seconds / 1000


def attachment(name: str, text: str = "") -> str:
    """Return what stands for a file in a message: its name, and its text if the export has it."""
    return f"[Attachment: {name or 'file'}]\n{text}".strip()


def join_parts(parts: Sequence[str]) -> str:
    return "\n\n".join(part for part in parts if part.strip())

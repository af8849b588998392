"""Decide which segments a sweep folds."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from cornbot.config.settings import FoldSettings
from cornbot.core.errors import CornbotError
from cornbot.core.ids import RoomId
from cornbot.core.iso_times import DAY


class CannotFold(CornbotError):
    """The segment is left for a later sweep. The message says why."""


@dataclass(frozen=True, slots=True)
class FoldCandidate:
    """A segment that is not folded yet."""

    room: RoomId
    home: RoomId
    idle: float | None
    """Seconds since a person last wrote in the segment, or None if that is not known."""


def segments_to_fold(candidates: Iterable[FoldCandidate], settings: FoldSettings) -> list[RoomId]:
    """Return the segments that are due, oldest first.

    `max_segments` applies to each home room separately, so activity in one person's room never
    causes another person's segments to be folded.
    """
    dated = sorted((max(c.idle, 0), c.room, c.home) for c in candidates if c.idle is not None)
    counts: Counter[RoomId] = Counter()
    folding = []
    for idle, room, home in dated:
        counts[home] += 1
        surplus = counts[home] > settings.max_segments and idle >= settings.min_days * DAY
        if surplus or idle >= settings.after_days * DAY:
            folding.append(room)
    return folding[::-1]

"""The part of memory that one search may see."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cornbot.core.ids import EventId, RoomId
from cornbot.features.memory.index_types import NO_ROOM, Message, Source


class Period(NamedTuple):
    """A span of time, which includes its beginning but not its end."""

    began: float
    ended: float = math.inf


ALWAYS = (Period(-math.inf),)


@dataclass(frozen=True, slots=True)
class Scope:
    """What may be searched. The index applies it before ranking, and `allows` checks it again."""

    periods: Mapping[RoomId, Sequence[Period]]
    """The rooms, each with the periods whose messages may be seen."""
    legacy_rooms: Collection[RoomId] = ()
    """Rooms whose legacy archives may be seen in full, regardless of `periods`."""
    unfiled_paths: Collection[str] = ()
    """The archives that may be seen although they are filed under no room."""
    hidden_threads: Mapping[RoomId, Collection[EventId]] = field(default_factory=dict)
    only_threads: Mapping[RoomId, Collection[EventId]] = field(default_factory=dict)
    """For each of these rooms, the only threads that may be seen."""

    def allows(self, source: Source, message: Message) -> bool:
        room = source.room
        if room == NO_ROOM:
            return source.name in self.unfiled_paths
        if source.thread in self.hidden_threads.get(room, ()):
            return False
        if room in self.only_threads and source.thread not in self.only_threads[room]:
            return False
        if source.is_legacy and room in self.legacy_rooms:
            return True
        periods = self.periods.get(room, ())
        return any(p.began <= message.earliest and message.latest < p.ended for p in periods)


RoomTest = Callable[[RoomId], bool]


def merge(periods: Sequence[Period]) -> list[Period]:
    """Sort the periods, and join those that overlap or touch."""
    merged: list[Period] = []
    for period in sorted(periods):
        if merged and period.began <= merged[-1].ended:
            merged[-1] = Period(merged[-1].began, max(merged[-1].ended, period.ended))
        else:
            merged.append(period)
    return merged


def intersect(first: Sequence[Period], second: Sequence[Period]) -> list[Period]:
    """Return the periods that are covered by both `first` and `second`."""
    both = (Period(max(a.began, b.began), min(a.ended, b.ended)) for a in first for b in second)
    return merge([period for period in both if period.began < period.ended])

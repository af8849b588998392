"""What a sweep reports as it goes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from cornbot.core.ids import RoomId

Outcome = Literal["due", "folded", "skipped", "failed"]


@dataclass(frozen=True, slots=True)
class SweepProgress:
    outcome: Outcome
    room: RoomId
    name: str
    detail: str
    """The topic of a folded segment, or else the reason."""
    total: int
    """How many steps the sweep is known to have."""


Report = Callable[[SweepProgress], None]
Sweep = Callable[[Report, bool], Awaitable[None]]
"""Its second argument asks for a dry run."""

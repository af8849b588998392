"""The request that `cornbot fold` sends to start a sweep, and the progress reports that it gets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from cornbot.core.ids import RoomId

SWEEP_REQUEST = "sweep"
"""The kind of daemon request. Its one argument is `dry_run`."""

Outcome = Literal["due", "folded", "skipped", "failed"]


@dataclass(frozen=True, slots=True)
class SweepProgress:
    """What happened to one segment."""

    outcome: Outcome
    room: RoomId
    name: str
    detail: str
    """The topic of a folded segment, or the reason why it was skipped or failed."""
    total: int
    """How many segments the sweep expects to report on, as far as it knows."""


Report = Callable[[SweepProgress], None]

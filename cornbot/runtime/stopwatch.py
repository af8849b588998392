"""Time the steps of a run."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from cornbot.core.ids import Json

T = TypeVar("T")


class Stopwatch:
    """A run's timings, in milliseconds from its request."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._started_at = now()
        self.timings: Json = {}

    def elapsed(self) -> float:
        return round((self._now() - self._started_at) * 1000, 2)

    def mark(self, name: str) -> None:
        """Record the first time that something happened."""
        if name not in self.timings:
            self.timings[name] = self.elapsed()

    async def span(self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        """Await `work`, and record when it began and ended."""
        begin = self.elapsed()
        try:
            return await work()
        finally:
            self.timings[name] = [begin, self.elapsed()]

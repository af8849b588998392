"""The current time and timed waits, behind an object that tests can replace."""

import asyncio
import random
import time
from collections.abc import Iterator


class Clock:
    def now(self) -> float:
        """Return seconds since the epoch. Use this for any time that is stored."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    async def wait(self, event: asyncio.Event, seconds: float) -> bool:
        """Return True once `event` is set, or False after `seconds`."""
        try:
            async with asyncio.timeout(seconds):
                return await event.wait()
        except TimeoutError:
            return event.is_set()

    async def sleep(self, seconds: float) -> None:
        await self.wait(asyncio.Event(), seconds)


def backoff(first: float = 0.25, longest: float = 30.0) -> Iterator[float]:
    """Endless doubling delays, jittered so that many waiters do not return together."""
    delay = first
    while True:
        yield delay * random.uniform(0.75, 1.0)
        delay = min(delay * 2, longest)

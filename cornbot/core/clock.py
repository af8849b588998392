"""The current time and timed waits, behind an object that tests can replace."""

import asyncio
import time

from cornbot.core.async_tasks import cleanup_timeout


class Clock:
    def now(self) -> float:
        """Return seconds since the epoch. Use this for any time that is stored."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    async def wait(self, event: asyncio.Event, seconds: float) -> bool:
        """Return True once `event` is set, or False after `seconds`."""
        try:
            async with cleanup_timeout(seconds):
                return await event.wait()
        except TimeoutError:
            return event.is_set()

    async def sleep(self, seconds: float) -> None:
        await self.wait(asyncio.Event(), seconds)

"""The current time and timed waits, behind an object that tests can replace."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


@asynccontextmanager
async def cleanup_timeout(seconds: float) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, but safe to use while a cancelled task is cleaning up.

    Before Python 3.11.3, a timeout that expires in such a task raises CancelledError instead of
    TimeoutError, which skips the rest of the clean-up. Debian 12 has Python 3.11.2.
    """
    task, timeout = asyncio.current_task(), asyncio.timeout(seconds)
    assert task
    cancellations = task.cancelling()
    try:
        async with timeout:
            yield
    except asyncio.CancelledError:
        if timeout.expired() and task.cancelling() <= cancellations:
            raise TimeoutError from None
        raise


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

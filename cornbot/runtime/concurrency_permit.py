"""One turn's share of a model's `max_concurrent` limit."""

import asyncio
from collections.abc import Callable
from typing import Self

from cornbot.core.fair_semaphore import FairSemaphore


class ConcurrencyPermit:
    """One turn's slot. The turn releases it while its tools run or wait for approval."""

    def __init__(self, slots: FairSemaphore, owner: str, on_wait: Callable[[], None]) -> None:
        self._slots = slots
        self._owner = owner
        self._on_wait = on_wait
        self._ticket: asyncio.Future[None] | None = None
        self._closed = False

    async def acquire(self) -> None:
        if not self._closed and self._ticket is None:
            self._ticket = self._slots.request(self._owner)
        if self._ticket and not self._ticket.done():
            self._on_wait()
            await asyncio.wait([self._ticket])

    def release(self) -> None:
        if ticket := self._ticket:
            self._ticket = None
            self._slots.release(self._owner, ticket)

    async def __aenter__(self) -> Self:
        try:
            await self.acquire()
        except BaseException:
            self.release()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed = True
        self.release()

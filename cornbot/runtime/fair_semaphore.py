"""Limit how many turns use a model at once (`max_concurrent`), and share the slots fairly."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Self


class FairSemaphore:
    """A semaphore that serves its waiters round robin, by owner.

    One person's fifty threads therefore do not delay another person's single one.
    """

    def __init__(self) -> None:
        self.limit: int | None = None
        self._taken = 0
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    def request(self, owner: str) -> asyncio.Future[None]:
        """Return a future that completes when a slot is granted. Always pass it to `release`."""
        ticket: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(owner, deque()).append(ticket)
        self._grant_free_slots()
        return ticket

    def release(self, ticket: asyncio.Future[None]) -> None:
        """Release the slot, or stop waiting if it was not granted yet."""
        ticket.cancel()
        if not ticket.cancelled():
            self._taken -= 1
        self._grant_free_slots()

    def _grant_free_slots(self) -> None:
        while self._waiting and (self.limit is None or self._taken < self.limit):
            owner = next(iter(self._waiting))
            tickets = self._waiting.pop(owner)
            ticket = tickets.popleft()
            if tickets:
                self._waiting[owner] = tickets
            if not ticket.cancelled():
                self._taken += 1
                ticket.set_result(None)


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
            self._slots.release(ticket)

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

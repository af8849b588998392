"""A limit on concurrent work that no single owner, such as a room or a person, can use up."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class FairSemaphore:
    """A semaphore with `total` slots, of which one owner may hold at most `per_owner`.

    A free slot goes to the waiting owner that holds the fewest slots. In a tie, it goes to the
    owner that was served longest ago. The waiters of one owner are served in order.
    """

    def __init__(self, total: float = math.inf, per_owner: float = math.inf) -> None:
        self.total = total
        self._per_owner = per_owner
        self._holders = Counter[str]()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def hold(self, owner: str) -> AsyncIterator[None]:
        ticket = self.request(owner)
        try:
            await ticket
            yield
        finally:
            self.release(owner, ticket)

    def request(self, owner: str) -> asyncio.Future[None]:
        """Return a future that completes when a slot is granted. Always pass it to `release`."""
        ticket: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(owner, deque()).append(ticket)
        self._grant_free_slots()
        return ticket

    def release(self, owner: str, ticket: asyncio.Future[None]) -> None:
        """Release the slot, or stop waiting if it was not granted yet."""
        ticket.cancel()
        if not ticket.cancelled():
            self._holders[owner] -= 1
            if not self._holders[owner]:
                del self._holders[owner]
            if owner in self._waiting:
                # Move the owner to the end, so that it loses the next tie.
                self._waiting[owner] = self._waiting.pop(owner)
        self._grant_free_slots()

    def _grant_free_slots(self) -> None:
        while self._waiting and self._holders.total() < self.total:
            owner = min(self._waiting, key=lambda each: self._holders[each])
            if self._holders[owner] >= self._per_owner:
                return
            ticket = self._waiting[owner].popleft()
            if not self._waiting[owner]:
                del self._waiting[owner]
            if not ticket.cancelled():
                self._holders[owner] += 1
                ticket.set_result(None)

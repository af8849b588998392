"""A limit on concurrent work that no single owner, such as a room, can use up."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class FairLimit:
    """A semaphore with `total` slots, of which one owner may hold at most `per_owner`.

    A free slot goes to the waiting owner that holds the fewest slots. In a tie, it goes to the
    owner that was served longest ago. The waiters of one owner are served in order.
    """

    def __init__(self, total: int, per_owner: int) -> None:
        self._total = total
        self._per_owner = per_owner
        self._holders = Counter[str]()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def hold(self, owner: str) -> AsyncIterator[None]:
        admitted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(owner, deque()).append(admitted)
        self._admit()
        try:
            await admitted
            yield
        finally:
            # A waiter can be cancelled after it was admitted and before it has run.
            if not admitted.cancelled():
                self._release(owner)

    def _release(self, owner: str) -> None:
        self._holders[owner] -= 1
        if not self._holders[owner]:
            del self._holders[owner]
        if owner in self._waiting:
            self._waiting[owner] = self._waiting.pop(owner)
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._holders.total() < self._total:
            owner = min(self._waiting, key=lambda each: self._holders[each])
            if self._holders[owner] >= self._per_owner:
                return
            admitted = self._waiting[owner].popleft()
            if not self._waiting[owner]:
                del self._waiting[owner]
            if not admitted.cancelled():
                self._holders[owner] += 1
                admitted.set_result(None)

"""A model's `max_concurrent`, shared out fairly."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager


class Slots:
    """Waiters take turns by owner, so one person's fifty threads do not starve another's one."""

    def __init__(self) -> None:
        self._limit: int | None = None
        self._taken = 0
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def take(
        self, limit: int | None, owner: str, on_wait: Callable[[], None] = lambda: None
    ) -> AsyncIterator[None]:
        self._limit = limit
        ticket: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(owner, deque()).append(ticket)
        self._admit()
        try:
            if not ticket.done():
                on_wait()
            await ticket
            yield
        finally:
            ticket.cancel()
            if not ticket.cancelled():
                self._taken -= 1
            self._admit()

    def _admit(self) -> None:
        while self._waiting and (self._limit is None or self._taken < self._limit):
            owner = next(iter(self._waiting))
            tickets = self._waiting.pop(owner)
            ticket = tickets.popleft()
            if tickets:
                self._waiting[owner] = tickets
            if not ticket.cancelled():
                self._taken += 1
                ticket.set_result(None)

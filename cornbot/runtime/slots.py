"""A model's `max_concurrent`, shared out fairly."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Self


class Slots:
    """Waiters take turns by owner, so one person's fifty threads do not starve another's one."""

    def __init__(self) -> None:
        self.limit: int | None = None
        self._taken = 0
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    def ask(self, owner: str) -> asyncio.Future[None]:
        """A ticket, done once a slot is its own. Every ticket must be handed back."""
        ticket: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(owner, deque()).append(ticket)
        self._admit()
        return ticket

    def hand_back(self, ticket: asyncio.Future[None]) -> None:
        ticket.cancel()
        if not ticket.cancelled():
            self._taken -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting and (self.limit is None or self._taken < self.limit):
            owner = next(iter(self._waiting))
            tickets = self._waiting.pop(owner)
            ticket = tickets.popleft()
            if tickets:
                self._waiting[owner] = tickets
            if not ticket.cancelled():
                self._taken += 1
                ticket.set_result(None)


class Seat:
    """One turn's slot, which it gives up while its tools work or wait for approval."""

    def __init__(self, slots: Slots, owner: str, on_wait: Callable[[], None]) -> None:
        self._slots = slots
        self._owner = owner
        self._on_wait = on_wait
        self._ticket: asyncio.Future[None] | None = None
        self._open = True

    async def take(self) -> None:
        if self._open and self._ticket is None:
            self._ticket = self._slots.ask(self._owner)
        if self._ticket and not self._ticket.done():
            self._on_wait()
            await asyncio.wait([self._ticket])

    def leave(self) -> None:
        if ticket := self._ticket:
            self._ticket = None
            self._slots.hand_back(ticket)

    async def __aenter__(self) -> Self:
        try:
            await self.take()
        except BaseException:
            self.leave()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open = False
        self.leave()

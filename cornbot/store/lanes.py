"""Stored work, done one piece at a time in each lane and in all lanes at once."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Generic

from cornbot.core.clock import Clock
from cornbot.store.database import Database, T, Tx

_POLL_S = 15


class Lanes(Generic[T]):
    """`heads` gives the next piece of each lane that is not busy; `work` must use it up."""

    def __init__(
        self,
        db: Database,
        clock: Clock,
        topic: str,
        heads: Callable[[Tx, frozenset[str]], Mapping[str, T]],
        work: Callable[[T], Awaitable[None]],
    ) -> None:
        self._db = db
        self._clock = clock
        self._topic = topic
        self._heads = heads
        self._work = work
        self._busy: set[str] = set()
        self._paused = False
        self._idle = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            with self._db.signals.listen(self._topic) as wake:
                while True:
                    wake.clear()
                    if not self._paused:
                        found = await self._db.write(partial(self._find, frozenset(self._busy)))
                        for lane, piece in found.items():
                            self._busy.add(lane)
                            tasks.create_task(self._do(lane, piece, wake))
                    if not self._busy and not wake.is_set():
                        self._idle.set()
                    await self._clock.wait(wake, _POLL_S)

    def pause(self) -> None:
        """Begin nothing more."""
        self._paused = True

    async def idle(self) -> None:
        self._idle.clear()
        self._db.signals.fire(self._topic)
        await self._idle.wait()

    def _find(self, busy: frozenset[str], tx: Tx) -> Mapping[str, T]:
        return self._heads(tx, busy)

    async def _do(self, lane: str, piece: T, wake: asyncio.Event) -> None:
        try:
            await self._work(piece)
        finally:
            self._busy.discard(lane)
            wake.set()

"""Questions to the homeserver that go on when their asker cannot wait for the answer."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, TypeVar

from cornbot.core.errors import MatrixError

T = TypeVar("T")

_PATIENCE_S = 1
# Enough for an answer that is known already.
_GLANCE_S = 0.001
_MOST_OVERDUE = 50


class Errands:
    """A job must remember its answer, which the asker then finds at the next try."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[Any]] = {}
        self._overdue: set[Hashable] = set()

    async def run(
        self, name: Hashable, job: Callable[[], Coroutine[Any, Any, T]], *, hurry: bool
    ) -> T:
        """Raises MatrixError. In a `hurry`, only the first of several slow jobs is waited for."""
        if name not in self._running:
            if hurry and len(self._overdue) >= _MOST_OVERDUE:
                raise MatrixError("The homeserver has yet to answer earlier questions about keys.")
            self._running[name] = asyncio.create_task(job())
            self._running[name].add_done_callback(partial(self._forget, name))
        task: asyncio.Task[T] = self._running[name]
        patience = _GLANCE_S if self._overdue else _PATIENCE_S
        await asyncio.wait([task], timeout=patience if hurry else None)
        if not task.done():
            self._overdue.add(name)
            raise MatrixError("The homeserver is slow to answer.")
        return task.result()

    async def close(self) -> None:
        tasks = list(self._running.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _forget(self, name: Hashable, task: asyncio.Task[Any]) -> None:
        del self._running[name]
        self._overdue.discard(name)
        # An asker who has left meets the failure at the next try.
        if not task.cancelled():
            task.exception()

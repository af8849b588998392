"""The owner of every run in this process."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from cornbot.core.run import Run, RunRequest
from cornbot.runtime.environment import Environment
from cornbot.runtime.run import RunHandle


class Handle(Protocol):
    @property
    def task(self) -> asyncio.Task[Run | None]: ...

    @property
    def conflicted(self) -> bool: ...

    async def claimed(self) -> bool: ...

    async def ended(self) -> Run | None: ...


class Runtime:
    def __init__(
        self, env: Environment, begin: Callable[[Environment, RunRequest], Handle] = RunHandle
    ) -> None:
        self._begin = begin
        self._env = env
        self._tasks: set[asyncio.Task[Run | None]] = set()

    @property
    def active(self) -> int:
        return len(self._tasks)

    def start(self, request: RunRequest) -> Handle:
        """The session must exist."""
        handle = self._begin(self._env, request)
        self._tasks.add(handle.task)
        handle.task.add_done_callback(self._tasks.discard)
        return handle

    async def run(self, request: RunRequest) -> Run | None:
        return await self.start(request).ended()

    async def idle(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        """Cut what still runs, as a crash would: the next start settles it."""
        for task in self._tasks:
            task.cancel()
        await self.idle()

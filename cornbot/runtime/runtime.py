"""The owner of every run in this process."""

import asyncio

from cornbot.core.run import Run, RunRequest
from cornbot.runtime.environment import Environment
from cornbot.runtime.run import RunHandle


class Runtime:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._tasks: set[asyncio.Task[Run | None]] = set()

    @property
    def active(self) -> int:
        return len(self._tasks)

    def start(self, request: RunRequest) -> RunHandle:
        """The session must exist."""
        handle = RunHandle(self._env, request)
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

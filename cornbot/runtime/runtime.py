"""Start runs, and keep track of those that are under way in this process."""

import asyncio
from collections.abc import Callable

from cornbot.core.run_types import Run, RunRequest
from cornbot.feature import TurnAdditions
from cornbot.runtime.run_dependencies import (
    BackfillCallback,
    CommitCallback,
    Environment,
    RunOptions,
)
from cornbot.runtime.run_lifecycle import LocalRun, RunHandle

RunFactory = Callable[[Environment, RunRequest, RunOptions], RunHandle]


class Runtime:
    """Starts runs, for Matrix and for HTTP alike, and keeps track of those under way."""

    def __init__(self, env: Environment, create_run: RunFactory = LocalRun) -> None:
        self._create_run = create_run
        self._env = env
        self._tasks: set[asyncio.Task[Run | None]] = set()

    @property
    def active(self) -> int:
        return len(self._tasks)

    def start(
        self,
        request: RunRequest,
        *,
        backfill: BackfillCallback | None = None,
        on_commit: CommitCallback | None = None,
        from_gateway: TurnAdditions | None = None,
    ) -> RunHandle:
        """Start a run in a session that exists. It goes on whether or not anyone waits for it.

        `backfill` stores what a room held before the session's first live message. `on_commit` is
        called in the transaction that ends the run, unless a crash ends it. A worker passes
        `from_gateway`: the prompt parts and tools of the features that need the gateway.
        """
        handle = self._create_run(self._env, request, RunOptions(backfill, on_commit, from_gateway))
        self._tasks.add(handle.task)
        handle.task.add_done_callback(self._tasks.discard)
        return handle

    async def run_turn(
        self,
        request: RunRequest,
        *,
        backfill: BackfillCallback | None = None,
        on_commit: CommitCallback | None = None,
    ) -> Run | None:
        """Start a run and return it once it has ended, or None if it lost its claim or lease."""
        return await self.start(request, backfill=backfill, on_commit=on_commit).ended()

    async def idle(self) -> None:
        """Wait until no run is under way."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        """Cancel the remaining runs, as a crash would. The next start marks them as failed."""
        for task in self._tasks:
            task.cancel()
        await self.idle()

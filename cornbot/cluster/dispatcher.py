"""The gateway's stand-in for the runtime."""

import asyncio
import logging

from cornbot.cluster.handover import Handover
from cornbot.core.run import Run, RunRequest
from cornbot.runtime.environment import Environment
from cornbot.store import handovers
from cornbot.store.database import Tx
from cornbot.store.postgres import PostgresDatabase, jobs

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, env: Environment, db: PostgresDatabase) -> None:
        self._env = env
        self._db = db
        self._tasks: set[asyncio.Task[Run | None]] = set()
        self.workers: int | None = None
        """How many have been heard from within a lease."""

    @property
    def active(self) -> int:
        return len(self._tasks)

    def start(self, request: RunRequest) -> Handover:
        """The session must exist."""
        handover = Handover(self._env, self._db, request)
        self._tasks.add(handover.task)
        handover.task.add_done_callback(self._tasks.discard)
        return handover

    async def run(self, request: RunRequest) -> Run | None:
        return await self.start(request).ended()

    async def idle(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        """Stop watching. The workers finish what they have, for the next gateway to send."""
        for task in self._tasks:
            task.cancel()
        await self.idle()

    async def keep_up(self) -> None:
        """Clear away what dead processes left, for ever."""
        with self._db.overheard.listen(self._env.announcements.emit):
            while True:
                workers = await self._db.write(self._sweep)
                if workers != self.workers and workers:
                    log.info("Workers running: %d", workers)
                elif workers != self.workers:
                    log.warning("No worker is running, so turns wait. Start `cornbot worker`.")
                self.workers = workers
                await self._env.clock.sleep(min(self._env.settings.current.storage.lease_s, 5))

    def _sweep(self, tx: Tx) -> int:
        handovers.remove_ended(tx)
        jobs.remove_ended(tx)
        return jobs.living_workers(tx, self._env.settings.current.storage.lease_s)

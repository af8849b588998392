"""A worker's life: start, run turns, drain."""

import asyncio
import logging
from contextlib import AsyncExitStack
from functools import partial

from cornbot.app import build_parts
from cornbot.cluster.event_forwarding import forward
from cornbot.cluster.job_consumer import JobConsumer
from cornbot.config.settings import Settings
from cornbot.context import Parts
from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.core.health import Health
from cornbot.core.supervisor import Job, supervise
from cornbot.daemon import features
from cornbot.daemon.lifecycle import FINISH_TURNS_S, Service, finish_turns
from cornbot.daemon.postgres_roles import holding_role, shared_store
from cornbot.settings_keeper import ALIASES

log = logging.getLogger(__name__)
_GIVE_BACK_S = 5


class _WorkerHealth(Health):
    def describe(self) -> str:
        return self.problem() or "Taking turns"


class Worker(Service):
    def __init__(self, settings: Settings, clock: Clock, name: str | None, turns: int) -> None:
        super().__init__(settings, clock)
        self.health = _WorkerHealth(clock)
        self._name = name
        self._turns = turns
        self._parts: Parts | None = None

    async def _apply(self, settings: Settings) -> None:
        assert self._parts
        old = self._parts.settings.current
        self._parts.keeper.written = settings
        await self._parts.keeper.load()
        for reloader in self._parts.reloaders:
            await reloader(old)

    async def _live(self) -> None:
        settings, clock, name = self._settings, self._clock, self._name
        async with shared_store(settings, clock, self.health) as db, AsyncExitStack() as stack:
            # Even with no workspace yet, since a reload may bring one.
            if name:
                role, lease_s = f"worker {name}", settings.storage.lease_s
                await stack.enter_async_context(
                    holding_role(db, clock, self.health, role, lease_s, self.ready.set)
                )
            settings = self._begin_building()
            hosted = [key for key, w in settings.workspaces.items() if name and w.worker == name]
            parts = await stack.enter_async_context(build_parts(settings, db, clock, self.health))
            parts.worker = name
            await features.install("install_turns", settings, parts)
            intake = JobConsumer(parts.env, db, parts.runtime)
            async with asyncio.TaskGroup() as tasks:
                jobs: list[Job] = [parts.executors.warm, partial(forward, parts.event_bus, db)]
                jobs += [partial(_follow_aliases, parts), *parts.services]
                services = [tasks.create_task(db.failure())]
                services += [tasks.create_task(supervise(job, clock)) for job in jobs]
                taking = tasks.create_task(self._take_turns(intake))
                try:
                    await intake.ready.wait()
                    self._parts, self.health.waiting_for = parts, None
                    self._begin_serving()
                    log.info("The worker is ready, hosting %s", ", ".join(hosted) or "no workspace")
                    await self._stop.wait()
                    taking.cancel()
                    if parts.runtime.active:
                        await finish_turns(parts, asyncio.wait([taking]))
                finally:
                    taking.cancel()
                    await parts.runtime.close()
                    for service in services:
                        service.cancel()
                    if (await asyncio.wait([taking], timeout=_GIVE_BACK_S))[1]:
                        # The database is down. The leases will lapse without our help.
                        await db.close()

    async def _take_turns(self, intake: JobConsumer) -> None:
        try:
            await intake.run(self._name, self._turns, FINISH_TURNS_S)
        except StorageError:
            if not self._stop.is_set():
                raise


async def _follow_aliases(parts: Parts) -> None:
    """The gateway resolves room aliases, since that takes the homeserver."""
    with parts.db.signals.listen(ALIASES) as changed:
        while await changed.wait():
            changed.clear()
            old = parts.settings.current
            await parts.keeper.load()
            for reloader in parts.reloaders if parts.settings.current != old else ():
                await reloader(old)

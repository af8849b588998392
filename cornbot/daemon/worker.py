"""The process behind `cornbot worker`: run the turns that a gateway queues in PostgreSQL."""

import asyncio
import logging
from contextlib import AsyncExitStack
from functools import partial

from cornbot.alias_resolved_settings import ALIASES
from cornbot.app import open_app
from cornbot.app_context import AppContext
from cornbot.cluster.job_consumer import JobConsumer
from cornbot.cluster.operator_event_forwarding import forward_events
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.core.health import Health
from cornbot.core.supervisor import Job, supervise
from cornbot.daemon.cluster_startup import holding_role, open_shared_database
from cornbot.daemon.lifecycle import FINISH_TURNS_S, Service, finish_turns

log = logging.getLogger(__name__)
_GIVE_BACK_S = 5


class _WorkerHealth(Health):
    def describe(self) -> str:
        return self.problem() or "Taking turns"


class Worker(Service):
    """Runs up to `turns` turns at once. With a `name`, it also hosts that name's workspaces."""

    def __init__(self, settings: Settings, clock: Clock, name: str | None, turns: int) -> None:
        super().__init__(settings, clock)
        self.health = _WorkerHealth(clock)
        self._name = name
        self._turns = turns
        self._app: AppContext | None = None

    async def _apply_settings(self, settings: Settings) -> None:
        assert self._app
        self._app.effective_settings.written = settings
        await self._app.effective_settings.load()
        await self._app.features.on_reload()

    async def _serve(self) -> None:
        settings, clock, name = self._settings, self._clock, self._name
        async with (
            open_shared_database(settings, clock, self.health) as db,
            AsyncExitStack() as stack,
        ):
            # The name is locked even without a workspace, since a reload may add one.
            if name:
                role, lease_s = f"worker {name}", settings.storage.lease_s
                await stack.enter_async_context(
                    holding_role(db, clock, self.health, role, lease_s, self.ready.set)
                )
            settings = self._begin_startup()
            hosted = [key for key, w in settings.workspaces.items() if name and w.worker == name]
            app = await stack.enter_async_context(
                open_app(settings, db, clock, self.health, worker_name=name)
            )
            consumer = JobConsumer(app.env, db, app.runtime)
            async with asyncio.TaskGroup() as tasks:
                jobs: list[Job] = [app.env.models.warm, partial(forward_events, app.event_bus, db)]
                jobs += [partial(_follow_aliases, app), *app.features.jobs()]
                background = [tasks.create_task(db.failure())]
                background += [tasks.create_task(supervise(job, clock)) for job in jobs]
                consuming = tasks.create_task(self._take_turns(consumer))
                try:
                    await consumer.ready.wait()
                    self._app, self.health.waiting_for = app, None
                    self._mark_serving()
                    log.info("The worker is ready, hosting %s", ", ".join(hosted) or "no workspace")
                    await self._stop.wait()
                    consuming.cancel()
                    if app.runtime.active:
                        await finish_turns(app, asyncio.wait([consuming]))
                finally:
                    consuming.cancel()
                    await app.runtime.close()
                    for task in background:
                        task.cancel()
                    if (await asyncio.wait([consuming], timeout=_GIVE_BACK_S))[1]:
                        # The database is down. The leases will lapse without our help.
                        await db.close()

    async def _take_turns(self, consumer: JobConsumer) -> None:
        try:
            await consumer.run(self._name, self._turns, FINISH_TURNS_S)
        except StorageError:
            if not self._stop.is_set():
                raise


async def _follow_aliases(app: AppContext) -> None:
    """Reload the room aliases whenever the gateway has resolved them anew."""
    with app.db.signals.listen(ALIASES) as changed:
        while await changed.wait():
            changed.clear()
            old = app.settings.current
            await app.effective_settings.load()
            if app.settings.current != old:
                await app.features.on_reload()

"""The process behind `cornbot run`: start, serve rooms and HTTP, and finish work on a stop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from cornbot.app import MatrixServices, connect_matrix, open_app
from cornbot.app_context import AppContext
from cornbot.config.settings import Settings
from cornbot.core.health import Health
from cornbot.core.supervisor import Job, supervise
from cornbot.daemon.lifecycle import Service, finish_turns
from cornbot.daemon.open_state import open_exclusive_database
from cornbot.db import daemon_requests
from cornbot.db.interface import Tx
from cornbot.matrix.sync import SyncLoop
from cornbot.runtime import periodic_cleanup
from cornbot.runtime.run_lifecycle import LocalRun

log = logging.getLogger(__name__)
_FINISH_SENDS_S = 5


class Gateway(Service):
    """Talks to Matrix. With SQLite it also runs the turns; with PostgreSQL, workers do."""

    _app: AppContext | None = None

    async def _apply_settings(self, settings: Settings) -> None:
        app = self._app
        assert app
        await app.effective_settings.resolve(app.matrix.client, settings)
        await app.features.on_reload()

    async def _serve(self) -> None:
        clock, health = self._clock, self.health
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            db = await enter(
                open_exclusive_database(self._settings, clock, health, stand_by=self.ready.set)
            )
            settings, cluster = self._begin_startup(), None
            if settings.storage.database_url:
                from cornbot.daemon.cluster_startup import GatewayCluster

                cluster = GatewayCluster(db, settings.storage.lease_s)
            create_run = cluster.create_run if cluster else LocalRun
            app = await enter(open_app(settings, db, clock, health, create_run=create_run))
            await periodic_cleanup.fail_abandoned_runs(app.env, every=cluster is None)
            if settings.http:
                # The server outlasts the runs, so that it can tell their clients how they ended.
                await enter(serve_http(app, cluster.count_workers if cluster else None))

            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(db.failure())]

                def start(*jobs: Job) -> None:
                    tasks.extend(group.create_task(supervise(job, clock)) for job in jobs)

                try:
                    start(app.env.models.warm, *app.features.jobs())
                    if cluster:
                        start(partial(cluster.monitor_workers, app.env))
                    else:
                        start(partial(daemon_requests.poll, db, clock))
                    health.waiting_for = "Waiting for the homeserver"
                    before_sync = [cluster.confirm_leadership] if cluster else []
                    matrix = await enter(connect_matrix(app, before_sync))
                    await supervise(matrix.sync.catch_up, clock)
                    start(_SyncJob(matrix.sync, health).run, *matrix.jobs)
                    start(*app.features.matrix_jobs())
                    start(partial(periodic_cleanup.clean_up_periodically, app.env))
                    self._app = app
                    self._mark_serving()
                    log.info("cornbot is ready, as %s", app.bot)
                    await self._stop.wait()
                    await _drain(app, matrix)
                finally:
                    for task in tasks:
                        task.cancel()
                    await app.runtime.close()


@asynccontextmanager
async def serve_http(
    app: AppContext, count_workers: Callable[[Tx], int] | None
) -> AsyncIterator[None]:
    """Listen on `http.listen`. The web server is imported only if it is configured."""
    from cornbot.api import server
    from cornbot.api.handler_dependencies import Backend
    from cornbot.api.metrics import Metrics

    backend = Backend(
        app.settings, app.db, app.clock, app.event_bus, app.health, app.runtime.start, app.features
    )
    metrics, logger = (
        Metrics(app.db, app.clock, app.health, count_workers),
        logging.getLogger("cornbot"),
    )
    logger.addHandler(metrics.error_log)
    try:
        with app.event_bus.listen(metrics.on_event):
            async with server.listening(backend, [metrics.route(), *app.features.routes()]):
                yield
    finally:
        logger.removeHandler(metrics.error_log)


class _SyncJob:
    """Runs the sync loop as a supervised job, and catches up first when it is restarted."""

    def __init__(self, sync: SyncLoop, health: Health) -> None:
        self._sync = sync
        self._health = health
        self._failed = False

    async def run(self) -> None:
        try:
            # The failure may have come between storing a batch and routing it.
            if self._failed:
                await self._sync.catch_up()
            await self._sync.run()
        except Exception:
            self._failed = True
            self._health.lost("The sync loop failed. The log says why")
            raise


async def _drain(app: AppContext, matrix: MatrixServices) -> None:
    """Give turns and sends a short time to finish. The rest is stored for the next start."""
    matrix.session_worker.lanes.pause()

    async def idle() -> None:
        await matrix.session_worker.lanes.idle()
        await app.runtime.idle()

    await finish_turns(app, idle())
    with suppress(TimeoutError):
        async with asyncio.timeout(_FINISH_SENDS_S):
            await app.matrix.outbox.lanes.idle()

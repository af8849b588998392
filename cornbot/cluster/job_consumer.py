"""Take the jobs that a gateway has queued in Procrastinate, and execute their runs."""

import logging

from procrastinate import App

from cornbot.chat.final_reply import post_reply
from cornbot.cluster import remote_run_queries
from cornbot.cluster.remote_tools import additions_from_gateway
from cornbot.core.errors import StorageError
from cornbot.core.ids import RunId
from cornbot.core.run_types import Run
from cornbot.db import runs
from cornbot.db.interface import Tx
from cornbot.db.postgres import PostgresDatabase, job_queue
from cornbot.runtime.run_dependencies import Environment
from cornbot.runtime.runtime import Runtime

log = logging.getLogger(__name__)

_ONE_WEEK_S = 7 * 86400


class JobConsumer:
    """A worker's connection to the job queue."""

    def __init__(self, env: Environment, db: PostgresDatabase, runtime: Runtime) -> None:
        self._env = env
        self._db = db
        self._runtime = runtime
        connector = job_queue.Connector(db)
        self.ready = connector.listening
        self._app = App(connector=connector)
        self._app.task(name=job_queue.TASK)(self._handle_job)

    async def run(self, name: str | None, concurrency: int, drain_s: float) -> None:
        """Execute queued runs until cancelled. Running turns then get `drain_s` to finish."""
        # Procrastinate would log each job, and the runtime already logs each run.
        logging.getLogger("procrastinate").setLevel(logging.WARNING)
        await self._app.run_worker_async(
            queues=sorted({job_queue.queue_of(None), job_queue.queue_of(name)}),
            concurrency=concurrency,
            delete_jobs="always",
            install_signal_handlers=False,
            shutdown_graceful_timeout=drain_s,
            update_heartbeat_interval=self._env.settings.current.storage.lease_s / 3,
            # The timeout is long because Procrastinate deletes a worker that it thinks has stalled,
            # and that worker can then take no more jobs.
            stalled_worker_timeout=_ONE_WEEK_S,
            # Procrastinate need not poll for aborts. A run is cancelled through cornbot's own
            # tables and signals, which are polled separately.
            abort_job_polling_interval=_ONE_WEEK_S,
        )

    async def _handle_job(self, run_id: RunId) -> None:
        try:
            await self._execute(run_id)
        except StorageError as error:
            log.warning("The run %s is left until its lease expires: %s", run_id, error)

    async def _execute(self, run_id: RunId) -> None:
        waiting = await self._db.read(lambda tx: remote_run_queries.find(tx, run_id))
        if waiting is None:
            return
        additions = additions_from_gateway(self._db, self._env.clock, run_id, waiting.additions)
        handle = self._runtime.start(
            waiting.request, on_commit=self._commit, from_gateway=additions
        )
        try:
            await handle.ended()
        finally:
            handle.task.cancel()
            run = await handle.ended()
            if run is None:
                await self._db.write(lambda tx: _interrupt_if_active(tx, run_id))

    def _commit(self, tx: Tx, run: Run) -> None:
        post_reply(self._env.settings, tx, run)
        remote_run_queries.remove(tx, run.id)
        job_queue.finish(tx, run.session, run.id)


def _interrupt_if_active(tx: Tx, run_id: RunId) -> None:
    """Interrupt the run now, so that the gateway need not wait for its lease to expire."""
    if remote_run_queries.is_active(tx, run_id):
        runs.interrupt(tx, run_id)

"""A worker's side of the hand-over: from Procrastinate's jobs to its own runtime."""

import logging

from procrastinate import App

from cornbot.chat.final_reply import post_reply
from cornbot.cluster import queries
from cornbot.cluster.remote_run import is_open
from cornbot.cluster.remote_tools import borrowed
from cornbot.core.errors import StorageError
from cornbot.core.ids import RunId
from cornbot.core.run import Run
from cornbot.db import runs
from cornbot.db.database import Tx
from cornbot.db.postgres import PostgresDatabase, jobs
from cornbot.runtime.environment import Environment
from cornbot.runtime.runtime import Runtime

log = logging.getLogger(__name__)

# Procrastinate forgets a worker that has been silent this long, and it can then take no more jobs.
_FORGOTTEN_S = 7 * 86400


class JobConsumer:
    def __init__(self, env: Environment, db: PostgresDatabase, runtime: Runtime) -> None:
        self._env = env
        self._db = db
        self._runtime = runtime
        connector = jobs.Connector(db)
        self.ready = connector.listening
        self._app = App(connector=connector)
        self._app.task(name=jobs.TASK)(self._take)

    async def run(self, name: str | None, concurrency: int, drain_s: float) -> None:
        """Take turns until cancelled. Those in hand then get `drain_s` to finish."""
        # Its own lines would say a second time what the runtime says of each run.
        logging.getLogger("procrastinate").setLevel(logging.WARNING)
        await self._app.run_worker_async(
            queues=sorted({jobs.queue_of(None), jobs.queue_of(name)}),
            concurrency=concurrency,
            delete_jobs="always",
            install_signal_handlers=False,
            shutdown_graceful_timeout=drain_s,
            update_heartbeat_interval=self._env.settings.current.storage.lease_s / 3,
            stalled_worker_timeout=_FORGOTTEN_S,
            # Cancels reach a run through the store, and the store's signals have their own poll.
            abort_job_polling_interval=_FORGOTTEN_S,
        )

    async def _take(self, run_id: RunId) -> None:
        try:
            await self._carry_out(run_id)
        except StorageError as error:
            log.warning("The run %s is left to lapse: %s", run_id, error)

    async def _carry_out(self, run_id: RunId) -> None:
        found = await self._db.read(lambda tx: queries.find(tx, run_id))
        if found is None:
            return
        request, loan = found
        from_gateway = borrowed(self._db, self._env.clock, run_id, loan)
        handle = self._runtime.start(request, on_commit=self._commit, from_gateway=from_gateway)
        try:
            await handle.ended()
        finally:
            handle.task.cancel()
            run = await handle.ended()
            if run is None:
                await self._db.write(lambda tx: _give_back(tx, run_id))

    def _commit(self, tx: Tx, run: Run) -> None:
        post_reply(self._env.settings, tx, run)
        queries.remove(tx, run.id)


def _give_back(tx: Tx, run_id: RunId) -> None:
    """Spare the gateway the wait for the lease to lapse."""
    if is_open(tx, run_id):
        runs.interrupt(tx, run_id)

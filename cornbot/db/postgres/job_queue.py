"""Run the Procrastinate job queue inside cornbot's own transactions.

This lets a job be queued in the same commit as its run's claim, and makes Procrastinate wait
through a restart of the server as the rest of cornbot does.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from procrastinate import sql
from procrastinate.connector import BaseAsyncConnector, Notify
from procrastinate.manager import get_channel_for_queues
from procrastinate.schema import SchemaManager
from psycopg.rows import dict_row

from cornbot.core.errors import StorageError
from cornbot.core.ids import Json, RunId, SessionKey
from cornbot.db.interface import Tx, placeholders, to_json
from cornbot.db.postgres.database import PostgresDatabase
from cornbot.db.postgres.group_commit_connection import BadData
from cornbot.db.postgres.transaction import PostgresTx

TASK = "turn"
_DELETE = "SELECT procrastinate_finish_job_v1(id, 'aborted', true) FROM procrastinate_jobs job"
_OPEN = "job.status IN ('todo', 'doing')"
_DEFER = """
    SELECT procrastinate_defer_jobs_v1(
        ARRAY[ROW(?, ?, 0, ?, ?, CAST(? AS jsonb), NULL)::procrastinate_job_to_defer_v1]
    )
"""
# The count sees the table as it was before the fetch, so it includes the job that is fetched.
_FETCH = """
    WITH mine AS (SELECT ARRAY[{}]::varchar[] AS queues)
    SELECT to_json(job), (
        SELECT COUNT(*) FROM (
            SELECT FROM procrastinate_jobs
            WHERE status = 'todo' AND queue_name = ANY(queues) LIMIT 2
        ) AS waiting
    ) FROM mine, procrastinate_fetch_job_v2(queues, ?) AS job
"""
_NO_JOB: Json = {"id": None}


def queue_of(worker: str | None) -> str:
    """Return the name of one worker's own queue, or of the shared queue for None."""
    return f"worker.{worker}" if worker else "turns"


def install(tx: PostgresTx) -> None:
    if tx.value("SELECT to_regclass('procrastinate_jobs')") is None:
        tx.connection.execute(SchemaManager.get_schema(), prepare=False)


def defer(tx: PostgresTx, session: SessionKey, run_id: RunId, worker: str | None) -> None:
    """Queue a job for a run that has claimed its session, and delete the session's older jobs."""
    queue = queue_of(worker)
    tx.send(f"{_DELETE} WHERE {_OPEN} AND lock = ?", session)
    tx.send(_DEFER, queue, TASK, session, run_id, to_json({"run_id": run_id}))
    for channel in get_channel_for_queues([queue]):
        tx.signal(channel)


def is_waiting(tx: Tx, run_id: RunId) -> bool:
    found = "SELECT 1 FROM procrastinate_jobs WHERE queueing_lock = ? AND status = 'todo'"
    return tx.one(found, run_id) is not None


def finish(tx: Tx, session: SessionKey, run_id: RunId) -> None:
    """Delete the job that a worker has taken. Call this in the transaction that ends its run."""
    taken = "job.status = 'doing' AND lock = ? AND queueing_lock = ?"
    tx.execute(f"{_DELETE} WHERE {taken}", session, run_id)


def remove_ended(tx: Tx) -> None:
    tx.execute(
        f"{_DELETE} WHERE {_OPEN} AND NOT EXISTS"
        " (SELECT 1 FROM runs WHERE runs.id = job.queueing_lock AND ended_at IS NULL)"
    )


def count_live_workers(tx: Tx, lease_s: float) -> int:
    """Count the workers that have sent a heartbeat within one lease."""
    count: int = tx.value(
        "SELECT COUNT(*) FROM procrastinate_workers WHERE last_heartbeat > to_timestamp(?)",
        tx.now - lease_s,
    )
    return count


def _fetch(tx: PostgresTx, queues: list[str], worker_id: int) -> tuple[Json, bool]:
    """Take the next job, and return it together with whether more jobs are waiting.

    The job has the form that Procrastinate's own query returns.
    """
    ((job, waiting),) = tx.all(_FETCH.format(placeholders(queues)), *queues, worker_id)
    return (job, waiting > 1) if job and job["id"] else (_NO_JOB, False)


def _query(tx: PostgresTx, query: str, arguments: Json) -> list[Json]:
    with tx.connection.cursor(row_factory=dict_row) as cursor:
        cursor.execute(query.encode(), arguments)
        return [] if cursor.rownumber is None else cursor.fetchall()


class Connector(BaseAsyncConnector):
    """Gives Procrastinate's worker a `PostgresDatabase` in place of its own connections.

    Each query takes the write lock, so two kinds of query are skipped. One is finishing a job,
    because `finish` or `remove_ended` does that. The other is fetching a job when none can be
    waiting.
    """

    def __init__(self, db: PostgresDatabase) -> None:
        self.listening = asyncio.Event()
        self._db = db
        self._fetching = asyncio.Lock()
        self._jobs_may_wait = True

    async def execute_query_all_async(self, query: str, **arguments: Any) -> list[Json]:
        return await self._db.write(lambda tx: _query(tx, query, arguments))

    async def execute_query_async(self, query: str, **arguments: Any) -> None:
        if query != sql.queries["finish_job"]:
            # Errors can be ignored, because these queries only clean up, and the gateway does that
            # too. `PostgresDatabase.failure` reports a broken database.
            with suppress(StorageError, BadData):
                await self.execute_query_all_async(query, **arguments)

    async def execute_query_one_async(self, query: str, **arguments: Any) -> Json:
        if query != sql.queries["fetch_job"]:
            return (await self.execute_query_all_async(query, **arguments))[0]
        async with self._fetching:
            if not self._jobs_may_wait:
                return _NO_JOB
            job, self._jobs_may_wait = await self._db.write(lambda tx: _fetch(tx, **arguments))
            return job

    async def listen_notify(self, on_notification: Notify, channels: Iterable[str]) -> None:
        with self._db.signals.listen(*(channels := list(channels))) as deferred:
            self.listening.set()
            # A job may have been queued after the first fetch, but before listening began.
            deferred.set()
            while await deferred.wait():
                # Procrastinate forgets a notification that arrives during a fetch.
                async with self._fetching:
                    deferred.clear()
                    self._jobs_may_wait = True
                    await on_notification(channel=channels[0], payload='{"type": "job_inserted"}')

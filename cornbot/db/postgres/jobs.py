"""Run the Procrastinate job queue inside cornbot's own transactions.

This lets a job be queued in the same commit as its run's claim, and makes Procrastinate wait
through a restart of the server as the rest of cornbot does.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import psycopg
from procrastinate import sql
from procrastinate.connector import BaseAsyncConnector, BaseConnector, Notify
from procrastinate.jobs import Job
from procrastinate.manager import JobManager, get_channel_for_queues
from procrastinate.schema import SchemaManager
from psycopg.rows import dict_row
from psycopg.types.json import JsonbDumper
from psycopg.types.string import StrDumperUnknown

from cornbot.core.errors import StorageError
from cornbot.core.ids import Json, RunId, SessionKey
from cornbot.db.interface import Tx
from cornbot.db.postgres.connection import BadData
from cornbot.db.postgres.database import PostgresDatabase
from cornbot.db.postgres.transaction import PostgresTx
from cornbot.db.text_escaping import escape

TASK = "turn"
_DELETE = "SELECT procrastinate_finish_job_v1(id, 'aborted', true) FROM procrastinate_jobs job"
_OPEN = "job.status IN ('todo', 'doing')"


def queue_of(worker: str | None) -> str:
    """Return the name of one worker's own queue, or of the shared queue for None."""
    return f"worker.{worker}" if worker else "turns"


def install(tx: PostgresTx) -> None:
    if tx.value("SELECT to_regclass('procrastinate_jobs')") is None:
        tx.connection.execute(SchemaManager.get_schema(), prepare=False)


def defer(tx: PostgresTx, session: SessionKey, run_id: RunId, worker: str | None) -> None:
    """Queue a run that holds its session's claim. An older job there is stale, and is deleted."""
    (lock,), queue = escape([session]), queue_of(worker)
    tx.execute(f"{_DELETE} WHERE {_OPEN} AND lock = ?", session)
    job = Job(
        queue=queue,
        lock=str(lock),
        queueing_lock=run_id,
        task_name=TASK,
        task_kwargs={"run_id": run_id},
    )
    JobManager(_InTransaction()).defer_job(job, connection=tx)
    for channel in get_channel_for_queues([queue]):
        tx.signal(channel)


def is_waiting(tx: Tx, run_id: RunId) -> bool:
    found = "SELECT 1 FROM procrastinate_jobs WHERE queueing_lock = ? AND status = 'todo'"
    return tx.one(found, run_id) is not None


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


def _query(tx: PostgresTx, query: str, arguments: Json) -> list[Json]:
    if query == sql.queries["finish_job"] and not tx.one(
        "SELECT 1 FROM procrastinate_jobs WHERE id = ?", arguments["job_id"]
    ):
        return []  # The gateway has removed it, as it may once the run has ended.
    with psycopg.Cursor(tx.connection, row_factory=dict_row) as cursor:
        cursor.adapters.register_dumper(str, StrDumperUnknown)
        cursor.adapters.register_dumper(dict, JsonbDumper)
        cursor.execute(query.encode(), arguments)
        return [] if cursor.rownumber is None else cursor.fetchall()


class _InTransaction(BaseConnector):
    def get_sync_connector(self) -> BaseConnector:
        return self

    def execute_query_all_with_connection(
        self, connection: PostgresTx, query: str, **arguments: Any
    ) -> list[Json]:
        return _query(connection, query, arguments)


class Connector(BaseAsyncConnector):
    """Gives Procrastinate's worker a `PostgresDatabase` in place of its own connections."""

    def __init__(self, db: PostgresDatabase) -> None:
        self.listening = asyncio.Event()
        self._db = db
        self._fetching = asyncio.Lock()

    async def execute_query_all_async(self, query: str, **arguments: Any) -> list[Json]:
        return await self._db.write(lambda tx: _query(tx, query, arguments))

    async def execute_query_async(self, query: str, **arguments: Any) -> None:
        # These only tidy up, which the gateway does too. `failure` reports a broken database.
        with suppress(StorageError, BadData):
            await self.execute_query_all_async(query, **arguments)

    async def execute_query_one_async(self, query: str, **arguments: Any) -> Json:
        async with self._fetching:
            return (await self.execute_query_all_async(query, **arguments))[0]

    async def listen_notify(self, on_notification: Notify, channels: Iterable[str]) -> None:
        async def relay(channel: str) -> None:
            with self._db.signals.listen(channel) as deferred:
                self.listening.set()
                while await deferred.wait():
                    # Procrastinate forgets a notification that arrives during a fetch.
                    async with self._fetching:
                        deferred.clear()
                        await on_notification(channel=channel, payload='{"type": "job_inserted"}')

        await asyncio.gather(*map(relay, channels))

"""Open the shared PostgreSQL database, and take the leader lock for this process's role.

A role is the gateway or a named worker. Only one process at a time may have each role.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from cornbot.cluster import worker_monitor
from cornbot.cluster.remote_run import RemoteRun
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError
from cornbot.core.health import Health
from cornbot.core.retry import retrying
from cornbot.core.run_types import RunRequest
from cornbot.db import key_value
from cornbot.db.interface import Database, Tx
from cornbot.db.migrations import known_migrations, pending_migrations
from cornbot.db.postgres import PostgresDatabase, job_queue
from cornbot.db.postgres.leader_lock import LeaderLock
from cornbot.db.sqlite import FILE_NAME
from cornbot.db.state_lock import FolderInUse, state_lock
from cornbot.matrix.sync import TOKEN
from cornbot.runtime.run_dependencies import Environment, RunOptions

log = logging.getLogger(__name__)
_DATABASE_DOWN = "Waiting for the database"
_FOLDER_IN_USE = "Waiting for the state folder"
_RELEASE_S = 3
# After each round trip, the database thread must get the GIL back from a busy event loop. By
# default that takes up to 5 ms, during which the thread holds the whole cluster's write lock.
_SWITCH_INTERVAL_S = 0.0002


class SharedDatabase(PostgresDatabase):
    """The PostgreSQL database, together with the leader lock for this process's role."""

    leader_lock: LeaderLock | None = None


class GatewayCluster:
    """What a gateway does differently when workers run its turns."""

    def __init__(self, db: Database, lease_s: float) -> None:
        assert isinstance(db, SharedDatabase) and db.leader_lock
        self._db = db
        self._leader_lock = db.leader_lock
        self._lease_s = lease_s

    def create_run(self, env: Environment, request: RunRequest, options: RunOptions) -> RemoteRun:
        return RemoteRun(env, self._db, request, options)

    def count_workers(self, tx: Tx) -> int:
        return job_queue.count_live_workers(tx, self._lease_s)

    async def confirm_leadership(self) -> None:
        await self._leader_lock.confirm()

    async def monitor_workers(self, env: Environment) -> None:
        await worker_monitor.monitor_workers(env, self._db)


@asynccontextmanager
async def open_shared_database(
    settings: Settings, clock: Clock, health: Health
) -> AsyncIterator[SharedDatabase]:
    storage = settings.storage
    assert storage.database_url
    health.waiting_for = _DATABASE_DOWN
    url = storage.database_url.get_secret_value()
    db = await SharedDatabase.open(url, clock, lease_s=storage.lease_s)
    health.waiting_for = "Starting"
    watching = asyncio.create_task(_report_outages(db, clock, health))
    usual_interval_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    try:
        await db.write(job_queue.install)
        yield db
    finally:
        sys.setswitchinterval(usual_interval_s)
        watching.cancel()
        await db.close()


@asynccontextmanager
async def holding_role(
    db: SharedDatabase,
    clock: Clock,
    health: Health,
    role: str,
    lease_s: float,
    stand_by: Callable[[], None] | None,
) -> AsyncIterator[None]:
    """Hold the leader lock for `role` during the block. If it is lost, `db.failure` raises.

    While another process has the role, this waits and keeps calling `stand_by`. If `stand_by` is
    None, it raises FolderInUse instead.
    """
    health.waiting_for = f"Standing by, in case the {role} stops"
    leader_lock = db.leader_lock = LeaderLock(db, clock, role, lease_s)
    renewing = asyncio.create_task(leader_lock.run())
    try:
        while not await clock.wait(leader_lock.acquired, 0.1):
            if renewing.done():
                renewing.result()
            if leader_lock.contested:
                if stand_by is None:
                    raise FolderInUse(f"Another cornbot is the {role} of this database.")
                stand_by()
        # The previous holder of the role may have been a newer version that changed the schema.
        await db.write(lambda tx: pending_migrations(tx, known_migrations(), db.server.name))
        health.waiting_for = "Starting"
        yield
    finally:
        renewing.cancel()
        await asyncio.gather(renewing, return_exceptions=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(_RELEASE_S):
                await leader_lock.release()


@asynccontextmanager
async def open_as_gateway(
    settings: Settings, clock: Clock, health: Health, *, stand_by: Callable[[], None] | None
) -> AsyncIterator[SharedDatabase]:
    folder, lease_s = settings.storage.dir, settings.storage.lease_s
    async with open_shared_database(settings, clock, health) as db, AsyncExitStack() as stack:
        await _refuse_unmigrated(db, folder / FILE_NAME)
        await stack.enter_async_context(
            holding_role(db, clock, health, "gateway", lease_s, stand_by)
        )

        def report_wait(error: BaseException) -> None:
            if health.waiting_for != _FOLDER_IN_USE:
                log.warning("Waiting for the state folder: %s", error)
            health.waiting_for = _FOLDER_IN_USE

        # A gateway that froze has lost its role, but still has the encryption store open.
        async for attempt in retrying(
            clock,
            when=lambda error: isinstance(error, FolderInUse) and stand_by is not None,
            longest_s=2,
            on_retry=report_wait,
        ):
            with attempt:
                stack.enter_context(state_lock(folder))
        yield db


async def _refuse_unmigrated(db: PostgresDatabase, file: Path) -> None:
    if file.exists() and await db.read(lambda tx: key_value.get(tx, TOKEN)) is None:
        raise ConfigError(
            f"{file} holds this installation, and the PostgreSQL database is new. Copy it over "
            "with `cornbot migrate`, or move the file away to start afresh."
        )


async def _report_outages(db: PostgresDatabase, clock: Clock, health: Health) -> None:
    before = None
    while True:
        await clock.sleep(0.5)
        if db.outage:
            if health.waiting_for != _DATABASE_DOWN:
                before, health.waiting_for = health.waiting_for, _DATABASE_DOWN
            # Keep the watchdog satisfied, because a restart would not bring the database back.
            if health.connected:
                health.heartbeat()
        elif health.waiting_for == _DATABASE_DOWN:
            health.waiting_for = before

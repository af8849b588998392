"""Leader election: give a role, such as the gateway's, to exactly one process.

An advisory lock alone is not enough, because a restart of the server frees it while its holder is
still running. So the leader also keeps renewing a short term in the database. A standby takes over
only when it has the lock and that term has expired.
"""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import psycopg

from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError, StorageError, where_raised
from cornbot.core.ids import new_id
from cornbot.db import key_value
from cornbot.db.interface import Tx
from cornbot.db.postgres.database import PostgresDatabase
from cornbot.db.postgres.group_commit_connection import Guard
from cornbot.db.text_escaping import escape

log = logging.getLogger(__name__)

_TRY_LOCK = "SELECT pg_try_advisory_lock(hashtextextended(%s, 0))"
_IS_HOLDER = b"SELECT 1 FROM named_values WHERE name = $1 AND value::json ->> 'holder' = $2"
_UPTIME = "SELECT extract(epoch FROM clock_timestamp() - pg_postmaster_start_time())"


class Superseded(StorageError):
    """Another process has taken over the role."""


class LeaderLock:
    """One process's candidacy for a role. `acquired` is set once it is the leader."""

    def __init__(self, db: PostgresDatabase, clock: Clock, role: str, lease_s: float) -> None:
        self.acquired = asyncio.Event()
        self._db = db
        self._clock = clock
        self._lease_s = lease_s
        self._term_s = lease_s / 3
        self._role = role
        self._key = f"seat.{role}"
        self._name = new_id("holder")
        self._safe_until = 0.0
        self._renewed = asyncio.Event()
        self.contested = False

    async def run(self) -> None:
        """Wait for the lock, then keep it. Raises Superseded if another process takes it.

        An error here also marks the database as unusable, which stops the process. Without that,
        `confirm` would wait for ever.
        """
        try:
            while True:
                with suppress(psycopg.Error):
                    async with await self._db.server.connect_async() as connection:
                        await self._acquire_and_renew(connection)
                await self._clock.sleep(self._term_s / 10)
        except Exception as error:
            unexpected = StorageError(
                f"Renewing the {self._role}'s term raised {where_raised(error)}."
            )
            self._db.abandon(error if isinstance(error, CornbotError) else unexpected)
            raise

    async def confirm(self) -> None:
        """Wait until this process holds an unexpired term, so that no other can have the role."""
        while self._clock.monotonic() >= self._safe_until:
            self._renewed.clear()
            await self._renewed.wait()

    async def release(self) -> None:
        """End the term early, so that a standby need not wait. Call this after `run` has ended."""
        if self.acquired.is_set():
            with suppress(StorageError):
                await self._db.write(lambda tx: key_value.put(tx, self._key, None))

    async def _acquire_and_renew(self, connection: psycopg.AsyncConnection[Any]) -> None:
        # If this process freezes or is cut off, the server ends its session and so frees the lock.
        await connection.execute(f"SET idle_session_timeout = '{self._lease_s:f}s'".encode())
        while True:
            # Taking the lock again while holding it is harmless, and keeps the connection alive.
            answer = await connection.execute(_TRY_LOCK, [f"cornbot {self._key}"])
            (locked,) = await answer.fetchone() or (False,)
            asked_at = self._clock.monotonic()
            if (locked or self.acquired.is_set()) and await self._db.write(self._claim):
                self._db.guard(self._guard())
                self._safe_until = asked_at + self._term_s
                self._renewed.set()
                self.acquired.set()
            else:
                await connection.execute("SELECT pg_advisory_unlock_all()")
                if not self.contested:
                    self.contested = True
                    log.info("Standing by: another process is the %s", self._role)
            await self._clock.sleep(self._term_s / 10)

    def _claim(self, tx: Tx) -> bool:
        term = key_value.get(tx, self._key)
        # After the server restarts, the previous leader has one term in which to reconnect.
        contested = term and term["holder"] != self._name
        if contested and (term["until"] > tx.now or tx.value(_UPTIME) < self._term_s):
            return False
        key_value.put(tx, self._key, {"holder": self._name, "until": tx.now + self._term_s})
        return True

    def _guard(self) -> Guard:
        superseded = Superseded(
            f"Another process became the {self._role} while this one was frozen or cut off "
            "from the database. Nothing is lost. Start this one again, and it will stand by."
        )
        return Guard(_IS_HOLDER, escape([self._key, self._name]), superseded)

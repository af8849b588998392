"""The blocking PostgreSQL connection, which commits each group of transactions exactly once.

All writers take one advisory lock, as they take the file lock on SQLite. So a transaction never has
to allow for a concurrent one, and serial columns increase in commit order.

If the connection drops during COMMIT, the client cannot know whether it happened. Each commit
therefore writes a numbered receipt. After reconnecting, the client looks for that receipt, and runs
the group again only if it is missing.

While one writer holds the lock and waits for the server, every other writer waits too. So
statements share a round trip wherever no result is needed between them. A group of writes costs one
round trip to begin and one to commit, in addition to its own statements. A group of reads sends its
BEGIN with its first statement. Its COMMIT is sent later, by the next group or by `end_read`.
"""

import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq.abc import PGresult

from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError, StorageError
from cornbot.core.ids import new_id
from cornbot.db.postgres.connect_by_url import Server, reason
from cornbot.db.postgres.listen_notify import CHANNEL, payloads
from cornbot.db.postgres.pipeline import Pipeline
from cornbot.db.postgres.transaction import NOW, PostgresTx

LOCK_CLASS = 0x636F726E
_WRITE_LOCK = 1
_TAKE_WRITE_LOCK = f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, {_WRITE_LOCK})".encode()
# A receipt shows whether a commit took place, when the server's reply to it was lost.
# pg_xact_status cannot show that, because after a crash or a failover the server gives the ids of
# lost transactions to new ones.
_CREATE_RECEIPTS = """
    CREATE TABLE IF NOT EXISTS commit_receipts
        (writer TEXT PRIMARY KEY, number BIGINT NOT NULL, written_at TIMESTAMPTZ NOT NULL);
    DELETE FROM commit_receipts WHERE written_at < now() - interval '30 days'
"""
_WRITE_RECEIPT = b"""
    INSERT INTO commit_receipts SELECT $1, $2, now()
    WHERE pg_current_xact_id_if_assigned() IS NOT NULL
    ON CONFLICT (writer) DO UPDATE SET number = excluded.number, written_at = excluded.written_at
"""
# The server's idle timeout does not apply to a client that froze while it was sending a request or
# reading a reply, so this statement disconnects such a client.
_TERMINATE_FROZEN_WRITER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND classid = {LOCK_CLASS} AND objid = {_WRITE_LOCK}
    AND datname = current_database() AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - $1 * interval '1 second'
"""
# The SQLSTATE prefixes of errors that are worth a retry. In order: connection failure, rollback,
# lack of resources, lock timeout, shutdown, I/O error, read-only server, and idle timeout.
_TEMPORARY_STATES = ("08", "40", "53", "55P03", "57", "58", "25006", "25P03")
_NEEDS_OPERATOR_STATES = ("53", "25006")
_MAX_ATTEMPTS = 10


@dataclass(frozen=True, slots=True)
class Guard:
    """A condition for writing. If `sql` finds no row, nothing is written and `error` is raised."""

    sql: bytes
    values: Sequence[object]
    error: CornbotError


@dataclass(slots=True)
class Submission:
    """One transaction function, and its outcome once it has run."""

    work: Callable[[PostgresTx], Any]
    writes: bool
    attempts: int = 0
    result: Any = None
    error: Exception | None = None
    topics: set[str] = field(default_factory=set)


class Outage(Exception):
    """The server is unavailable. Call `run` again later, with the same group."""


class BadData(Exception):
    """A transaction wrote something invalid. As on SQLite, that is not a StorageError."""


class BlockingConnection:
    """Runs groups of transactions on one thread, and reconnects when needed."""

    def __init__(self, server: Server, clock: Clock, idle_timeout_s: float) -> None:
        """A process that is silent for `idle_timeout_s` loses the write lock."""
        self.writer = new_id("writer")
        self.guard: Guard | None = None
        self._server = server
        self._clock = clock
        self._idle_timeout_s = idle_timeout_s
        self._pipeline: Pipeline | None = None
        self._selected: dict[str, PGresult] = {}
        self._clock_offset = 0.0
        self._ever_connected = False
        self._has_receipts = False
        self._commits = 0
        self._in_doubt = False

    def run(self, group: Sequence[Submission]) -> None:
        """Run a group that is all reads or all writes, and store each outcome in its submission.

        Raises Outage, or the guard's error.
        """
        try:
            pipeline = self._pipeline or self._connect()
            pipeline.limit_prepared()
            # Only a write creates the table, so that a reader leaves an empty database empty.
            if group[0].writes and not self._has_receipts:
                self._begin_write(pipeline, None)
                pipeline.connection.execute(f"{_CREATE_RECEIPTS}; COMMIT".encode())
                self._has_receipts = True
            if not (self._in_doubt and self._did_commit(pipeline)):
                self._transact(pipeline, group)
            self._in_doubt = False
        except psycopg.Error as error:
            self.close()
            if (error.sqlstate or "").startswith(_NEEDS_OPERATOR_STATES):
                group[0].attempts = 0
            if self._in_doubt or _is_temporary(error):
                raise Outage(reason(error)) from None
            for submission in group:
                submission.error = self._to_storage_error(error)
        except BaseException:
            self.close()
            raise
        finally:
            self._selected.clear()

    def end_read(self) -> None:
        """Send the COMMIT that the last group of reads left queued.

        Call this if no other group follows soon.
        """
        try:
            if self._pipeline:
                self._pipeline.run()
        except psycopg.Error:
            # The results were delivered already, and the next group reconnects.
            self.close()

    def interrupt(self) -> None:
        """Make a `run` that is waiting for the server fail. Call this from another thread."""
        if pipeline := self._pipeline:
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=os.dup(pipeline.connection.fileno())) as duplicate,
            ):
                duplicate.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        pipeline, self._pipeline = self._pipeline, None
        if pipeline:
            pipeline.connection.close()

    def _connect(self) -> Pipeline:
        server = self._server
        connection = server.connect() if self._ever_connected else server.connect_first()
        pipeline = self._pipeline = Pipeline(connection)
        milliseconds = max(round(self._idle_timeout_s * 1000), 2)
        connection.execute(
            f"SET idle_in_transaction_session_timeout = {milliseconds};"
            f" SET lock_timeout = {milliseconds // 2}; SET idle_session_timeout = 0".encode()
        )
        self._ever_connected = True
        return pipeline

    def _begin_write(self, pipeline: Pipeline, guard: Guard | None) -> None:
        """Wait for the write lock, check the guard and read the server's clock."""
        while True:
            pipeline.add(b"BEGIN ISOLATION LEVEL READ COMMITTED")
            pipeline.add(_TAKE_WRITE_LOCK)
            pipeline.add(b"SAVEPOINT begun")
            if guard:
                pipeline.add(guard.sql, guard.values)
            pipeline.add(NOW.encode())
            try:
                *_, guarded, now = pipeline.run()
                break
            except errors.LockNotAvailable:
                pipeline.add(b"ROLLBACK")
                pipeline.add(_TERMINATE_FROZEN_WRITER.encode(), [self._idle_timeout_s])
                pipeline.run()
        self._clock_offset = pipeline.rows(now)[0][0] - self._clock.monotonic()
        if guard and not guarded.ntuples:
            raise guard.error

    def _did_commit(self, pipeline: Pipeline) -> bool:
        # Once we hold the write lock, the earlier transaction has either committed or rolled back.
        self._begin_write(pipeline, None)
        pipeline.add(b"SELECT number FROM commit_receipts WHERE writer = $1", [self.writer])
        pipeline.add(b"COMMIT")
        self._in_doubt = pipeline.rows(pipeline.run()[0]) == [(self._commits,)]
        return self._in_doubt

    def _transact(self, pipeline: Pipeline, group: Sequence[Submission]) -> None:
        if group[0].attempts == _MAX_ATTEMPTS:
            # The transaction itself is the likely cause, for example by exceeding the timeout.
            raise psycopg.Error(f"it cut off the same transaction {_MAX_ATTEMPTS} times")
        writes = group[0].writes
        if writes:
            self._begin_write(pipeline, self.guard)
        else:
            pipeline.add(b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            pipeline.add(b"SAVEPOINT begun")
        group[0].attempts += 1
        # When one function fails, the whole group is rolled back and the others are run again.
        # Failures are rare, so this costs less than a savepoint for each function.
        remaining = list(group)
        while failed := next((s for s in remaining if not self._attempt(pipeline, s)), None):
            self._selected.clear()
            pipeline.add(b"ROLLBACK TO begun")
            remaining = [submission for submission in remaining if submission is not failed]
        if writes:
            self._commit(pipeline, {topic for each in remaining for topic in each.topics})
        else:
            pipeline.add(b"COMMIT")

    def _commit(self, pipeline: Pipeline, topics: set[str]) -> None:
        self._commits += 1
        pipeline.add(_WRITE_RECEIPT, [self.writer, self._commits])
        for payload in payloads(self.writer, topics):
            pipeline.add(b"SELECT pg_notify($1, $2)", [CHANNEL, payload])
        pipeline.add(b"COMMIT")
        self._in_doubt = True
        pipeline.run()

    def _attempt(self, pipeline: Pipeline, submission: Submission) -> bool:
        now = self._clock_offset + self._clock.monotonic() if submission.writes else None
        tx = PostgresTx(pipeline, self._selected, now)
        try:
            try:
                submission.result = submission.work(tx)
            finally:
                # Run the statements that this function left queued, so that an error in them is not
                # blamed on the next function.
                pipeline.run()
            submission.error, submission.topics = None, tx.topics
        except psycopg.Error as error:
            if _is_temporary(error):
                raise
            # The driver's full error message may quote a row, so only its main part is kept.
            bad = BadData(reason(error)).with_traceback(error.__traceback__)
            submission.error = bad if _is_bad_data(error) else self._to_storage_error(error)
        except Exception as error:
            submission.error = error
        return submission.error is None

    def _to_storage_error(self, error: psycopg.Error) -> StorageError:
        denied = isinstance(error, errors.InsufficientPrivilege | errors.InvalidSchemaName)
        fix = " Make the user in storage.database_url the database's owner." if denied else ""
        return StorageError(f"{self._server.name} failed: {reason(error)}.{fix}")


def _is_temporary(error: psycopg.Error) -> bool:
    """Whether the same statements may well succeed later."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(_TEMPORARY_STATES)


def _is_bad_data(error: psycopg.Error) -> bool:
    too_large = (error.sqlstate or "").startswith("54")
    return too_large or isinstance(error, psycopg.DataError | psycopg.IntegrityError)

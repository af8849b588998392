"""The SQLite driver.

One thread owns the connection. Transactions that were submitted while it was busy are committed
together as a group, which saves a disk write for each. A write that shares its group has its own
savepoint, so one that raises does not undo the others.
"""

import asyncio
import logging
import os
import queue
import sqlite3
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from cornbot.core.clock import Clock
from cornbot.core.errors import DatabaseUnusable, StorageError
from cornbot.core.retry import retry_delay
from cornbot.db import sqlite_file_checks
from cornbot.db.change_signals import Signals
from cornbot.db.interface import Row, T, Tx
from cornbot.db.migrations import Migration, known_migrations, pending_migrations
from cornbot.db.row_mapping import build_rows
from cornbot.db.text_escaping import escape, unescape

log = logging.getLogger(__name__)

FILE_NAME = sqlite_file_checks.FILE_NAME
_TYPES = {"serial": "INTEGER PRIMARY KEY AUTOINCREMENT", "blob": "BLOB"}
_MAX_GROUP_SIZE = 64
# "flush" is a write that is synced to disk. "bare" runs outside any transaction.
_JobKind = Literal["read", "write", "flush", "bare"]
_FIXES = {
    sqlite3.SQLITE_FULL: "Free some space on that disk, then start cornbot again.",
    sqlite3.SQLITE_IOERR: "Check that the disk has space and is healthy, then start cornbot again.",
    sqlite3.SQLITE_CORRUPT: "Restore a backup with `cornbot restore --replace`.",
    sqlite3.SQLITE_NOTADB: "Restore a backup with `cornbot restore --replace`.",
    sqlite3.SQLITE_READONLY: "Let cornbot's user write to the file and its folder.",
    sqlite3.SQLITE_CANTOPEN: "Let cornbot's user write to the file and its folder.",
}


class _SqliteTx:
    def __init__(self, connection: sqlite3.Connection, now: float) -> None:
        self._connection = connection
        self.now = now
        self.topics: set[str] = set()

    def execute(self, sql: str, *params: object) -> int:
        return self._connection.execute(sql, escape(params)).rowcount

    def many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(sql, map(escape, rows))

    def all(self, sql: str, *params: object) -> list[Row]:
        return [unescape(row) for row in self._connection.execute(sql, escape(params)).fetchall()]

    def one(self, sql: str, *params: object) -> Row | None:
        rows = self.all(sql, *params)
        return rows[0] if rows else None

    def all_as(self, row_class: type[T], sql: str, *params: object) -> list[T]:
        cursor = self._connection.execute(sql, escape(params))
        columns = tuple([column[0] for column in cursor.description])
        return build_rows(row_class, columns, [unescape(row) for row in cursor.fetchall()])

    def one_as(self, row_class: type[T], sql: str, *params: object) -> T | None:
        rows = self.all_as(row_class, sql, *params)
        return rows[0] if rows else None

    def value(self, sql: str, *params: object) -> Any:
        row = self.one(sql, *params)
        return row[0] if row else None

    def signal(self, topic: str) -> None:
        self.topics.add(topic)


@dataclass(slots=True)
class _Job:
    work: Callable[[Tx], Any]
    kind: _JobKind
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None
    topics: set[str] = field(default_factory=set)


class SqliteDatabase:
    """A `Database` in one SQLite file. Use `open`, because the constructor does not migrate."""

    def __init__(self, path: Path, clock: Clock) -> None:
        self.path = path
        self.signals = Signals()
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[list[_Job] | None] = queue.SimpleQueue()
        self._unsent_jobs: list[_Job] = []
        self._closed = False
        self._failed = asyncio.Event()
        self._fatal_error: StorageError | None = None
        sqlite_file_checks.refuse_if_truncated(path)
        try:
            # SQLite gives its side files, such as the log, the same permissions as this file.
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._existed = path.exists()
            if not self._existed:
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._connection = sqlite3.connect(
                path, isolation_level=None, check_same_thread=False, cached_statements=256
            )
        except (OSError, sqlite3.Error) as error:
            fix = _FIXES[sqlite3.SQLITE_CANTOPEN]
            raise StorageError(f"Cannot open the database {path}: {error}. {fix}") from error
        self._thread = threading.Thread(target=self._thread_main, name="store", daemon=True)
        self._thread.start()

    @classmethod
    async def open(
        cls, folder: Path, clock: Clock, migrations: Sequence[Migration] | None = None
    ) -> Self:
        """Open the folder's database, creating or migrating it as needed.

        Raises StorageError if it is damaged, or has been emptied since cornbot last used it.
        """
        db = cls(folder / FILE_NAME, clock)
        try:
            await db._submit(_configure, "bare")
            await db._migrate(migrations or known_migrations())
        except BaseException:
            await db.close()
            raise
        return db

    async def read(self, query: Callable[[Tx], T]) -> T:
        return await self._submit(query, "read")

    async def write(self, change: Callable[[Tx], T], *, flush: bool = False) -> T:
        return await self._submit(change, "flush" if flush else "write")

    async def scrub(self) -> None:
        # A reader in another process, such as a backup, blocks the checkpoint.
        failures = 0
        while not await self._submit(_truncate_log, "bare"):
            failures += 1
            await self._clock.sleep(retry_delay(failures, longest_s=5))

    async def copy_to(self, target: Path) -> None:
        """Write a consistent copy, which only the owner can read."""

        def copy(_: Tx) -> None:
            os.close(os.open(target, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600))
            with closing(sqlite3.connect(target)) as destination:
                self._connection.backup(destination)

        await self._submit(copy, "bare")

    async def failure(self) -> None:
        await self._failed.wait()
        assert self._fatal_error
        raise self._fatal_error

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._send_to_thread()
            self._jobs.put(None)
            await asyncio.to_thread(self._thread.join)

    async def _migrate(self, known: Sequence[Migration]) -> None:
        pending = await self.write(lambda tx: pending_migrations(tx, known, str(self.path)))
        is_new = len(pending) == len(known)
        if is_new and sqlite_file_checks.has_been_used(self.path):
            if self._existed:
                raise sqlite_file_checks.emptied_error(self.path)
            # Moving a damaged database away is the documented way to start without a backup.
            log.warning(
                "The database %s is missing, so cornbot starts with a new one. If you did not "
                "remove it, stop cornbot and run `cornbot restore --replace`.",
                self.path,
            )
        for migration in pending:
            if not is_new:
                await self.copy_to(self.path.with_suffix(f".before-{migration.number:04}.db"))
            # A new database is flushed once, so that a power cut cannot leave it without tables.
            flush = not is_new or migration is pending[-1]
            await self.write(partial(migration.apply, types=_TYPES), flush=flush)

    def _submit(self, work: Callable[[Tx], T], kind: _JobKind) -> asyncio.Future[T]:
        if self._closed:
            raise StorageError("The database is closed.")
        future: asyncio.Future[T] = self._loop.create_future()
        # Jobs that are submitted in one iteration of the event loop go to the thread together.
        if not self._unsent_jobs:
            self._loop.call_soon(self._send_to_thread)
        self._unsent_jobs.append(_Job(work, kind, future))
        return future

    def _send_to_thread(self) -> None:
        if self._unsent_jobs:
            self._jobs.put(self._unsent_jobs)
            self._unsent_jobs = []

    def _thread_main(self) -> None:
        with closing(self._connection):
            while (jobs := self._jobs.get()) is not None:
                while not self._jobs.empty():
                    if (more := self._jobs.get()) is None:
                        self._jobs.put(None)
                        break
                    jobs += more
                for group in _groups(jobs):
                    self._run_group(group)
                    self._loop.call_soon_threadsafe(self._deliver, group)

    def _run_group(self, group: list[_Job]) -> None:
        sql = self._connection.execute
        kinds = {job.kind for job in group}
        try:
            if "bare" in kinds:
                self._run_job(group[0])
                return
            if "flush" in kinds:
                sql("PRAGMA synchronous=FULL")
            sql("BEGIN" if kinds == {"read"} else "BEGIN IMMEDIATE")
            if len(group) > 1:
                for job in group:
                    self._run_in_savepoint(job)
                sql("COMMIT")
            else:
                # A single job needs no savepoint. Savepoints are slow, because SQLite copies every
                # changed page, and writes the copies to a temporary file once there are many.
                self._run_job(group[0])
                sql("ROLLBACK" if group[0].error else "COMMIT")
            if "flush" in kinds:
                sql("PRAGMA synchronous=NORMAL")
        except sqlite3.Error as error:
            failure = self._to_storage_error(error)
            for job in group:
                job.error = failure
            if self._connection.in_transaction:
                self._connection.rollback()

    def _run_in_savepoint(self, job: _Job) -> None:
        """Run one job, and roll back only that job if it raises."""
        if job.kind == "read":
            self._run_job(job)
            return
        self._connection.execute("SAVEPOINT job")
        self._run_job(job)
        if job.error:
            self._connection.execute("ROLLBACK TO job")
        self._connection.execute("RELEASE job")

    def _run_job(self, job: _Job) -> None:
        """Store the job's result or error. An error of the whole database is raised instead."""
        tx = _SqliteTx(self._connection, self._clock.now())
        try:
            job.result, job.topics = job.work(tx), tx.topics
        except Exception as error:
            if _fix_for(error):
                raise
            job.error = error

    def _to_storage_error(self, error: sqlite3.Error) -> StorageError:
        fix = _fix_for(error)
        kind = DatabaseUnusable if fix else StorageError
        failure = kind(f"The database {self.path} failed: {error}. {fix or ''}".strip())
        if fix and not self._fatal_error:
            self._fatal_error = failure
            self._loop.call_soon_threadsafe(self._failed.set)
        return failure

    def _deliver(self, group: list[_Job]) -> None:
        for job in group:
            # Wake the listeners before the caller. They move a message on to its next step, whereas
            # the caller usually has only cleanup left to do.
            for topic in () if job.error else job.topics:
                self.signals.fire(topic)
            if job.future.cancelled():
                pass
            elif job.error:
                job.future.set_exception(job.error)
            else:
                job.future.set_result(job.result)


def _configure(tx: Tx) -> None:
    # secure_delete keeps a redacted message from lingering in free pages.
    for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "secure_delete=ON"):
        tx.all(f"PRAGMA {pragma}")


def _truncate_log(tx: Tx) -> bool:
    busy_timeout = tx.value("PRAGMA busy_timeout")
    tx.all("PRAGMA busy_timeout=0")
    try:
        return not tx.value("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        tx.all(f"PRAGMA busy_timeout={busy_timeout}")


def _fix_for(error: Exception) -> str | None:
    """Return advice for an error that makes the database unusable, and None for any other."""
    return _FIXES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)


def _groups(jobs: list[_Job]) -> list[list[_Job]]:
    groups: list[list[_Job]] = []
    for job in jobs:
        last = groups[-1] if groups else None
        if last and len(last) < _MAX_GROUP_SIZE and "bare" not in (job.kind, last[0].kind):
            last.append(job)
        else:
            groups.append([job])
    return groups

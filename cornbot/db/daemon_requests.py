"""Let a command such as `cornbot fold` ask the running daemon to do something.

The request is a row in the database, so it also reaches a gateway on another machine. The command
inserts it with `ask`. The daemon runs `serve` as a job for each kind of request, and writes its
progress and the outcome to the row. The command reads these, and deletes the row.

Commands do not call `ask` themselves. They call `run_in_daemon_or_here` in daemon/run_in_daemon.py,
which also works when no daemon is running.
"""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError, where_raised
from cornbot.core.ids import Json, new_id
from cornbot.db.interface import Database, Tx, to_json

log = logging.getLogger(__name__)

OnProgress = Callable[[Json], None]
Handler = Callable[[Json, OnProgress], Awaitable[None]]
"""Does the work, given the request's arguments. A CornbotError is passed on to the command."""

_TOPIC = "daemon_requests"
# SQLite cannot wake another process, so there the daemon looks for requests this often.
_SQLITE_POLL_S = 1
_HEARTBEAT_S = 1
_COMMAND_POLL_S = 0.1
_TAKEN_WITHIN_S = 5
_SUSPICIOUS_SILENCE_S = 2
_LONGEST_SILENCE_S = 30
_ABANDONED_AFTER_S = 600


class DaemonStopped(CornbotError):
    """The daemon took a request, and stopped before it had finished."""


class _State(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"


@dataclass(frozen=True, slots=True)
class _Request:
    id: str
    kind: str
    arguments: str
    state: _State
    progress: str
    error: str | None
    updated_at: float


async def poll(db: Database, clock: Clock) -> None:
    """Wake the `serve` jobs whenever a request waits. Only a daemon on SQLite needs this job."""
    sql = "SELECT 1 FROM daemon_requests WHERE state = ?"
    while True:
        await clock.sleep(_SQLITE_POLL_S)
        if await db.read(lambda tx: tx.one(sql, _State.WAITING)):
            db.signals.fire(_TOPIC)


async def serve(db: Database, clock: Clock, kind: str, handler: Handler) -> None:
    """Run `handler` for each request of this kind. Several requests may run at the same time."""
    sql = "SELECT 1 FROM daemon_requests WHERE kind = ? AND state = ?"
    async with asyncio.TaskGroup() as tasks:
        with db.signals.listen(_TOPIC) as asked:
            while True:
                asked.clear()
                if await db.read(lambda tx: tx.one(sql, kind, _State.WAITING)):
                    for request in await db.write(lambda tx: _take(tx, kind)):
                        tasks.create_task(_handle(db, clock, request, handler))
                await asked.wait()


async def ask(
    db: Database,
    clock: Clock,
    kind: str,
    arguments: Json,
    on_progress: OnProgress,
    has_exited: Callable[[], bool] = lambda: False,
) -> bool:
    """Make a request and wait for its end. Returns False if no daemon takes it within 5 seconds.

    Raises the handler's error as a CornbotError. Raises DaemonStopped after 30 seconds without a
    sign of life, or sooner if `has_exited` can tell that the daemon is gone.
    """
    request_id = new_id("request")
    await db.write(lambda tx: _add(tx, request_id, kind, arguments))
    previous, changed_at, reported = None, clock.monotonic(), 0
    try:
        while request := await db.read(lambda tx: _find(tx, request_id)):
            if request != previous:
                previous, changed_at = request, clock.monotonic()
                for step in json.loads(request.progress)[reported:]:
                    reported += 1
                    on_progress(step)
            if request.error:
                raise CornbotError(request.error)
            if request.state is _State.DONE:
                return True
            silence = clock.monotonic() - changed_at
            if request.state is _State.WAITING:
                if silence > _TAKEN_WITHIN_S and await db.write(
                    lambda tx: _withdraw(tx, request_id)
                ):
                    return False
            elif silence > _LONGEST_SILENCE_S or (silence > _SUSPICIOUS_SILENCE_S and has_exited()):
                break
            await clock.sleep(_COMMAND_POLL_S)
        raise DaemonStopped("The daemon stopped before it had finished. Run the command again.")
    finally:
        await db.write(
            lambda tx: tx.execute("DELETE FROM daemon_requests WHERE id = ?", request_id)
        )


async def _handle(db: Database, clock: Clock, request: _Request, handler: Handler) -> None:
    steps: list[Json] = []

    async def publish(state: _State, error: str | None = None) -> None:
        await db.write(partial(_update, request.id, state, to_json(steps), error))

    async def heartbeat() -> None:
        while True:
            await clock.sleep(_HEARTBEAT_S)
            await publish(_State.RUNNING)

    failure = None
    async with asyncio.TaskGroup() as tasks:
        beating = tasks.create_task(heartbeat())
        try:
            await handler(json.loads(request.arguments), steps.append)
        except CornbotError as error:
            failure = str(error)
        except Exception as error:
            failure = f"cornbot has met a bug; please report this line: {where_raised(error)}"
            log.error("%s", failure)
        beating.cancel()
    await publish(_State.DONE, failure)


def _add(tx: Tx, request_id: str, kind: str, arguments: Json) -> None:
    sql = "INSERT INTO daemon_requests VALUES (?, ?, ?, ?, '[]', NULL, ?)"
    tx.execute(sql, request_id, kind, to_json(arguments), _State.WAITING, tx.now)
    tx.signal(_TOPIC)


def _find(tx: Tx, request_id: str) -> _Request | None:
    return tx.one_as(_Request, "SELECT * FROM daemon_requests WHERE id = ?", request_id)


def _take(tx: Tx, kind: str) -> list[_Request]:
    # A command that was killed leaves its row behind.
    tx.execute("DELETE FROM daemon_requests WHERE updated_at < ?", tx.now - _ABANDONED_AFTER_S)
    waiting = "kind = ? AND state = ?"
    found = tx.all_as(
        _Request, f"SELECT * FROM daemon_requests WHERE {waiting}", kind, _State.WAITING
    )
    # Clear the stored arguments, because they may name a user whose data is to be erased.
    sql = "UPDATE daemon_requests SET state = ?, arguments = '{}' WHERE id = ?"
    return [request for request in found if tx.execute(sql, _State.RUNNING, request.id)]


def _withdraw(tx: Tx, request_id: str) -> bool:
    sql = "DELETE FROM daemon_requests WHERE id = ? AND state = ?"
    return bool(tx.execute(sql, request_id, _State.WAITING))


def _update(request_id: str, state: _State, progress: str, error: str | None, tx: Tx) -> None:
    sql = (
        "UPDATE daemon_requests SET state = ?, progress = ?, error = ?, updated_at = ?"
        " WHERE id = ? AND state = ?"
    )
    tx.execute(sql, state, progress, error, tx.now, request_id, _State.RUNNING)

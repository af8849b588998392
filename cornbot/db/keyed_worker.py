"""Stored work, done one piece at a time in each lane and in all lanes at once.

A lane is a queue, such as one session's messages. One transaction finds the next piece of every
lane that is not busy, and each piece is then worked on in a task of its own.

A lane fails alone. When finding or doing its next piece raises, the error is logged and that lane
is left out for a growing delay, while the others carry on.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Generic

from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import StorageError, describe_exception
from cornbot.core.supervisor import is_fatal
from cornbot.db.database import Database, T, Tx

log = logging.getLogger(__name__)
_POLL_S = 15
_ATTEMPTS = 3


class _PlanningFailed(Exception):
    def __init__(self, lane: str, error: Exception) -> None:
        self.lane = lane
        self.error = error


@contextmanager
def planning(lane: str) -> Iterator[None]:
    """Use it in `heads`, around the code for one lane, so that an error holds up only that lane."""
    try:
        yield
    except Exception as error:
        raise _PlanningFailed(lane, error) from None


@dataclass(slots=True)
class _Failures:
    """One lane's failures in a row."""

    count: int = 0
    retry_at: float = 0
    delays: Iterator[float] = field(default_factory=backoff)


class KeyedWorker(Generic[T]):
    """`heads` gives the next piece of each lane that is not busy; `work` must use it up.

    `give_up` removes the piece that has made a lane fail three times in a row. Without it, the
    lane is tried again for ever.
    """

    def __init__(
        self,
        db: Database,
        clock: Clock,
        topic: str,
        heads: Callable[[Tx, frozenset[str]], Mapping[str, T]],
        work: Callable[[T], Awaitable[None]],
        *,
        give_up: Callable[[Tx, str, Exception], None] | None = None,
    ) -> None:
        self._db = db
        self._clock = clock
        self._topic = topic
        self._heads = heads
        self._work = work
        self._give_up = give_up
        self._busy: set[str] = set()
        self._failures: dict[str, _Failures] = {}
        self._paused = False
        self._idle = asyncio.Event()

    async def run(self) -> None:
        self._busy.clear()
        async with asyncio.TaskGroup() as tasks:
            with self._db.signals.listen(self._topic) as wake:
                while True:
                    wake.clear()
                    now = self._clock.monotonic()
                    found = {} if self._paused else await self._plan(now)
                    for lane, piece in found.items():
                        self._busy.add(lane)
                        tasks.create_task(self._do(lane, piece, wake))
                    if not self._busy and not wake.is_set():
                        self._idle.set()
                    retries = (each.retry_at - now for each in self._failures.values())
                    await self._clock.wait(wake, min([_POLL_S, *(s for s in retries if s > 0)]))

    def pause(self) -> None:
        """Begin nothing more."""
        self._paused = True

    async def idle(self) -> None:
        self._idle.clear()
        self._db.signals.fire(self._topic)
        await self._idle.wait()

    async def _plan(self, now: float) -> Mapping[str, T]:
        """Find the next pieces. It does not raise, since that would cancel the work under way."""
        delays = backoff()
        while True:
            delayed = {lane for lane, each in self._failures.items() if each.retry_at > now}
            skipped = frozenset(self._busy | delayed)
            failed: list[_PlanningFailed] = []
            try:
                found = await self._db.write(partial(self._find, skipped, failed))
            except Exception as error:
                if is_fatal(error):
                    raise
                if failed:
                    await self._fail(failed[0].lane, failed[0].error)
                else:
                    cause = describe_exception(error)
                    log.error("Could not read the %s, and will try again: %s", self._topic, cause)
                    await self._clock.sleep(next(delays))
            else:
                for lane in self._failures.keys() - skipped - found.keys():
                    del self._failures[lane]
                return found

    def _find(self, busy: frozenset[str], failed: list[_PlanningFailed], tx: Tx) -> Mapping[str, T]:
        failed.clear()
        try:
            return self._heads(tx, busy)
        except _PlanningFailed as failure:
            failed.append(failure)
            # The database must see its own errors, to repeat the transaction or to stop.
            raise failure.error from None

    async def _do(self, lane: str, piece: T, wake: asyncio.Event) -> None:
        try:
            await self._work(piece)
            self._failures.pop(lane, None)
        except Exception as error:
            if is_fatal(error):
                raise
            await self._fail(lane, error)
        finally:
            self._busy.discard(lane)
            wake.set()

    async def _fail(self, lane: str, error: Exception) -> None:
        failures = self._failures.setdefault(lane, _Failures())
        failures.retry_at = self._clock.monotonic() + next(failures.delays)
        # A database that is locked or away says nothing against the piece.
        failures.count += not isinstance(error, StorageError)
        log.error("Work on %r in the %s failed: %s", lane, self._topic, describe_exception(error))
        if (give_up := self._give_up) and failures.count >= _ATTEMPTS:
            try:
                await self._db.write(lambda tx: give_up(tx, lane, error))
                failures.count = 0
            except Exception as further:
                if is_fatal(further):
                    raise
                log.error("Could not remove the work on %r: %s", lane, describe_exception(further))

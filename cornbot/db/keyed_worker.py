"""Process stored items in order within each lane, and all lanes at the same time.

A lane is one queue, such as a session's messages. One transaction finds the next item of every lane
that is not busy, and each item is then processed in a task of its own.

When finding or processing a lane's item raises, the error is logged and that lane is skipped for a
growing delay. The other lanes carry on.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Generic

from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError, describe_exception
from cornbot.core.retry import retry_delay
from cornbot.core.supervisor import is_fatal
from cornbot.db.interface import Database, T, Tx

log = logging.getLogger(__name__)
_POLL_S = 15
_ATTEMPTS = 3


class _LaneFailed(Exception):
    def __init__(self, lane: str, error: Exception) -> None:
        self.lane = lane
        self.error = error


@contextmanager
def planning(lane: str) -> Iterator[None]:
    """Wrap one lane's code in `heads`, so that an error there delays only that lane."""
    try:
        yield
    except Exception as error:
        raise _LaneFailed(lane, error) from None


@dataclass(slots=True)
class _Failures:
    """One lane's failures in a row."""

    total: int = 0
    count: int = 0
    """The failures that count towards giving up on the current item."""
    retry_at: float = 0


class KeyedWorker(Generic[T]):
    """Runs the lanes whose changes are signalled on `topic`.

    `heads` is given the lanes to skip, and returns the next item of each other lane. `work`
    processes one item and must remove it from the database. `give_up` removes an item that has
    failed three times in a row. Without `give_up`, the item is retried for ever.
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
        self._next_items = heads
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
                    found = {} if self._paused else await self._find_next_items(now)
                    for lane, item in found.items():
                        self._busy.add(lane)
                        tasks.create_task(self._process(lane, item, wake))
                    if not self._busy and not wake.is_set():
                        self._idle.set()
                    retries = (each.retry_at - now for each in self._failures.values())
                    await self._clock.wait(wake, min([_POLL_S, *(s for s in retries if s > 0)]))

    def pause(self) -> None:
        """Start no more items. Those in progress carry on."""
        self._paused = True

    async def idle(self) -> None:
        """Wait until no item is in progress and none is ready to start."""
        self._idle.clear()
        self._db.signals.fire(self._topic)
        await self._idle.wait()

    async def _find_next_items(self, now: float) -> Mapping[str, T]:
        """Retry until the items are found, because raising would cancel the work in progress."""
        read_failures = 0
        while True:
            delayed = {lane for lane, each in self._failures.items() if each.retry_at > now}
            skipped = frozenset(self._busy | delayed)
            failed: list[_LaneFailed] = []
            try:
                found = await self._db.write(partial(self._find, skipped, failed))
            except Exception as error:
                if is_fatal(error):
                    raise
                if failed:
                    await self._record_failure(failed[0].lane, failed[0].error)
                else:
                    cause = describe_exception(error)
                    log.error("Could not read the %s, and will try again: %s", self._topic, cause)
                    read_failures += 1
                    await self._clock.sleep(retry_delay(read_failures))
            else:
                for lane in self._failures.keys() - skipped - found.keys():
                    del self._failures[lane]
                return found

    def _find(self, busy: frozenset[str], failed: list[_LaneFailed], tx: Tx) -> Mapping[str, T]:
        failed.clear()
        try:
            return self._next_items(tx, busy)
        except _LaneFailed as failure:
            failed.append(failure)
            # Raise the original error, so that the database layer can recognise its own errors and
            # repeat the transaction or stop.
            raise failure.error from None

    async def _process(self, lane: str, item: T, wake: asyncio.Event) -> None:
        try:
            await self._work(item)
            self._failures.pop(lane, None)
        except Exception as error:
            if is_fatal(error):
                raise
            await self._record_failure(lane, error)
        finally:
            self._busy.discard(lane)
            wake.set()

    async def _record_failure(self, lane: str, error: Exception) -> None:
        failures = self._failures.setdefault(lane, _Failures())
        failures.total += 1
        failures.retry_at = self._clock.monotonic() + retry_delay(failures.total)
        # A locked or unreachable database is not the item's fault.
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

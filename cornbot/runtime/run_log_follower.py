"""Read a run's log from any index, in any process."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from cornbot.core import run_event_types
from cornbot.core.clock import Clock
from cornbot.core.ids import RunId
from cornbot.core.run_types import Chunk, RunStatus
from cornbot.db import run_log, runs
from cornbot.db.interface import Database, Tx

_PAGE = 500
_POLL_S = 2.0


class LogReader:
    """Follows one run's log. It reads only stored lines, so indexes stay valid after a crash."""

    def __init__(
        self, db: Database, clock: Clock, run_id: RunId, after: int, written: asyncio.Event
    ) -> None:
        self._db = db
        self._clock = clock
        self._run_id = run_id
        self._after = after
        self._written = written
        self.status: RunStatus | None = None
        """The run's status at the last read, or None if the run is not stored."""
        self.exhausted = False
        """Whether the run has ended and its last chunk has been read."""
        written.set()

    async def next(self, timeout: float) -> list[Chunk]:
        """Return the next chunks, or an empty list if none came within `timeout`."""
        await self._clock.wait(self._written, min(timeout, _POLL_S))
        self._written.clear()
        found, self.status = await self._db.read(self._read)
        if found:
            self._after = found[-1].index
        if len(found) == _PAGE and found[-1].event_type != run_event_types.DONE:
            self._written.set()
        else:
            self.exhausted = bool(self.status and self.status.ended)
        return found

    def _read(self, tx: Tx) -> tuple[list[Chunk], RunStatus | None]:
        status = runs.status(tx, self._run_id)
        return run_log.after(tx, self._run_id, self._after, _PAGE), status


@contextmanager
def open_log(db: Database, clock: Clock, run_id: RunId, after: int = -1) -> Iterator[LogReader]:
    with db.signals.listen(run_log.topic(run_id)) as written:
        yield LogReader(db, clock, run_id, after, written)

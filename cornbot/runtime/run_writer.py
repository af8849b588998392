"""Everything that a run writes, each write under its lease."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable

from cornbot.core.clock import backoff
from cornbot.core.envelope import Usage
from cornbot.core.errors import LeaseLost, TurnError
from cornbot.core.ids import Json, MessageId
from cornbot.core.run import AnswerText, Run, RunRequest, RunStatus
from cornbot.core.session import Entry
from cornbot.db import run_log, runs, sessions, transcript, usage
from cornbot.db.database import Tx, to_json
from cornbot.db.run_log import Line
from cornbot.runtime.environment import CommitCallback, Environment
from cornbot.runtime.startup import Stopwatch

log = logging.getLogger(__name__)

_GATHER_S = 0.025
# In a cluster every write of every stream queues for one lock.
_SHARED_GATHER_S = 0.25
_CLAIM_ATTEMPTS = 12
_LARGEST_LOG = 64 * 2**20


class ClaimConflict(LeaseLost):
    pass


class RunWriter:
    """Lines gather in memory and are stored in order; every write is safe to repeat."""

    def __init__(
        self, env: Environment, request: RunRequest, message_id: MessageId, watch: Stopwatch
    ) -> None:
        self._env = env
        self._request = request
        self._watch = watch
        self._lease_s = env.settings.current.storage.lease_s
        self._next_index = 1
        self._size = 0
        self._described = 0
        self._unlogged: list[tuple[int, Line]] = []
        # The persistence cursor: durable lines leave this list once they are records.
        self._unkept: list[tuple[int, Line]] = []
        self._adopted = False
        self._closed = False
        self._writing = asyncio.Lock()
        self._wake = asyncio.Event()
        self._usage: dict[str | None, Counter[str]] = {}
        self.message_id = message_id
        self.lease: runs.Lease | None = None
        self.claim_known = asyncio.Event()
        self.committed = asyncio.Event()
        self.cancelling = asyncio.Event()
        self.output = AnswerText()
        self.model: str | None = None
        """Set when the executor is called, from which moment the input is the transcript's."""

    @property
    def backlog(self) -> int:
        return len(self._unlogged)

    async def claim(self) -> None:
        """Raises ClaimConflict. After any other error the lease is still missing."""
        try:
            self.lease = await self._env.db.write(
                lambda tx: runs.claim(tx, self._request, self.message_id, self._lease_s)
            )
        except Exception as error:
            log.warning("The claim failed (%s); the turn's output is held back", repr(error))
            return
        if self.lease is None:
            raise ClaimConflict
        self._watch.mark("claimed")
        self.claim_known.set()

    def append(self, line: Line) -> None:
        if self._closed:
            return
        self._size += len(line.payload) + len(line.fields.get("text", "")) + 200
        if self._size > _LARGEST_LOG:
            raise TurnError(f"The answer was stopped: its log passed {_LARGEST_LOG >> 20} MiB.")
        numbered = (self._next_index, line)
        self._next_index += 1
        self._unlogged.append(numbered)
        if line.durable:
            self._unkept.append(numbered)
        if line.fields.get("session_committed"):
            self.committed.set()
        if spent := line.fields.get("usage"):
            self.add_usage(spent)
        self.output.add(line.event_type, line.durable, line.fields.get("text"))
        self._wake.set()

    def add_usage(self, spent: Usage) -> None:
        self._usage.setdefault(self.model, Counter()).update(spent)

    def note(self, event_type: str, payload: Json) -> None:
        self.append(Line(event_type, to_json(payload)))

    def begin(self, model: str) -> None:
        self.model = model
        self._wake.set()

    async def keep(self) -> None:
        """Store lines as they come, renew the lease, and learn of a cancel. Raises LeaseLost."""
        shared, gather_s = self._env.settings.current.storage.database_url is not None, _GATHER_S
        with self._env.db.signals.listen(runs.cancel_topic(self._request.run_id)) as self._wake:
            while True:
                # Many tokens share one commit, and a short answer needs none before its last.
                await self._env.clock.sleep(gather_s)
                self._wake.clear()
                if shared and gather_s == _GATHER_S and self.output.text:
                    gather_s = _SHARED_GATHER_S
                await self.flush()
                await self._env.clock.wait(self._wake, min(self._lease_s / 3, 5))

    async def flush(self) -> None:
        async with self._writing:
            await self._secure_claim()
            logged, kept = len(self._unlogged), len(self._unkept) * self.committed.is_set()
            adopting = self.model is not None
            status = await self._env.db.write(self._progress(adopting, self.output.settled))
            del self._unlogged[:logged], self._unkept[:kept]
            self._adopted = adopting
        if status is RunStatus.CANCELLING:
            self.cancelling.set()

    async def end(
        self, wanted: RunStatus, error: str | None, *, keep_input: bool, on_commit: CommitCallback
    ) -> Run:
        """One transaction: the last lines, the answer, the end state and whatever follows."""
        self._closed = True
        await self._secure_claim()
        text, request = self.output.text, self._request
        progress = self._progress(keep_input, text, ending=True)

        def finish(tx: Tx) -> Run:
            progress(tx)
            if not keep_input and not self._adopted:
                transcript.remove_pending(tx, request.session, request.inputs)
            if self.model:
                room = sessions.get(tx, request.session).room_id
                for model, spent in (self._usage or {self.model: Counter()}).items():
                    usage.add(tx, request.user, room, model or self.model, spent)
            run = runs.end(tx, request.run_id, wanted, text, error)
            on_commit(tx, run)
            return run

        return await self._env.db.write(finish)

    async def _secure_claim(self) -> None:
        for delay, _ in zip(backoff(0.05), range(_CLAIM_ATTEMPTS), strict=False):
            if self.lease is None:
                await self.claim()
            if self.lease is not None:
                return
            await self._env.clock.sleep(delay)
        raise LeaseLost("The claim could not be made.")

    def _progress(
        self, adopt: bool, text: str, *, ending: bool = False
    ) -> Callable[[Tx], RunStatus | None]:
        """A transaction over the state as it is now, which goes on changing meanwhile."""
        assert self.lease
        lease, request, answer, model = self.lease, self._request, self.message_id, self.model
        lines = list(self._unlogged)
        durable = list(self._unkept) if self.committed.is_set() else []
        first = adopt and not self._adopted
        total = dict(sum(self._usage.values(), Counter[str]()))
        timings = dict(self._watch.timings)
        news, self._described = len(timings) > self._described, len(timings)

        def write(tx: Tx) -> RunStatus | None:
            runs.renew(tx, lease, self._lease_s)
            if first:
                transcript.append(tx, request.session, request.inputs)
            run_log.append(tx, request.run_id, lines)
            if durable or (ending and text):
                transcript.append(tx, request.session, [Entry(answer, "assistant", text)])
                transcript.set_text(tx, request.session, answer, text)
                run_log.store_records(tx, request.session, answer, request.run_id, durable)
            if first or ending or news:
                runs.set_details(tx, request.run_id, model, total, timings)
            return runs.change_status(
                tx, request.run_id, RunStatus.IN_PROGRESS if model else RunStatus.QUEUED
            )

        return write

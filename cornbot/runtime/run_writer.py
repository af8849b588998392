"""Write a run's claim, log, answer and end state to the database.

The executor's output is collected in memory and flushed in batches. Every write renews the lease
in the same transaction, and raises LeaseLost if another run has taken the session meanwhile.

Every line goes to the run's log. A durable line is also stored as a record of the answer, but
only once the executor has committed its session.
"""

import asyncio
import logging
from collections.abc import Callable

from cornbot.core import token_usage
from cornbot.core.errors import LeaseLost, TurnError
from cornbot.core.ids import Json, MessageId
from cornbot.core.model_output_envelope import Usage
from cornbot.core.retry import retrying
from cornbot.core.run_types import AnswerText, Run, RunRequest, RunStatus
from cornbot.core.session_types import Entry
from cornbot.db import run_log, runs, sessions, transcript, usage
from cornbot.db.interface import Tx, to_json
from cornbot.db.run_log import PendingChunk
from cornbot.providers.pricing import cost_of
from cornbot.runtime.run_dependencies import CommitCallback, Environment
from cornbot.runtime.stopwatch import Stopwatch

log = logging.getLogger(__name__)

_FLUSH_DELAY_S = 0.025
# A cluster flushes less often, because the writes of all runs wait for one database lock.
_CLUSTER_FLUSH_DELAY_S = 0.25
_CLAIM_ATTEMPTS = 12
_MAX_LOG_BYTES = 64 * 2**20


class ClaimConflict(LeaseLost):
    """Another run holds the session."""


class RunWriter:
    """Stores one run's lines in order. Every write is safe to repeat."""

    def __init__(
        self,
        env: Environment,
        request: RunRequest,
        message_id: MessageId,
        stopwatch: Stopwatch,
        on_claimed: Callable[[], None],
    ) -> None:
        self._env = env
        self._request = request
        self._stopwatch = stopwatch
        self._on_claimed = on_claimed
        self._lease_s = env.settings.current.storage.lease_s
        self._next_index = 1
        self._size = 0
        self._stored_timings = 0
        self._pending_lines: list[tuple[int, PendingChunk]] = []
        # Durable lines leave this list once they are stored as records.
        self._pending_records: list[tuple[int, PendingChunk]] = []
        self._input_adopted = False
        self._closed = False
        self._writing = asyncio.Lock()
        self._wake = asyncio.Event()
        self._usage: dict[str, list[Json]] = {}
        """The usage of each call, by model."""
        self.message_id = message_id
        self.lease: runs.Lease | None = None
        self.committed = asyncio.Event()
        self.cancelling = asyncio.Event()
        self.output = AnswerText()
        self.model: str | None = None
        """Set when the executor is called. The next write then adds the input to the transcript."""

    @property
    def backlog(self) -> int:
        return len(self._pending_lines)

    async def claim(self) -> None:
        """Try once to claim the session.

        Raises ClaimConflict if another run holds it. Any other error is logged, and leaves `lease`
        as None.
        """
        try:
            self.lease = await self._env.db.write(
                lambda tx: runs.claim(tx, self._request, self.message_id, self._lease_s)
            )
        except Exception as error:
            log.warning("The claim failed (%s); the turn's output is held back", repr(error))
            return
        if self.lease is None:
            raise ClaimConflict
        self._stopwatch.mark("claimed")
        self._on_claimed()

    def append(self, line: PendingChunk) -> None:
        """Add a line to the log. It is stored by the next flush."""
        if self._closed:
            return
        self._size += len(line.payload) + len(line.fields.get("text", "")) + 200
        if self._size > _MAX_LOG_BYTES:
            raise TurnError(f"I stopped the answer, because it passed {_MAX_LOG_BYTES >> 20} MiB.")
        numbered = (self._next_index, line)
        self._next_index += 1
        self._pending_lines.append(numbered)
        if line.durable:
            self._pending_records.append(numbered)
        if line.fields.get("session_committed"):
            self.committed.set()
        if spent := line.fields.get("usage"):
            self.add_usage(spent)
        self.output.add(line.event_type, line.durable, line.fields.get("text"))
        self._wake.set()

    def add_usage(self, spent: Usage) -> None:
        assert self.model, "Usage comes from an executor, so its model is set."
        self._usage.setdefault(self.model, []).append(dict(spent))

    def append_event(self, event_type: str, payload: Json) -> None:
        self.append(PendingChunk(event_type, to_json(payload)))

    def set_model(self, model: str) -> None:
        self.model = model
        self._wake.set()

    async def flush_periodically(self) -> None:
        """Store lines as they come, renew the lease, and learn of a cancel. Raises LeaseLost."""
        in_cluster, delay_s = (
            self._env.settings.current.storage.database_url is not None,
            _FLUSH_DELAY_S,
        )
        with self._env.db.signals.listen(runs.cancel_topic(self._request.run_id)) as self._wake:
            while True:
                # Wait first, so that many tokens share a commit and a short answer needs only the
                # final one.
                await self._env.clock.sleep(delay_s)
                self._wake.clear()
                if in_cluster and delay_s == _FLUSH_DELAY_S and self.output.text:
                    delay_s = _CLUSTER_FLUSH_DELAY_S
                await self.flush()
                await self._env.clock.wait(self._wake, min(self._lease_s / 3, 5))

    async def flush(self) -> None:
        async with self._writing:
            await self._ensure_claim()
            lines, records = (
                len(self._pending_lines),
                len(self._pending_records) * self.committed.is_set(),
            )
            adopting = self.model is not None
            status = await self._env.db.write(self._prepare_write(adopting, self.output.settled))
            del self._pending_lines[:lines], self._pending_records[:records]
            self._input_adopted = adopting
        if status is RunStatus.CANCELLING:
            self.cancelling.set()

    async def end(
        self, status: RunStatus, error: str | None, *, keep_input: bool, on_commit: CommitCallback
    ) -> Run:
        """Store the last lines, the answer and the end state, in one transaction."""
        self._closed = True
        await self._ensure_claim()
        text, request = self.output.text, self._request
        progress = self._prepare_write(keep_input, text, ending=True)
        models, now = self._env.settings.current.models, self._env.clock.now()
        costs = {
            model: await cost_of(models.get(model), spent, now)
            for model, spent in self._usage.items()
        }

        def finish(tx: Tx) -> Run:
            progress(tx)
            if not keep_input and not self._input_adopted:
                transcript.remove_pending(tx, request.session, request.inputs)
            if self.model:
                room = sessions.room_of(tx, request.session)
                for model, cost in (costs or {self.model: None}).items():
                    spent = token_usage.sum_calls(self._usage.get(model, ()))
                    usage.add(tx, request.user, room, model, spent, cost)
            run = runs.end(tx, request.run_id, status, text, error)
            on_commit(tx, run)
            return run

        return await self._env.db.write(finish)

    async def _ensure_claim(self) -> None:
        """Retry a claim that failed with an error. Raises LeaseLost if it cannot be made."""

        async def claim() -> None:
            await self.claim()
            if self.lease is None:
                raise LeaseLost("The claim could not be made.")

        if self.lease is None:
            await retrying(
                self._env.clock,
                attempts=_CLAIM_ATTEMPTS,
                when=lambda error: not isinstance(error, ClaimConflict),
                first_s=0.05,
            )(claim)

    def _prepare_write(
        self, adopt: bool, text: str, *, ending: bool = False
    ) -> Callable[[Tx], RunStatus | None]:
        """Return a transaction that stores what has been collected so far.

        It works on copies, because more lines arrive while it waits for the database.
        """
        assert self.lease
        lease, request, answer, model = self.lease, self._request, self.message_id, self.model
        lines = list(self._pending_lines)
        durable = list(self._pending_records) if self.committed.is_set() else []
        adopt_now = adopt and not self._input_adopted
        total = token_usage.sum_calls(call for calls in self._usage.values() for call in calls)
        timings = dict(self._stopwatch.timings)
        has_new_timings, self._stored_timings = len(timings) > self._stored_timings, len(timings)

        def write(tx: Tx) -> RunStatus | None:
            runs.renew(tx, lease, self._lease_s)
            stores_answer = bool(durable or (ending and text))
            entries = [*request.inputs] if adopt_now else []
            entries += [Entry(answer, "assistant", text)] if stores_answer else []
            inserted = transcript.append(tx, request.session, entries) if entries else set()
            run_log.append(tx, request.run_id, lines)
            if stores_answer:
                if answer not in inserted or any(each.id == answer for each in request.inputs):
                    transcript.set_text(tx, request.session, answer, text)
                run_log.store_records(tx, request.session, answer, request.run_id, durable)
            if adopt_now or ending or has_new_timings:
                runs.set_details(tx, request.run_id, model, total, timings)
            if ending:
                return None
            return runs.change_status(
                tx, request.run_id, RunStatus.IN_PROGRESS if model else RunStatus.QUEUED
            )

        return write

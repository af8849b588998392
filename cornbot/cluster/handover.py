"""One run as the gateway sees it: claimed here, carried out by a worker.

Claiming first makes a run that waits for a worker a run like any other, which can be read and
cancelled. It also means that a worker that wakes late finds its run over, and cannot begin it.
"""

import asyncio
import logging
from dataclasses import replace

from cornbot.core.errors import CornbotError, LeaseLost, StorageError
from cornbot.core.log_context import log_context
from cornbot.core.run import Run, RunRequest, Status
from cornbot.core.session import Seeding, Session
from cornbot.core.tracebacks import where_raised
from cornbot.runtime.environment import Environment
from cornbot.runtime.run import announce_conflict, assistant_id
from cornbot.store import handovers, replies, runs, sessions, transcript
from cornbot.store.database import Tx
from cornbot.store.postgres import PostgresDatabase, jobs
from cornbot.store.postgres.tx import PostgresTx
from cornbot.workspace.membership import workspace_of

log = logging.getLogger(__name__)

LONGEST_WAIT_S = 900


class Handover:
    """Building one starts the run, which then goes on whether or not anyone waits for it."""

    def __init__(self, env: Environment, db: PostgresDatabase, request: RunRequest) -> None:
        self._env = env
        self._db = db
        self._lease_s = env.settings.current.storage.lease_s
        self.run_id = request.run_id
        self.message_id = assistant_id(request)
        self._request = replace(request, assistant_id=self.message_id, input_saved=True)
        self._encoded = handovers.encode(self._request)
        self.conflicted = False
        self._lease: runs.Lease | None = None
        self._claim_known = asyncio.Event()
        self._preparing: asyncio.Task[None] | None = None
        self._worker: str | None = None
        self._trouble: str | None = None
        self.task = asyncio.create_task(self._run(), name=self.run_id)
        self.task.add_done_callback(lambda _: self._claim_known.set())

    async def claimed(self) -> bool:
        await self._claim_known.wait()
        return self._lease is not None

    async def ended(self) -> Run | None:
        """None if the run lost its claim or its worker, or the gateway stopped first."""
        await asyncio.wait([self.task])
        return None if self.task.cancelled() else self.task.result()

    async def _run(self) -> Run | None:
        signals, session = self._db.signals, self._request.session
        with (
            log_context(run=self.run_id, session=session),
            signals.listen(runs.release_topic(session), runs.cancel_topic(self.run_id)) as changed,
        ):
            try:
                self._lease, unprepared = await self._db.write(self._claim)
                if self._lease is None:
                    self.conflicted = True
                    announce_conflict(self._env, self._request, self.message_id)
                    return None
                self._claim_known.set()
                if unprepared:
                    self._preparing = asyncio.create_task(self._prepare(unprepared, changed))
                run = await self._watch(changed)
            except (LeaseLost, StorageError) as error:
                log.warning("The run was abandoned: %s", error)
                return None
            finally:
                if self._preparing:
                    self._preparing.cancel()
                    await asyncio.wait([self._preparing])
            if run and run.error == runs.INTERRUPTED:
                log.warning("The run's worker stopped or fell silent")
                return None
            return run

    def _claim(self, tx: PostgresTx) -> tuple[runs.Lease | None, Session | None]:
        """Returns the session if its history must be fetched before a worker can have it."""
        session, settings = sessions.get(tx, self._request.session), self._env.settings.current
        if session.room_id:
            # A run of the previous gateway's may have ended since this answer was seen to be owed.
            owed = replies.owed(tx, session.key)
            if owed is None or owed.id != self.message_id:
                return None, None
        lease = runs.claim(tx, self._request, self.message_id, self._lease_s)
        if lease is None:
            return None, None
        workspace = settings.workspaces.get(workspace_of(settings, session) or "")
        self._worker = workspace.worker if workspace else None
        if not session.filled or session.seeding in (Seeding.OPEN, Seeding.SEEDED):
            return lease, session
        self._defer(tx)
        return lease, None

    def _defer(self, tx: PostgresTx) -> None:
        if self._holds(tx):
            handovers.add(tx, self.run_id, self._encoded)
            jobs.defer(tx, self._request.session, self.run_id, self._worker)

    async def _prepare(self, session: Session, changed: asyncio.Event) -> None:
        """Backfill and rehydration need the Matrix client, which only the gateway has."""
        sources = (source.prepare(session) for source in self._env.histories)
        try:
            for outcome in await asyncio.gather(*sources, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
            await self._db.write(self._defer)
        except Exception as error:
            self._trouble = str(error)
            if not isinstance(error, CornbotError):
                log.error("Fetching the history raised %s", where_raised(error))
                self._trouble = f"cornbot hit a fault ({type(error).__name__}). Its log says where."
            changed.set()

    async def _watch(self, changed: asyncio.Event) -> Run | None:
        clock = self._env.clock
        deadline = clock.monotonic() + LONGEST_WAIT_S
        while True:
            await clock.wait(changed, min(self._lease_s / 3, 5))
            changed.clear()
            run = await self._db.read(lambda tx: runs.find(tx, self.run_id))
            if run and not run.status.ended:
                run = await self._db.write(lambda tx: self._tend(tx, clock.monotonic() > deadline))
            if run is None or run.status.ended:
                return run

    def _tend(self, tx: Tx, overdue: bool) -> Run | None:
        """Until a worker has taken the run, do for it what the worker will."""
        if not self._holds(tx):
            return runs.find(tx, self.run_id)
        assert self._lease
        if handovers.exists(tx, self.run_id) and not jobs.is_waiting(tx, self.run_id):
            if handovers.has_lapsed(tx, self.run_id):
                runs.interrupt(tx, self.run_id)
                handovers.remove(tx, self.run_id)
        elif runs.status(tx, self.run_id) is Status.CANCELLING:
            return self._end(tx, Status.CANCELLED, None)
        elif self._trouble or overdue:
            return self._end(tx, Status.FAILED, self._trouble or self._no_worker())
        else:
            runs.renew(tx, self._lease, self._lease_s)
        return runs.find(tx, self.run_id)

    def _holds(self, tx: Tx) -> bool:
        status = runs.status(tx, self.run_id)
        return status is not None and not status.ended

    def _end(self, tx: Tx, status: Status, error: str | None) -> Run:
        transcript.append(tx, self._request.session, self._request.inputs)
        handovers.remove(tx, self.run_id)
        run = runs.end(tx, self.run_id, status, "", error)
        for ending in self._env.endings:
            ending(tx, run)
        return run

    def _no_worker(self) -> str:
        command = f"cornbot worker --name {self._worker}" if self._worker else "cornbot worker"
        return (
            f"No worker took this turn within {LONGEST_WAIT_S // 60} minutes. "
            f"Ask an operator to start one with `{command}`, then try /retry."
        )

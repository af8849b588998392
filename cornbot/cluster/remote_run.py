"""One run as the gateway sees it: claimed here, carried out by a worker.

Claiming first makes a run that waits for a worker a run like any other, which can be read and
cancelled. It also means that a worker that wakes late finds its run over, and cannot begin it.
"""

import asyncio
import logging
from dataclasses import replace
from functools import partial

from cornbot.cluster import queries
from cornbot.cluster.remote_tools import RemoteToolServer
from cornbot.core.errors import (
    CornbotError,
    LeaseLost,
    Refused,
    StorageError,
    unexpected_error_notice,
    where_raised,
)
from cornbot.core.ids import RunId
from cornbot.core.logs import log_context
from cornbot.core.run import Run, RunRequest, RunStatus
from cornbot.core.session import Session
from cornbot.db import replies, runs, sessions, transcript
from cornbot.db.database import Tx
from cornbot.db.postgres import PostgresDatabase, jobs
from cornbot.db.postgres.transaction import PostgresTx
from cornbot.feature import TurnAdditions
from cornbot.runtime.environment import Environment, RunExtensions, RunOptions
from cornbot.runtime.run import announce_conflict, announce_end, assistant_id
from cornbot.runtime.startup import read_turn_context, resolve_turn
from cornbot.sessions.preferences import workspace_of

log = logging.getLogger(__name__)

_LONGEST_WAIT_S = 900


class RemoteRun:
    """Building one starts the run, which then goes on whether or not anyone waits for it."""

    def __init__(
        self,
        env: Environment,
        db: PostgresDatabase,
        request: RunRequest,
        options: RunOptions,
    ) -> None:
        self._env = env
        self._db = db
        self._extensions = RunExtensions(env.features, options)
        self._lease_s = env.settings.current.storage.lease_s
        self._run_id = request.run_id
        self._message_id = assistant_id(request)
        # The worker need not save the input beside its claim: the claim here stores the request,
        # and the run's first write puts the input in the transcript.
        self._request = replace(request, assistant_id=self._message_id, input_saved=True)
        self._loan = RemoteToolServer(self._run_id, TurnAdditions())
        self._lease: runs.Lease | None = None
        self._claim_known = asyncio.Event()
        self._worker: str | None = None
        self._trouble: str | None = None
        self.conflicted = False
        self.task = asyncio.create_task(self._run(), name=self._run_id)
        self.task.add_done_callback(lambda _: self._claim_known.set())

    async def claimed(self) -> bool:
        await self._claim_known.wait()
        return self._lease is not None

    async def ended(self) -> Run | None:
        """None if the run lost its claim or its worker, or the gateway stopped first."""
        await asyncio.wait([self.task])
        return None if self.task.cancelled() else self.task.result()

    async def _run(self) -> Run | None:
        with log_context(run=self._run_id, session=self._request.session):
            try:
                run = await self._lead()
            except (LeaseLost, StorageError) as error:
                log.warning("The run was abandoned: %s", error)
                return None
            # A worker announces the runs that it ends, and records that in their timings.
            if run and run.ended_at and "ended" not in run.timings:
                announce_end(self._env, run, (run.ended_at - run.created_at) * 1000)
            if run and run.error == runs.INTERRUPTED:
                log.warning("The run's worker stopped or fell silent")
                return None
            return run

    async def _lead(self) -> Run | None:
        db, key = self._db, self._request.session
        session = await db.read(lambda tx: sessions.get(tx, key))
        self._choose_worker(session)
        settled = not session.needs_preparing
        if settled:
            await self._ask_features()
        with db.signals.listen(runs.release_topic(key), runs.cancel_topic(self._run_id)) as changed:
            self._lease = await db.write(lambda tx: self._claim(tx, session, defer=settled))
            if self._lease is None:
                self.conflicted = True
                announce_conflict(self._env, self._request, self._message_id)
                return None
            self._claim_known.set()
            attending = asyncio.create_task(self._attend(session, settled, changed))
            try:
                return await self._watch(changed)
            finally:
                attending.cancel()
                await asyncio.wait([attending])

    def _choose_worker(self, session: Session) -> None:
        """Find the worker that must have the turn."""
        settings = self._env.settings.current
        if (name := workspace_of(settings, session)) in settings.workspaces:
            self._worker = settings.workspaces[name].worker
        elif name:
            self._trouble = f'The workspace "{name}" is no longer configured. Start a new thread.'

    async def _ask_features(self) -> None:
        """Collect the prompt parts and tools that only the gateway can give."""
        env, request = self._env, self._request
        try:
            resolved = partial(resolve_turn, env, request)
            # The log is the worker's to write.
            turn = await read_turn_context(
                env, request, self._message_id, resolved, lambda *_: None
            )
            additions = await env.features.select(needs_gateway=True).turn_additions(turn)
            self._loan = RemoteToolServer(self._run_id, additions)
        except Refused:
            # The worker refuses the turn for the same reason, and leaves its input out.
            pass
        except Exception as error:
            self._trouble = _explained(error)

    def _claim(self, tx: PostgresTx, session: Session, *, defer: bool) -> runs.Lease | None:
        if session.room_id:
            # A run of the previous gateway's may have ended since this answer was seen to be owed.
            owed = replies.get_pending(tx, session.key)
            if owed is None or owed.id != self._message_id:
                return None
        lease = runs.claim(tx, self._request, self._message_id, self._lease_s)
        if lease and defer:
            self._defer(tx)
        return lease

    def _defer(self, tx: PostgresTx) -> None:
        if not self._trouble:
            queries.add(tx, self._request, self._loan.describe())
            jobs.defer(tx, self._request.session, self._run_id, self._worker)

    async def _attend(self, session: Session, settled: bool, changed: asyncio.Event) -> None:
        """Do the part of the turn that needs the Matrix client or the vault."""
        try:
            if not settled:
                await self._extensions.prepare_history(session)
                await self._ask_features()
                await self._db.write(
                    lambda tx: self._defer(tx) if is_open(tx, self._run_id) else None
                )
            if self._loan.tools and not self._trouble:
                await self._loan.serve(self._db)
        except Exception as error:
            self._trouble = _explained(error)
        if self._trouble:
            changed.set()

    async def _watch(self, changed: asyncio.Event) -> Run | None:
        clock = self._env.clock
        deadline = clock.monotonic() + _LONGEST_WAIT_S
        while True:
            await clock.wait(changed, min(self._lease_s / 3, 5))
            changed.clear()
            run = await self._db.read(lambda tx: runs.find(tx, self._run_id))
            if run and not run.status.ended:
                run = await self._db.write(lambda tx: self._tend(tx, clock.monotonic() > deadline))
            if run is None or run.status.ended:
                return run

    def _tend(self, tx: Tx, overdue: bool) -> Run | None:
        """Until a worker has taken the run, do for it what the worker will."""
        assert self._lease
        if not is_open(tx, self._run_id):
            pass
        elif not jobs.is_waiting(tx, self._run_id) and queries.exists(tx, self._run_id):
            if queries.has_lapsed(tx, self._run_id):
                runs.interrupt(tx, self._run_id)
        elif runs.status(tx, self._run_id) is RunStatus.CANCELLING:
            return self._end(tx, RunStatus.CANCELLED, None)
        elif self._trouble or overdue:
            return self._end(tx, RunStatus.FAILED, self._trouble or self._no_worker())
        else:
            runs.renew(tx, self._lease, self._lease_s)
        return runs.find(tx, self._run_id)

    def _end(self, tx: Tx, status: RunStatus, error: str | None) -> Run:
        transcript.append(tx, self._request.session, self._request.inputs)
        queries.remove(tx, self._run_id)
        run = runs.end(tx, self._run_id, status, "", error)
        self._extensions.on_commit(tx, run)
        return run

    def _no_worker(self) -> str:
        command = f"cornbot worker --name {self._worker}" if self._worker else "cornbot worker"
        return (
            f"No worker took this turn within {_LONGEST_WAIT_S // 60} minutes. "
            f"Ask an operator to run `{command}`, then try again."
        )


def is_open(tx: Tx, run_id: RunId) -> bool:
    status = runs.status(tx, run_id)
    return status is not None and not status.ended


def _explained(error: Exception) -> str:
    if isinstance(error, CornbotError):
        return str(error)
    log.error("Preparing the turn raised %s", where_raised(error))
    return unexpected_error_notice(error)

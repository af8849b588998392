"""The gateway's side of a run that a worker executes.

The gateway claims the session and queues a job. Until a worker takes the job, the gateway renews
the lease, and ends the run if it is cancelled or waits too long. After a worker has taken it, the
gateway only waits for the end, and interrupts the run if the worker's lease expires.

Because the claim comes first, a run that waits for a worker can be read and cancelled like any
other. Also, a worker that gets to the job too late sees that the run has ended and cannot start it.
"""

import asyncio
from dataclasses import replace
from functools import partial

from cornbot.cluster import remote_run_queries
from cornbot.cluster.remote_tools import RemoteToolServer
from cornbot.core.errors import Refused, TurnError
from cornbot.core.run_types import Run, RunRequest, RunStatus
from cornbot.core.session_types import Session
from cornbot.db import replies, runs, sessions, transcript
from cornbot.db.interface import Tx
from cornbot.db.postgres import PostgresDatabase, job_queue
from cornbot.db.postgres.transaction import PostgresTx
from cornbot.feature import TurnAdditions
from cornbot.runtime.run_dependencies import Environment, RunOptions
from cornbot.runtime.run_lifecycle import Failure, RunHandle
from cornbot.runtime.turn_preparation import read_turn_context, resolve_turn
from cornbot.sessions.preferences import workspace_of

_LONGEST_WAIT_S = 900


class RemoteRun(RunHandle):
    """A run whose turn is executed by a worker."""

    def __init__(
        self, env: Environment, db: PostgresDatabase, request: RunRequest, options: RunOptions
    ) -> None:
        super().__init__(env, request, options)
        self._db = db
        self._lease_s = env.settings.current.storage.lease_s
        # `input_saved` makes the worker skip the startup task that saves the input. The input is
        # safe in the stored request, from which the run's first write adds it to the transcript.
        self._request = replace(request, assistant_id=self.message_id, input_saved=True)
        self._tool_server = RemoteToolServer(self.run_id, TurnAdditions())
        self._lease: runs.Lease | None = None
        self._worker: str | None = None

    async def _claim_and_execute(self) -> Run | None:
        db, key = self._db, self._request.session
        session = await db.read(lambda tx: sessions.get(tx, key))
        self._choose_worker(session)
        # In the usual case the claim and the job share one transaction.
        if not session.needs_preparing:
            await self._collect_additions()
        with db.signals.listen(runs.release_topic(key), runs.cancel_topic(self.run_id)) as changed:
            self._lease = await db.write(lambda tx: self._claim(tx, session))
            if self._lease is None:
                self._report_conflict()
                return None
            self._mark_claimed()
            gateway_work = asyncio.create_task(self._do_gateway_work(session, changed))
            try:
                run = await self._wait_for_end(changed)
            finally:
                gateway_work.cancel()
                await asyncio.wait([gateway_work])
        interrupted = run is not None and run.error == runs.INTERRUPTED
        if interrupted:
            self._room_id = session.room_id
            self._fail("The run's worker stopped or fell silent.")
        # If a worker ended the run, it has reported that and added "ended" to the timings.
        # Otherwise the gateway must report the end.
        if run and run.ended_at and "ended" not in run.timings:
            self._report_end(run, (run.ended_at - run.created_at) * 1000)
        return None if interrupted else run

    def _choose_worker(self, session: Session) -> None:
        """Choose the worker that has the session's workspace. Without one, any worker will do."""
        settings = self._env.settings.current
        if (name := workspace_of(settings, session)) in settings.workspaces:
            self._worker = settings.workspaces[name].worker
        elif name:
            self._fail(f'The workspace "{name}" is no longer configured. Start a new thread.')

    async def _collect_additions(self) -> None:
        """Collect the prompt parts and tools that only the gateway can give."""
        env, request = self._env, self._request
        try:
            resolved = partial(resolve_turn, env, request)
            # Only the worker writes to the run's log.
            turn = await read_turn_context(env, request, self.message_id, resolved, lambda *_: None)
            additions = await env.features.select(needs_gateway=True).turn_additions(turn)
            self._tool_server = RemoteToolServer(self.run_id, additions)
        except Refused:
            # The worker refuses the turn for the same reason, and leaves its input out.
            pass
        except Exception as error:
            self._failure = Failure.from_error(error)

    def _claim(self, tx: PostgresTx, session: Session) -> runs.Lease | None:
        if session.room_id:
            # Check that the reply is still pending. A run that the previous gateway started may
            # have finished it in the meantime.
            pending = replies.get_pending(tx, session.key)
            if pending is None or pending.id != self.message_id:
                return None
        lease = runs.claim(tx, self._request, self.message_id, self._lease_s)
        if lease and not session.needs_preparing:
            self._queue_job(tx)
        return lease

    def _queue_job(self, tx: PostgresTx) -> None:
        if not self._failure:
            remote_run_queries.add(tx, self._request, self._tool_server.describe())
            job_queue.defer(tx, self._request.session, self.run_id, self._worker)

    async def _do_gateway_work(self, session: Session, changed: asyncio.Event) -> None:
        """Do the parts of the turn that need the Matrix client or the vault."""
        try:
            if session.needs_preparing:
                await self._extensions.prepare_history(session)
                await self._collect_additions()
                await self._db.write(
                    lambda tx: (
                        self._queue_job(tx)
                        if remote_run_queries.is_active(tx, self.run_id)
                        else None
                    )
                )
            if self._tool_server.tools and not self._failure:
                await self._tool_server.serve(self._db)
        except Exception as error:
            self._failure = Failure.from_error(error)
        if self._failure:
            changed.set()

    async def _wait_for_end(self, changed: asyncio.Event) -> Run | None:
        clock = self._env.clock
        deadline = clock.monotonic() + _LONGEST_WAIT_S
        while True:
            await clock.wait(changed, min(self._lease_s / 3, 5))
            changed.clear()
            run, needs_gateway = await self._db.read(self._check)
            if needs_gateway:
                overdue = clock.monotonic() > deadline
                run = await self._db.write(partial(self._renew_or_end, overdue=overdue))
            if run is None or run.status.ended:
                return run

    def _check(self, tx: Tx) -> tuple[Run | None, bool]:
        """Return the run, and whether to call `_renew_or_end`, which needs the write lock."""
        run = runs.find(tx, self.run_id)
        if run is None or run.status.ended:
            return run, False
        return run, not self._is_taken(tx) or remote_run_queries.lease_expired(tx, self.run_id)

    def _is_taken(self, tx: Tx) -> bool:
        """Whether a worker has taken the active run, and the lease with it."""
        return not job_queue.is_waiting(tx, self.run_id) and remote_run_queries.exists(
            tx, self.run_id
        )

    def _renew_or_end(self, tx: Tx, overdue: bool) -> Run | None:
        """Renew the lease of a run that still waits, or end a run that cannot go on."""
        assert self._lease
        run_id = self.run_id
        if not remote_run_queries.is_active(tx, run_id):
            pass
        elif self._is_taken(tx):
            if remote_run_queries.lease_expired(tx, run_id):
                runs.interrupt(tx, run_id)
        elif runs.status(tx, run_id) is RunStatus.CANCELLING:
            return self._end(tx, RunStatus.CANCELLED, None)
        elif self._failure or overdue:
            failure = self._failure or self._fail(self._no_worker_notice())
            return self._end(tx, RunStatus.FAILED, failure.notice)
        else:
            runs.renew(tx, self._lease, self._lease_s)
        return runs.find(tx, run_id)

    def _end(self, tx: Tx, status: RunStatus, error: str | None) -> Run:
        transcript.append(tx, self._request.session, self._request.inputs)
        remote_run_queries.remove(tx, self.run_id)
        run = runs.end(tx, self.run_id, status, "", error)
        self._on_commit(tx, run)
        return run

    def _fail(self, notice: str) -> Failure:
        self._failure = Failure.from_error(TurnError(notice))
        return self._failure

    def _no_worker_notice(self) -> str:
        command = f"cornbot worker --name {self._worker}" if self._worker else "cornbot worker"
        return (
            f"No worker took this message within {_LONGEST_WAIT_S // 60} minutes. "
            f"Ask an operator to run `{command}`, then write !retry."
        )

"""The lifecycle of a run, from its claim to its end state.

`RunHandle` is the base class. It starts the run's task, lets callers wait for the claim or the end,
and reports conflicts and results. `LocalRun` runs the turn in this process. In a cluster the
gateway uses `cluster.remote_run.RemoteRun`, which passes the run to a worker's `LocalRun`.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

from cornbot.core.errors import (
    CornbotError,
    LeaseLost,
    Refused,
    StorageError,
    TurnError,
    describe_exception,
    unexpected_error_notice,
    where_raised,
)
from cornbot.core.ids import MessageId, RoomId, new_id
from cornbot.core.log_context import log_context
from cornbot.core.run_types import Run, RunRequest, RunStatus
from cornbot.db import sessions
from cornbot.db.interface import Tx
from cornbot.runtime.run_dependencies import Environment, RunExtensions, RunOptions
from cornbot.runtime.run_writer import ClaimConflict, RunWriter
from cornbot.runtime.stopwatch import Stopwatch
from cornbot.runtime.turn_preparation import Startup
from cornbot.runtime.turn_runner import TurnRunner

log = logging.getLogger(__name__)
_CANCEL_GRACE_S = 5


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a run failed."""

    notice: str
    """The text for the user. It may quote the model's server, which may quote the chat."""
    log_text: str
    is_bug: bool = False

    @classmethod
    def from_error(cls, error: Exception) -> "Failure":
        if isinstance(error, CornbotError):
            return cls(str(error), describe_exception(error))
        return cls(unexpected_error_notice(error), where_raised(error), is_bug=True)


class RunHandle(ABC):
    """A run under way. Creating one starts it, and it goes on whether or not anyone waits."""

    def __init__(self, env: Environment, request: RunRequest, options: RunOptions) -> None:
        self._env = env
        self._request = request
        self._extensions = RunExtensions(env.features, options)
        self._is_claimed = False
        self._claim_decided = asyncio.Event()
        self._failure: Failure | None = None
        self._room_id: RoomId | None = None
        self.run_id = request.run_id
        self.message_id = _answer_id(request)
        self.conflicted = False
        """Whether another run held the session."""
        self.task = asyncio.create_task(self._run(), name=self.run_id)
        self.task.add_done_callback(lambda _: self._claim_decided.set())

    async def claimed(self) -> bool:
        """Wait for the claim. Return True if it was made, or False if the run ended without it."""
        await self._claim_decided.wait()
        return self._is_claimed

    async def ended(self) -> Run | None:
        """Wait for the run to end, and return it.

        Returns None if no end state was stored, for example because another run holds the session,
        the lease or the worker was lost, or this process is stopping.
        """
        await asyncio.wait([self.task])
        return None if self.task.cancelled() else self.task.result()

    @abstractmethod
    async def _claim_and_execute(self) -> Run | None:
        """Claim the session, and take the run to its end state."""

    async def _run(self) -> Run | None:
        with log_context(run=self.run_id, session=self._request.session):
            try:
                return await self._claim_and_execute()
            except (LeaseLost, StorageError) as error:
                log.warning("The run was abandoned: %s", error)
            except Exception as error:
                log.error("The run could not be ended: %s", where_raised(error))
            return None

    def _mark_claimed(self) -> None:
        self._is_claimed = True
        self._claim_decided.set()

    def _on_commit(self, tx: Tx, run: Run) -> None:
        """Call this in the transaction that ends the run."""
        if run.status is RunStatus.FAILED:
            self._room_id = sessions.get(tx, run.session).room_id
        self._extensions.on_commit(tx, run)

    def _report_conflict(self) -> None:
        self.conflicted = True
        self._env.event_bus.emit(
            "workflow.skipped.active_stream_conflict",
            {
                "session": self._request.session,
                "run_id": self.run_id,
                "assistant_id": self.message_id,
                "request_id": self._request.request_id,
            },
        )

    def _report_end(self, run: Run, duration_ms: float) -> None:
        if run.status is RunStatus.FAILED and self._failure:
            log.log(
                logging.ERROR if self._failure.is_bug else logging.WARNING,
                "The run for %s in %s failed after %.0f ms: %s",
                run.user or "the HTTP API",
                self._room_id or run.session,
                duration_ms,
                self._failure.log_text,
            )
        else:
            log.info("The run ended: %s, after %.0f ms", run.status, duration_ms)
        self._env.event_bus.emit(
            "workflow.run.ended",
            {
                "session": run.session,
                "run_id": run.id,
                "status": run.status,
                "model": run.model,
                "usage": run.usage,
                "time_to_first_chunk_ms": run.timings.get("first_chunk"),
                "duration_ms": duration_ms,
            },
        )


class LocalRun(RunHandle):
    """A run whose turn is executed in this process."""

    def __init__(self, env: Environment, request: RunRequest, options: RunOptions) -> None:
        super().__init__(env, request, options)
        self._stopwatch = Stopwatch(env.clock.monotonic)
        self._writer = RunWriter(env, request, self.message_id, self._stopwatch, self._mark_claimed)

    async def _claim_and_execute(self) -> Run | None:
        startup = Startup(
            self._env,
            self._request,
            self._extensions,
            self._stopwatch,
            self.message_id,
            self._writer.append_event,
        )
        try:
            # Run the claim as a task, so that the startup tasks begin first and overlap with it.
            await asyncio.create_task(self._stopwatch.span("claim", self._writer.claim))
            return await self._execute(startup)
        except ClaimConflict:
            self._report_conflict()
            for failure in await startup.failures():
                log.warning("A startup task of a run that lost raised %s", where_raised(failure))
            return None
        finally:
            await startup.close()

    async def _execute(self, startup: Startup) -> Run:
        runner = TurnRunner(self._env, self._request, startup, self._writer, self._stopwatch)
        status, keep_input = RunStatus.FAILED, True
        try:
            status = await self._run_until_stopped(runner)
        except (LeaseLost, StorageError):
            raise
        except Exception as error:
            self._failure, keep_input = Failure.from_error(error), not isinstance(error, Refused)
        self._stopwatch.mark("ended")
        notice = self._failure.notice if self._failure else None
        run = await self._writer.end(
            status, notice, keep_input=keep_input, on_commit=self._on_commit
        )
        self._report_end(run, run.timings["ended"])
        return run

    async def _run_until_stopped(self, runner: TurnRunner) -> RunStatus:
        """Run the turn until it ends or is cancelled, the model is silent, or the lease is lost."""
        turn = asyncio.create_task(runner.run())
        cancel = asyncio.create_task(self._wait_for_cancel(runner))
        silence_s = self._env.settings.current.limits.model_silence_s
        guards = [self._writer.flush_periodically(), runner.watchdog.run(silence_s)]
        tasks = [turn, cancel, *map(asyncio.create_task, guards)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await _cancel_all(tasks)
        first = next(task for task in tasks if task in done)
        if first.cancelled():
            raise TurnError("The executor cancelled its own turn.")
        first.result()
        return RunStatus.COMPLETED if first is turn else RunStatus.CANCELLED

    async def _wait_for_cancel(self, runner: TurnRunner) -> None:
        """Return once a cancel was asked for, and the executor can be stopped safely."""
        await self._writer.cancelling.wait()
        limit = self._env.settings.current.limits.commit_wait_s
        if runner.needs_commit and not await self._env.clock.wait(self._writer.committed, limit):
            raise TurnError(
                f"The executor did not commit its session within {limit:g} seconds of the cancel "
                "(limits.commit_wait_s), so this turn cannot be resumed."
            )


def _answer_id(request: RunRequest) -> MessageId:
    """Return the id of the answer. Input that ends with an answer continues that answer."""
    if request.inputs and request.inputs[-1].role == "assistant":
        return request.inputs[-1].id
    return request.assistant_id or MessageId(new_id("msg"))


async def _cancel_all(tasks: Iterable[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
        # Retrieves the exception, so that asyncio does not log it.
        task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
    _, stuck = await asyncio.wait(tasks, timeout=_CANCEL_GRACE_S)
    for task in stuck:
        log.error("The executor ignored its cancellation; what it still says is dropped")
        task.cancel()

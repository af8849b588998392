"""One run, from its claim to its end state."""

import asyncio
import logging
from collections.abc import Iterable

from cornbot.core.errors import (
    CornbotError,
    LeaseLost,
    Refused,
    StorageError,
    TurnError,
    unexpected_error_notice,
    where_raised,
)
from cornbot.core.ids import MessageId, new_id
from cornbot.core.logs import log_context
from cornbot.core.run import Run, RunRequest, RunStatus
from cornbot.runtime.environment import Environment, RunExtensions, RunOptions
from cornbot.runtime.run_writer import ClaimConflict, RunWriter
from cornbot.runtime.startup import Startup, Stopwatch
from cornbot.runtime.turn import TurnWork

log = logging.getLogger(__name__)
_GRACE_S = 5


def assistant_id(request: RunRequest) -> MessageId:
    if request.inputs and request.inputs[-1].role == "assistant":
        return request.inputs[-1].id
    return request.assistant_id or MessageId(new_id("msg"))


def announce_conflict(env: Environment, request: RunRequest, message_id: MessageId) -> None:
    env.event_bus.emit(
        "workflow.skipped.active_stream_conflict",
        {
            "session": request.session,
            "run_id": request.run_id,
            "assistant_id": message_id,
            "request_id": request.request_id,
        },
    )


def announce_end(env: Environment, run: Run, duration_ms: float) -> None:
    env.event_bus.emit(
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


class LocalRun:
    """Building one starts the run, which then goes on whether or not anyone waits for it."""

    def __init__(self, env: Environment, request: RunRequest, options: RunOptions) -> None:
        self._extensions = RunExtensions(env.features, options)
        self._env = env
        self._request = request
        self._watch = Stopwatch(env.clock.monotonic)
        self.run_id = request.run_id
        self.message_id = assistant_id(request)
        self.conflicted = False
        self._writer = RunWriter(env, request, self.message_id, self._watch)
        self.task = asyncio.create_task(self._run(), name=self.run_id)
        self.task.add_done_callback(lambda _: self._writer.claim_known.set())

    async def claimed(self) -> bool:
        """True once the run is stored. False for a loser, once it has closed."""
        await self._writer.claim_known.wait()
        return self._writer.lease is not None

    async def ended(self) -> Run | None:
        """None if the run lost its claim or its lease, or the daemon stopped first."""
        await asyncio.wait([self.task])
        return None if self.task.cancelled() else self.task.result()

    async def _run(self) -> Run | None:
        with log_context(run=self.run_id, session=self._request.session):
            startup = Startup(
                self._env,
                self._request,
                self._extensions,
                self._watch,
                self.message_id,
                self._writer.note,
            )
            try:
                # As a task too, so that the four have begun before the claim is even asked for.
                await asyncio.create_task(self._watch.span("claim", self._writer.claim))
                return await self._lead(startup)
            except ClaimConflict:
                self.conflicted = True
                await self._step_aside(startup)
            except (LeaseLost, StorageError) as error:
                log.warning("The run was abandoned: %s", error)
            except Exception as error:
                log.error("The run could not be ended: %s", where_raised(error))
            finally:
                await startup.close()
            return None

    async def _step_aside(self, startup: Startup) -> None:
        announce_conflict(self._env, self._request, self.message_id)
        for failure in await startup.failures():
            log.warning("A startup task of a run that lost raised %s", where_raised(failure))

    async def _lead(self, startup: Startup) -> Run:
        work = TurnWork(self._env, self._request, startup, self._writer, self._watch)
        wanted, error, keep_input = RunStatus.FAILED, None, True
        try:
            wanted = await self._race(work)
        except (LeaseLost, StorageError):
            raise
        except CornbotError as failure:
            error, keep_input = str(failure), not isinstance(failure, Refused)
        except Exception as failure:
            log.error("The turn raised %s", where_raised(failure))
            error = unexpected_error_notice(failure)
        self._watch.mark("ended")
        run = await self._writer.end(
            wanted, error, keep_input=keep_input, on_commit=self._extensions.on_commit
        )
        log.info("The run ended: %s, after %.0f ms", run.status, run.timings["ended"])
        announce_end(self._env, run, run.timings["ended"])
        return run

    async def _race(self, work: TurnWork) -> RunStatus:
        """Run the turn against a cancel, the watchdog and the loss of the lease."""
        turn = asyncio.create_task(work.perform())
        cancel = asyncio.create_task(self._await_cancel(work))
        silence = self._env.settings.current.limits.model_silence_s
        guards = [self._writer.keep(), work.watchdog.run(silence)]
        tasks = [turn, cancel, *map(asyncio.create_task, guards)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await _stop(tasks)
        first = next(task for task in tasks if task in done)
        if first.cancelled():
            raise TurnError("The executor cancelled its own turn.")
        first.result()
        return RunStatus.COMPLETED if first is turn else RunStatus.CANCELLED

    async def _await_cancel(self, work: TurnWork) -> None:
        await self._writer.cancelling.wait()
        limit = self._env.settings.current.limits.commit_wait_s
        if work.owes_commit and not await self._env.clock.wait(self._writer.committed, limit):
            raise TurnError(
                f"The executor did not commit its session within {limit:g} seconds of the cancel "
                "(limits.commit_wait_s), so this turn cannot be resumed."
            )


async def _stop(tasks: Iterable[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
        task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
    _, stuck = await asyncio.wait(tasks, timeout=_GRACE_S)
    for task in stuck:
        log.error("The executor ignored its cancellation; what it still says is dropped")
        task.cancel()

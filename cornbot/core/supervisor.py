"""Run a background job, and restart it with backoff when it fails."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from cornbot.core.clock import Clock
from cornbot.core.errors import DatabaseUnusable, LoginError, describe_exception
from cornbot.core.retry import retry_delay

log = logging.getLogger(__name__)

Job = Callable[[], Coroutine[Any, Any, None]]

_FIRST_DELAY_S = 0.5
_LONGEST_DELAY_S = 60
_FATAL = (LoginError, DatabaseUnusable)


def is_fatal(error: BaseException) -> bool:
    """Whether the process must stop, because no job can work until the operator has acted."""
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(_FATAL) is not None
    return isinstance(error, _FATAL)


async def supervise(job: Job, clock: Clock) -> None:
    """Call `job` until it returns. Each failure is logged, and only a fatal one is raised.

    A job keeps its progress in the database, so it carries on where it failed.
    """
    supervisor = asyncio.current_task()
    assert supervisor
    failures = 0
    while True:
        started = clock.monotonic()
        try:
            # Run the job in its own task. A failing TaskGroup marks the task that it runs in as
            # being cancelled, which would confuse the check below.
            await asyncio.create_task(job())
            return
        except (Exception, asyncio.CancelledError) as error:
            if supervisor.cancelling() or is_fatal(error):
                raise
            if clock.monotonic() - started > _LONGEST_DELAY_S:
                failures = 0
            failures += 1
            delay = retry_delay(failures, _FIRST_DELAY_S, _LONGEST_DELAY_S)
            log.error(
                "The background job %s failed, and restarts in %.1f s: %s",
                _name_of(job),
                delay,
                describe_exception(error),
            )
        await clock.sleep(delay)


def _name_of(job: Job) -> str:
    return _name_of(job.func) if isinstance(job, partial) else job.__qualname__

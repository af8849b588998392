"""Variants of asyncio's `gather` and `timeout` that leave no work or clean-up unfinished."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import TypeVar

T = TypeVar("T")


async def gather_all(*work: Awaitable[T]) -> list[T]:
    """Like `asyncio.gather`, but every awaitable finishes before the first failure is raised."""
    results = []
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


@asynccontextmanager
async def cleanup_timeout(seconds: float) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, but safe to use while a cancelled task is cleaning up.

    Before Python 3.11.3, a timeout that expires in such a task raises CancelledError instead of
    TimeoutError, which skips the rest of the clean-up. Debian 12 has Python 3.11.2.
    """
    task, timeout = asyncio.current_task(), asyncio.timeout(seconds)
    assert task
    cancellations = task.cancelling()
    try:
        async with timeout:
            yield
    except asyncio.CancelledError:
        if timeout.expired() and task.cancelling() <= cancellations:
            raise TimeoutError from None
        raise

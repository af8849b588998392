"""Estimate how much of the homeserver's rate limit is left, and retry rate-limited requests."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError

T = TypeVar("T")

# Synapse's default limits. They are assumed until the server shows that it allows more.
_BURST = 10.0
_PER_SECOND = 0.2
_UNLIMITED_BELOW = -3.0
_SPARE_AFTER_FIRST_DRAFT = 1
_SPARE_AFTER_LATER_DRAFT = 4
_SLOW_REQUEST_S = 1.0
_LONGEST_WAIT_IN_TURN_S = 10.0


class RateEstimator:
    """Estimates how many more events the homeserver will accept, so that drafts can be skipped.

    Servers do not publish their limit. This is a token bucket with Synapse's defaults. Once the
    server has accepted clearly more than those allow, it counts as unlimited until the next 429.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._tokens = _BURST
        self._counted_at = now()
        self._unlimited = False
        self._reserved = 0

    @contextmanager
    def reserve_one(self) -> Iterator[None]:
        """Reserve one event for the final text of an answer that is being written."""
        self._reserved += 1
        try:
            yield
        finally:
            self._reserved -= 1

    def allows_draft(self, *, opening: bool) -> bool:
        """Whether a draft can be afforded. An answer's first one (`opening`) has priority."""
        kept = self._reserved + (_SPARE_AFTER_FIRST_DRAFT if opening else _SPARE_AFTER_LATER_DRAFT)
        return self._unlimited or self._refill() >= 1 + kept

    def spend(self) -> None:
        """Count an event that is about to be sent. Call `refund` if the request fails."""
        self._tokens = self._refill() - 1

    def refund(self) -> None:
        self._tokens += 1

    def accepted(self, in_flight: int) -> None:
        """Record that the server accepted an event.

        `in_flight` is the number of other events that were passed to `spend` and have no response
        yet.
        """
        if self._refill() + in_flight <= _UNLIMITED_BELOW:
            self._unlimited, self._tokens = True, 0.0

    def refused(self) -> None:
        """Record a 429."""
        self._refill()
        self._unlimited, self._tokens = False, 0.0

    def _refill(self) -> float:
        now = self._now()
        self._tokens = min(self._tokens + (now - self._counted_at) * _PER_SECOND, _BURST)
        self._counted_at = now
        return self._tokens


class RetryQueue:
    """Repeats rate-limited requests one at a time, in order, instead of all at once.

    Only a request that was itself refused with a 429 waits here. Each request blocks the queue for
    a limited time, so a room whose requests keep failing or hanging cannot hold up the other rooms.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._turn = asyncio.Lock()

    async def retry(self, request: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Wait for the earlier retries, then make the request and pass on its result or error."""
        task = None
        try:
            async with self._turn:
                task = asyncio.create_task(request())
                await asyncio.wait([task], timeout=_SLOW_REQUEST_S)
                # Another 429 is likely, because the previous request has usually just used up the
                # allowance. If the server asks for a short wait, wait and try once more.
                if task.done() and (wait := _short_retry_after(task.exception())):
                    await self._clock.sleep(wait)
                    task = asyncio.create_task(request())
                    await asyncio.wait([task], timeout=_SLOW_REQUEST_S)
            return await task
        finally:
            if task:
                task.cancel()


def _short_retry_after(error: BaseException | None) -> float | None:
    if not isinstance(error, MatrixError) or error.status != 429:
        return None
    wait = error.retry_after or 1 / _PER_SECOND
    return wait if wait <= _LONGEST_WAIT_IN_TURN_S else None

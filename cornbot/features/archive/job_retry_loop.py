"""The loop of a background job whose pending work is stored in the database."""

from collections.abc import Awaitable, Callable

from cornbot.core.clock import Clock
from cornbot.core.retry import retrying
from cornbot.db.interface import Database


class _WorkRemains(Exception):
    pass


async def run_when_signalled(
    db: Database, clock: Clock, topic: str, work: Callable[[], Awaitable[bool]], *, first_s: float
) -> None:
    """Call `work` now, and again at each signal on `topic`.

    While it returns False it is also retried, after delays that double from `first_s` to ten
    minutes. A signal ends a delay, so that new work does not wait behind work that keeps failing.
    """
    with db.signals.listen(topic) as signalled:

        async def attempt() -> None:
            signalled.clear()
            if not await work():
                raise _WorkRemains

        async def sleep(seconds: float) -> None:
            await clock.wait(signalled, seconds)

        retry = retrying(
            clock,
            when=lambda error: isinstance(error, _WorkRemains),
            first_s=first_s,
            longest_s=600,
        ).copy(sleep=sleep)
        while True:
            await retry(attempt)
            await signalled.wait()

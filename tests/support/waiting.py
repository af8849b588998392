"""Waiting for a condition, with a deadline."""

import asyncio
import inspect
import time

DEADLINE = 90


async def eventually(check, timeout=DEADLINE, what=None):
    """Call `check` (plain or async) until it gives something true, and return that.

    A failed `assert` inside it counts as not yet, and is raised once the time is up.
    """
    end, pause = time.monotonic() + timeout, 0.02
    while True:
        try:
            result = check()
            if inspect.isawaitable(result):
                result = await result
            if result:
                return result
            failure = AssertionError(f"still {result!r} after {timeout} s: {what or check}")
        except AssertionError as error:
            failure = error
        if time.monotonic() > end:
            raise failure
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.25)

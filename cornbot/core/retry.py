"""The shared retry policy: exponential backoff with jitter, or the delay a server asks for."""

import random
from collections.abc import Callable

from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    stop_never,
)

from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError, ModelError


def is_temporary(error: BaseException) -> bool:
    """Whether the homeserver may well accept the same request later."""
    return isinstance(error, MatrixError) and error.is_retryable


def retry_delay(failures: int, first_s: float = 0.25, longest_s: float = 30) -> float:
    """Return how long to wait after this many failures in a row.

    Prefer `retrying`. This is for a scheduler that does other work during the wait.
    """
    doubled = first_s * 2.0 ** min(failures - 1, 64)
    return min(doubled + random.uniform(0, first_s / 4), longest_s)


def retrying(
    clock: Clock,
    *,
    attempts: int | None = None,
    when: Callable[[BaseException], bool] = is_temporary,
    first_s: float = 0.25,
    longest_s: float = 30,
    on_retry: Callable[[BaseException], object] = lambda _: None,
) -> AsyncRetrying:
    """Return a tenacity retrier: `await retrying(clock, attempts=6)(function, *arguments)`.

    It retries the errors for which `when` is true, without end if `attempts` is None, and then
    raises the last one. `on_retry` is called with each error that is followed by another attempt.
    """

    def delay(state: RetryCallState) -> float:
        error = _error_of(state)
        asked = error.retry_after if isinstance(error, MatrixError | ModelError) else None
        return asked or retry_delay(state.attempt_number, first_s, longest_s)

    def before_sleep(state: RetryCallState) -> None:
        on_retry(_error_of(state))

    return AsyncRetrying(
        sleep=clock.sleep,
        stop=stop_never if attempts is None else stop_after_attempt(attempts),
        wait=delay,
        retry=retry_if_exception(lambda error: isinstance(error, Exception) and when(error)),
        before_sleep=before_sleep,
        reraise=True,
    )


def _error_of(state: RetryCallState) -> BaseException:
    error = state.outcome.exception() if state.outcome else None
    assert error
    return error

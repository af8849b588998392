"""Call an executor, and decide when to call it again or to use a fallback model.

Both functions are iterators, so the caller keeps the control flow:

    async for attempt in model_attempts(models, clock, labels):
        with attempt.catching_errors:
            model = await models.ready(attempt.label)
            async with aclosing(stream_executor(model, turn)) as lines:
                async for line in lines:
                    ...
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tenacity import AttemptManager

from cornbot.core.clock import Clock
from cornbot.core.errors import (
    CornbotError,
    EnvelopeError,
    ModelError,
    TurnError,
    describe_exception,
    where_raised,
)
from cornbot.core.executor_types import ReadyModel, Turn
from cornbot.core.retry import retrying
from cornbot.db.run_log import PendingChunk
from cornbot.runtime import agent_sdk_messages
from cornbot.runtime.normalize_output import normalize
from cornbot.runtime.shared_model_state import Models

log = logging.getLogger(__name__)
_FIRST_DELAY_S = 0.5
_LONGEST_RETRY_AFTER_S = 120


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try of one model."""

    label: str
    is_first: bool
    catching_errors: AttemptManager
    """Make the try inside this context manager, which tells `model_attempts` how it went."""


async def model_attempts(
    models: Models, clock: Clock, labels: Sequence[str]
) -> AsyncIterator[Attempt]:
    """Yield attempts until one succeeds: each model with its retries, and then the next model.

    An error that is not retryable is raised at once. If every attempt fails, the last model's last
    error is raised.
    """
    is_first = True
    for label in labels:
        retrier = retrying(
            clock,
            attempts=models.retries(label) + 1,
            when=_may_succeed_soon,
            first_s=_FIRST_DELAY_S,
            on_retry=partial(_log_failed_attempt, label),
        )
        try:
            async for catching_errors in retrier:
                yield Attempt(label, is_first, catching_errors)
                is_first = False
            return
        except ModelError as error:
            if not error.retryable or label == labels[-1]:
                raise
            _log_failed_attempt(label, error)


def _may_succeed_soon(error: BaseException) -> bool:
    if not isinstance(error, ModelError):
        return False
    return error.retryable and (error.retry_after or 0) <= _LONGEST_RETRY_AFTER_S


def _log_failed_attempt(label: str, error: BaseException) -> None:
    log.warning("The model %s failed for now: %s", label, describe_exception(error))


async def stream_executor(model: ReadyModel, turn: Turn) -> AsyncGenerator[PendingChunk, None]:
    """Yield the executor's messages in normal form. Every failure is raised as a CornbotError.

    Closing this generator closes the executor, and with it the connection to the model.
    """
    name = model.model.provider
    commit_hook = getattr(model.executor, "session_committed", None)
    has_text = False
    try:
        messages = _start(model, turn)
        try:
            async for message in messages:
                line, failure = normalize(message, commit_hook), None
                if line.protocol is None and line.event_type == "result":
                    result = agent_sdk_messages.read_result(message)
                    if result.is_error:
                        reason = result.text or "it gave no reason"
                        failure = ModelError(f"The agent failed: {reason}")
                    elif result.text and not has_text:
                        line = replace(line, fields={**line.fields, "text": result.text})
                has_text = has_text or bool(line.fields.get("text"))
                yield line
                if failure:
                    raise failure
        finally:
            if close := getattr(messages, "aclose", None):
                await close()
    except CornbotError as error:
        # A plugin's error text may quote the chat, so keep it out of the log. `commits_at_once` is
        # true only for the built-in executors, whose errors are safe to log.
        if isinstance(error, ModelError) and not model.commits_at_once:
            error.log_text = f'The executor "{name}" raised {where_raised(error)}'
        raise
    except (Exception, SystemExit) as error:
        log.error("The executor %s raised %s", name, where_raised(error))
        raise TurnError(
            f'The executor "{name}" failed with {type(error).__name__}. '
            "An operator will find the place in cornbot's log."
        ) from error


def _start(model: ReadyModel, turn: Turn) -> AsyncIterator[object]:
    messages = model.executor(turn)
    if not isinstance(messages, AsyncIterator):
        if asyncio.iscoroutine(messages):
            messages.close()
        raise EnvelopeError("The executor is not an async generator: it must `yield`.")
    return messages

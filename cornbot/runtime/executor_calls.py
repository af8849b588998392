"""Driving an executor, through its retries and fallbacks."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from cornbot.core import event_types
from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import CornbotError, EnvelopeError, ModelError, TurnError, where_raised
from cornbot.core.turn import ReadyModel, Turn
from cornbot.db.run_log import Line
from cornbot.runtime import v1_messages
from cornbot.runtime.models import Models
from cornbot.runtime.normalize import normalize

log = logging.getLogger(__name__)
T = TypeVar("T")
_LONGEST_RETRY_AFTER_S = 120


async def with_retries(
    models: Models,
    clock: Clock,
    labels: Sequence[str],
    attempt: Callable[[ReadyModel], Awaitable[T]],
    on_retry: Callable[[], None] = lambda: None,
) -> T:
    """Try each model in turn, for as long as its failures are of the passing kind."""
    failure = None
    for label in labels:
        for retries_left, delay in zip(
            range(models.retries(label), -1, -1), backoff(0.5), strict=False
        ):
            if failure:
                on_retry()
            try:
                return await attempt(await models.ready(label))
            except ModelError as error:
                # The error may quote the server, which may quote the chat.
                log.warning("The model %s failed%s", label, " for now" * error.retryable)
                if not error.retryable:
                    raise
                failure = error
            if not retries_left or (failure.retry_after or 0) > _LONGEST_RETRY_AFTER_S:
                break
            await clock.sleep(max(delay, failure.retry_after or 0))
    assert failure
    raise failure


async def drive(model: ReadyModel, turn: Turn, receive: Callable[[Line], Awaitable[None]]) -> None:
    """Pass on each message in normal form. Whatever goes wrong comes as a CornbotError."""
    hook = getattr(model.executor, "session_committed", None)
    said = False
    try:
        messages = model.executor(turn)
        if not isinstance(messages, AsyncIterator):
            if asyncio.iscoroutine(messages):
                messages.close()
            raise EnvelopeError("The executor is not an async generator: it must `yield`.")
        try:
            async for message in messages:
                line, failure = normalize(message, hook), None
                if line.protocol is None and line.event_type == "result":
                    failed, text = v1_messages.verdict(message)
                    if failed:
                        failure = ModelError(f"The agent failed: {text or 'it gave no reason'}")
                    elif text and not said:
                        line = replace(line, fields={**line.fields, "text": text})
                said = said or bool(line.fields.get("text"))
                await receive(line)
                if failure:
                    raise failure
        finally:
            # This is what closes the connection to the model after a cancel.
            if close := getattr(messages, "aclose", None):
                await close()
    except CornbotError:
        raise
    except (Exception, SystemExit) as error:
        log.error("The executor %s raised %s", model.model.provider, where_raised(error))
        raise TurnError(
            f'The executor "{model.model.provider}" failed with {type(error).__name__}. '
            "An operator will find the place in cornbot's log."
        ) from error


def fallback_notice(wanted: str, used: str) -> Line:
    text = f'*(The model "{wanted}" was not available, so "{used}" answered.)*'
    fields = {"persistence": "durable", "conversational": False, "text": text}
    return Line(event_types.NOTICE, "{}", fields=fields)

"""Driving an executor, through its retries and fallbacks."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from cornbot.core import event_types
from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import CornbotError, EnvelopeError, ModelError, TurnError
from cornbot.core.protocols import ReadyModel
from cornbot.core.tracebacks import where_raised
from cornbot.core.turn import Tool, ToolCall, ToolResult, Turn
from cornbot.runtime import v1
from cornbot.runtime.models import Models
from cornbot.runtime.normalize import normalize
from cornbot.store.chunks import Line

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
    """Pass on each message in normal form. Whatever the executor does, only a TurnError comes."""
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
                    failed, text = v1.verdict(message)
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


class Silence:
    """The watchdog on a model's silence. Time spent in tools does not count."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._heard: float | None = None
        self._tools = 0

    def heard(self) -> None:
        self._heard = self._clock.monotonic()

    def rest(self) -> None:
        self._heard = None

    async def watch(self, limit: float) -> None:
        """Raises ModelError once the silence has lasted `limit` seconds."""
        quiet = 0.0
        while quiet < limit:
            await self._clock.sleep(limit - quiet)
            waiting = self._heard is not None and not self._tools
            quiet = self._clock.monotonic() - (self._heard or 0) if waiting else 0
        raise ModelError(
            f"The model said nothing for {limit:g} seconds (limits.model_silence_s). "
            "Try again, or pick another with /model."
        )

    def excusing(self, tool: Tool, before: Callable[[], Awaitable[None]], limit: int) -> Tool:
        """The tool with its time excused, its failures made results, and its output bounded."""

        async def run(call: ToolCall) -> ToolResult:
            self._tools += 1
            try:
                await before()
                return bounded(await tool.run(call), limit)
            except CornbotError as error:
                if not isinstance(error, TurnError):
                    raise
                return ToolResult(str(error), is_error=True)
            except Exception as error:
                log.error("The tool %s raised %s", tool.name, where_raised(error))
                return ToolResult(f"The tool failed with {type(error).__name__}.", is_error=True)
            finally:
                self._tools -= 1
                self.heard()

        return replace(tool, run=run)


def bounded(result: ToolResult, limit: int) -> ToolResult:
    data = result.text.encode(errors="replace")
    if len(data) <= limit:
        return result
    cut = f"[cut: the first {limit:,} of {len(data):,} bytes (limits.tool_output_bytes)]"
    return replace(result, text=f"{data[:limit].decode(errors='ignore')}\n{cut}")


def fallback_notice(wanted: str, used: str) -> Line:
    text = f'*(The model "{wanted}" was not available, so "{used}" answered.)*'
    fields = {"persistence": "durable", "conversational": False, "text": text}
    return Line(event_types.NOTICE, "{}", fields=fields)

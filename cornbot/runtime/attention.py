"""Whether a turn is waiting on its model or on its tools, and the limits on each."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace

from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError, ModelError, TurnError
from cornbot.core.tracebacks import where_raised
from cornbot.core.turn import Tool, ToolCall, ToolResult
from cornbot.runtime.slots import Seat

log = logging.getLogger(__name__)


class Attention:
    """Time in tools counts neither as the model's silence nor against its `max_concurrent`."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._heard = 0.0
        self._tools = 0
        self.seat: Seat | None = None
        """Set for as long as an executor runs."""

    def heard(self) -> None:
        self._heard = self._clock.monotonic()

    async def watch(self, limit: float) -> None:
        """Raises ModelError once the model has been silent for `limit` seconds."""
        quiet = 0.0
        while quiet < limit:
            await self._clock.sleep(limit - quiet)
            quiet = self._clock.monotonic() - self._heard if self.seat and not self._tools else 0
        raise ModelError(
            f"The model said nothing for {limit:g} seconds (limits.model_silence_s). "
            "Try again, or pick another with /model."
        )

    def attend(self, tool: Tool, before: Callable[[], Awaitable[None]], limit: int) -> Tool:
        """The tool as an executor gets it: its failures are results, and its output is bounded."""

        async def run(call: ToolCall) -> ToolResult:
            self._tools += 1
            try:
                if self.seat:
                    self.seat.leave()
                await before()
                result = await _safely(tool, call)
                if self.seat and self._tools == 1:
                    await self.seat.take()
                return bounded(result, limit)
            finally:
                self._tools -= 1
                self.heard()

        return replace(tool, run=run)


async def _safely(tool: Tool, call: ToolCall) -> ToolResult:
    try:
        return await tool.run(call)
    except TurnError as error:
        return ToolResult(str(error), is_error=True)
    except CornbotError:
        raise
    except Exception as error:
        log.error("The tool %s raised %s", tool.name, where_raised(error))
        return ToolResult(f"The tool failed with {type(error).__name__}.", is_error=True)


def bounded(result: ToolResult, limit: int) -> ToolResult:
    data = result.text.encode(errors="replace")
    if len(data) <= limit:
        return result
    cut = f"[cut: the first {limit:,} of {len(data):,} bytes (limits.tool_output_bytes)]"
    return replace(result, text=f"{data[:limit].decode(errors='ignore')}\n{cut}")

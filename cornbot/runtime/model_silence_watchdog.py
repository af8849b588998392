"""Fail a turn whose model has gone silent, and wrap its tools so that their time does not count.

A server such as Ollama answers one request at a time, and sends nothing to the others until their
turn comes. cornbot cannot ask how many it serves at once. So it keeps the open requests to each
server in the order they were sent, and a request is not silent while one sent before it is getting
output. Later requests do not count, or steady traffic would keep a lost request alive for ever.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from cornbot.core.clock import Clock
from cornbot.core.errors import ModelError
from cornbot.core.executor_types import Tool, ToolCall, ToolResult
from cornbot.runtime.concurrency_permit import ConcurrencyPermit
from cornbot.runtime.tool_results import run_catching_errors, truncated


@dataclass(eq=False, slots=True)
class OpenRequest:
    last_active: float


ServerQueue = list[OpenRequest]
"""The open requests to one model server, oldest first."""


class Watchdog:
    """Measures the model's silence during one turn."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._permit: ConcurrencyPermit | None = None
        self._queue: ServerQueue = []
        self._request: OpenRequest | None = None
        """None while the turn is not waiting for the model."""
        self._ahead: ServerQueue = []
        self._running_tools = 0
        self._timed_out = False

    @contextmanager
    def watching(self, permit: ConcurrencyPermit, queue: ServerQueue) -> Iterator[None]:
        """Count silence for as long as an executor runs."""
        self._permit, self._queue = permit, queue
        self._join_queue()
        try:
            yield
        finally:
            self._leave_queue()
            self._permit = None

    def record_output(self, *, ends_request: bool = False) -> None:
        """Record that the executor sent a message.

        With `ends_request`, the executor's next request is counted from the back of the queue.
        """
        if self._request:
            self._request.last_active = self._clock.monotonic()
            if ends_request:
                self._join_queue()

    async def run(self, limit: float) -> None:
        """Raise ModelError once the model has been silent for `limit` seconds."""
        while (silence := self._silence()) < limit:
            await self._clock.sleep(limit - silence)
        self._timed_out = True
        raise ModelError(
            f"The model said nothing for {limit:g} seconds (limits.model_silence_s). "
            "Try again, or pick another with !model."
        )

    def wrap_tool(self, tool: Tool, before: Callable[[], Awaitable[None]], limit: int) -> Tool:
        """Wrap a tool so that the time it takes does not count as the model's silence.

        The turn releases its `max_concurrent` slot while the tool runs. `before` is awaited first,
        exceptions become error results, and the output is cut to `limit` bytes.
        """

        async def run(call: ToolCall) -> ToolResult:
            self._running_tools += 1
            self._leave_queue()
            try:
                if self._permit:
                    self._permit.release()
                await before()
                result = await run_catching_errors(tool, call)
                if self._permit and self._running_tools == 1:
                    await self._permit.acquire()
                return truncated(result, limit)
            finally:
                self._running_tools -= 1
                if self._permit and not self._running_tools:
                    self._join_queue()

        return replace(tool, run=run)

    def _silence(self) -> float:
        if self._request is None:
            return 0.0
        last_active = max(request.last_active for request in (self._request, *self._ahead))
        return self._clock.monotonic() - last_active

    def _join_queue(self) -> None:
        self._leave_queue()
        self._request, self._ahead = OpenRequest(self._clock.monotonic()), list(self._queue)
        self._queue.append(self._request)

    def _leave_queue(self) -> None:
        if self._request is None:
            return
        # The server starts on the next request now, so restart the timers of the requests behind
        # this one. After a timeout the server is presumed stuck, so their timers keep running.
        if not self._timed_out:
            self._request.last_active = self._clock.monotonic()
        self._queue.remove(self._request)
        self._request, self._ahead = None, []

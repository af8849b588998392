"""Keeps one MCP server connected."""

import asyncio
import importlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from cornbot.core.clock import Clock, backoff
from cornbot.core.ids import Json
from cornbot.core.turn import ToolResult
from cornbot.features.workspaces.errors import Flood, WorkspaceError
from cornbot.features.workspaces.mcp.config import ServerEntry
from cornbot.features.workspaces.snapshot import Resource

if TYPE_CHECKING:
    from cornbot.features.workspaces.mcp.connection import Connection

log = logging.getLogger(__name__)

_STEADY_S = 60
_QUICK_CRASHES = 3
_RECONNECT_WAIT_S = 30
# The SDK falls back to the old handshake by itself, but some local servers exit at the new one.
_LEGACY_ATTEMPTS = {"stdio": (False, True), "http": (False,), "sse": (True,)}


async def load_sdk() -> None:
    """The import takes a second, which other rooms should not feel."""
    await asyncio.to_thread(importlib.import_module, "cornbot.features.workspaces.mcp.connection")


class Server:
    def __init__(
        self, entry: ServerEntry, root: Path, clock: Clock, changed: Callable[[], None]
    ) -> None:
        self.entry = entry
        self.resource: Resource | None = None
        """None until it has connected, failed or missed its window."""
        self._root, self._clock, self._changed = root, clock, changed
        self._connection: Connection | None = None
        self._news = asyncio.Event()

    async def run(self, window: float) -> None:
        """Connect, and again after every failure but a flood. Call `load_sdk` first."""
        delays, crashes = backoff(2, 300), 0
        while True:
            began = self._clock.monotonic()
            listed = asyncio.Event()
            fault = await self._serve(listed, window)
            log.warning("The MCP server %r is down. /context says why.", self.entry.name)
            if listed.is_set() and self._clock.monotonic() - began > _STEADY_S:
                delays, crashes = backoff(2, 300), 0
            if isinstance(fault, Flood):
                self._fail(f"{fault} Mend it, then use /workspace restart.")
                return
            crashes += 1
            # A crash that a new connection mends at once is not worth a notice in every thread.
            if not listed.is_set() or crashes >= _QUICK_CRASHES:
                # The first reason stands: one with a time in it would be news at every try.
                if crashes == 1 or not (self.resource and self.resource.error):
                    self._fail(str(fault))
                await self._clock.sleep(next(delays))

    async def connected(self) -> "Connection":
        """Waits out a reconnection."""
        deadline = self._clock.monotonic() + _RECONNECT_WAIT_S
        while not (self._connection and self._connection.usable):
            self._news.clear()
            error = self.resource.error if self.resource else None
            if error or not await self._clock.wait(self._news, deadline - self._clock.monotonic()):
                reason = error or "it is still connecting."
                raise WorkspaceError(f"The server {self.entry.name} is not available: {reason}")
        return self._connection

    async def call(self, tool: str, arguments: Json, timeout: float, setting: str) -> ToolResult:
        connection = await self.connected()
        done = asyncio.Event()
        call = asyncio.create_task(connection.call(tool, arguments))
        call.add_done_callback(lambda _: done.set())
        try:
            if await self._clock.wait(done, timeout):
                return call.result()
        finally:
            call.cancel()
            await asyncio.gather(call, return_exceptions=True)
        raise WorkspaceError(
            f"The call timed out after {timeout:g} s ({setting}). It may still have taken effect."
        )

    async def _serve(self, listed: asyncio.Event, window: float) -> WorkspaceError:
        from cornbot.features.workspaces.mcp.connection import Connection

        def on_list(resource: Resource) -> None:
            listed.set()
            self._publish(resource)

        async def watch_window() -> None:
            late = not await self._clock.wait(listed, window)
            if late and not (self.resource and self.resource.error):
                self._fail(f"it did not connect within {window:g} s. cornbot is still waiting.")

        async with asyncio.TaskGroup() as tasks:
            watcher = tasks.create_task(watch_window())
            for legacy in _LEGACY_ATTEMPTS[self.entry.transport]:
                self._connection = Connection(self.entry, self._root, self._clock, legacy=legacy)
                fault = await self._connection.serve(on_list)
                if self._connection.handshake_done or isinstance(fault, Flood):
                    break
            watcher.cancel()
        return fault

    def _fail(self, reason: str) -> None:
        self._publish(Resource("server", self.entry.name, digest=self.entry.digest, error=reason))

    def _publish(self, resource: Resource) -> None:
        self._news.set()
        if resource != self.resource:
            self.resource = resource
            self._changed()

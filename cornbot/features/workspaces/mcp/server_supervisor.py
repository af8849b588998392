"""Keep one MCP server connected, reconnecting after failures, and report its state."""

import asyncio
import importlib
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from cornbot.core.clock import Clock
from cornbot.core.executor_types import ToolResult
from cornbot.core.ids import Json
from cornbot.core.retry import retrying
from cornbot.features.workspaces.errors import ServerFlooded, WorkspaceError
from cornbot.features.workspaces.mcp.config import ServerEntry, ServerHome
from cornbot.features.workspaces.snapshots import Resource

if TYPE_CHECKING:
    from cornbot.features.workspaces.mcp.connection import Connection

log = logging.getLogger(__name__)

_STEADY_S = 60
_QUICK_CRASHES = 3
_RECONNECT_WAIT_S = 30
# The values of `legacy` to try for each transport. The SDK falls back to the old handshake by
# itself, but some local servers exit when they get the new one, and so need a second start.
_LEGACY_ATTEMPTS = {"stdio": (False, True), "http": (False,), "sse": (True,)}


async def load_sdk() -> None:
    """Import the MCP SDK in a thread, because it takes a second."""
    await asyncio.to_thread(importlib.import_module, "cornbot.features.workspaces.mcp.connection")


def _is_down(error: BaseException) -> bool:
    return isinstance(error, WorkspaceError) and not isinstance(error, ServerFlooded)


class Server:
    """One server of `.mcp.json`, across all its connections. `changed` is called on each change."""

    def __init__(
        self, entry: ServerEntry, home: ServerHome, clock: Clock, changed: Callable[[], None]
    ) -> None:
        self.entry = entry
        self.resource: Resource | None = None
        """None until the server has connected, failed, or taken too long to connect."""
        self._home, self._clock, self._changed = home, clock, changed
        self._connection: Connection | None = None
        self._state_changed = asyncio.Event()
        self._failures = 0

    async def run(self, window: float) -> None:
        """Keep the server connected, unless it floods cornbot. Call `load_sdk` first.

        If it has not listed its tools after `window` seconds, it is reported as failed for now.
        """
        try:
            while True:
                retry = retrying(self._clock, when=_is_down, first_s=2, longest_s=300)
                await retry(self._connect_until_steady, window)
        except ServerFlooded as error:
            self._fail(f"{error} Fix it, then use !workspace restart.")

    async def _connect_until_steady(self, window: float) -> None:
        """Connect, and reconnect at once after a quick crash.

        Returns when a long-lived connection has ended, which resets the caller's backoff. Raises
        when the caller should wait before the next attempt.
        """
        while True:
            began, listed = self._clock.monotonic(), asyncio.Event()
            fault = await self._serve(listed, window)
            log.warning("The MCP server %r is down. !context says why.", self.entry.name)
            if isinstance(fault, ServerFlooded):
                raise fault
            if listed.is_set() and self._clock.monotonic() - began > _STEADY_S:
                self._failures = 1
                return
            self._failures += 1
            # A crash that a new connection fixes at once is not worth a notice in every thread.
            if not listed.is_set() or self._failures >= _QUICK_CRASHES:
                # Keep the first error. Its text may contain a timestamp, and every different text
                # would be announced as a change of the workspace.
                if not (self.resource and self.resource.error) or self._failures == 1:
                    self._fail(str(fault))
                raise fault

    async def connected(self) -> "Connection":
        """Return the connection, waiting for it if it is being made again."""
        deadline = self._clock.monotonic() + _RECONNECT_WAIT_S
        while not (self._connection and self._connection.usable):
            self._state_changed.clear()
            error = self.resource.error if self.resource else None
            if error or not await self._clock.wait(
                self._state_changed, deadline - self._clock.monotonic()
            ):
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
                self._connection = Connection(self.entry, self._home, self._clock, legacy=legacy)
                fault = await self._connection.serve(on_list)
                if self._connection.handshake_done or isinstance(fault, ServerFlooded):
                    break
            watcher.cancel()
        return fault

    def _fail(self, reason: str) -> None:
        self._publish(Resource("server", self.entry.name, digest=self.entry.digest, error=reason))

    def _publish(self, resource: Resource) -> None:
        self._state_changed.set()
        if resource != self.resource:
            self.resource = resource
            self._changed()

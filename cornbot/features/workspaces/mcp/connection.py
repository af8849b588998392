"""One connection to an MCP server, from the handshake until it is lost."""

import asyncio
import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx2
from mcp import Client, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from cornbot.core.clock import Clock
from cornbot.core.executor_types import ToolResult
from cornbot.core.ids import Json
from cornbot.features.workspaces import secret_masking
from cornbot.features.workspaces.errors import WorkspaceError
from cornbot.features.workspaces.mcp import oauth, results, tool_schemas, transports
from cornbot.features.workspaces.mcp.config import ServerEntry, ServerHome
from cornbot.features.workspaces.snapshots import Resource
from cornbot.providers.prompt_normalization import sendable

_MAX_PAGES = 200
_MAX_INSTRUCTION_CHARS = 4096
_CHECK_S = 300
_LIST_TIMEOUT_S = 60
_PROBE_TIMEOUT_S = 10
_RELIST_PAUSE_S = 0.5
# These schema keys are never masked. A credential may be an ordinary word such as "password", and
# masking it in `required` would break the schema.
_STRUCTURE = ("type", "format", "required", "$ref")


class Connection:
    """One session of the SDK's client. `Server` makes a new one after each failure."""

    def __init__(self, entry: ServerEntry, home: ServerHome, clock: Clock, *, legacy: bool) -> None:
        """With `legacy`, the handshake is `initialize`, without trying `server/discover` first."""
        self._entry, self._home, self._clock = entry, home, clock
        self._legacy = legacy
        self.handshake_done = False
        self._wake = asyncio.Event()
        self._lost = asyncio.Event()
        self._health = transports.ConnectionHealth(clock, self._lost.set)
        self._client: Client | None = None

    @property
    def usable(self) -> bool:
        return self._client is not None and not self._lost.is_set()

    async def serve(self, listed: Callable[[Resource], None]) -> WorkspaceError:
        """Connect, and call `listed` with each tool list. When the connection ends, return why."""
        async with asyncio.TaskGroup() as tasks:
            session = tasks.create_task(self._session(listed))
            await self._lost.wait()
            session.cancel()
        return self._health.fault or WorkspaceError("the connection was lost.")

    async def call(self, tool: str, arguments: Json) -> ToolResult:
        assert self._client
        restarted = (
            f"The server {self._entry.name} has ended its session, and did not run the call. "
            "Try again."
        )
        try:
            # The SDK cannot encode a lone surrogate (half an emoji), and would drop the connection.
            result = await self._client.call_tool(tool, sendable(arguments))
        except SessionNotFoundError:
            self._lost.set()
            raise WorkspaceError(restarted) from None
        except OAuthError as error:
            reason = self._explain(error)
            if isinstance(error, AuthorizationRequiredError):
                self._health.fail(WorkspaceError(reason))
            raise WorkspaceError(f"The server did not run the call: {reason}") from None
        except Exception as error:
            reason, status = self._explain(error), self._health.http_status or 0
            # The protocol specifies 404 for an expired session, but servers also send 400, 401 or
            # 500. They send the same codes for a single bad call, so test whether the session still
            # works.
            if status >= 400 and not await self._session_works(self._client):
                self._lost.set()
                if status < 500:
                    raise WorkspaceError(restarted) from None
            if isinstance(error, ConnectionClosedError) or self._lost.is_set():
                self._lost.set()
                raise WorkspaceError(
                    f"The server {self._entry.name} went away during the call, so its outcome is "
                    "unknown. cornbot is connecting to it again."
                ) from None
            raise WorkspaceError(f"The call failed: {reason}") from None
        return await results.tool_result(result, self._home)

    async def _session_works(self, client: Client) -> bool:
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT_S):
                await client.list_tools()
        except (MCPError, TimeoutError):
            return False
        return True

    async def _create_client(self) -> Client:
        entry, home = self._entry, self._home
        if entry.transport == "stdio":
            transport = transports.stdio(entry, home.root, self._health)
        else:
            auth = await oauth.stored_auth(home.state_dir, home.workspace, entry)
            transport = transports.http(entry, self._health, auth)
        return Client(
            transport,
            message_handler=self._on_message,
            client_info=types.Implementation(name="cornbot", version="1"),
            mode="legacy" if self._legacy else "auto",
            cache=None,
            validate_tool_results=False,
        )

    async def _session(self, listed: Callable[[Resource], None]) -> None:
        try:
            client = await self._create_client()
            async with client, asyncio.TaskGroup() as tasks:
                self.handshake_done = True
                tasks.create_task(self._subscribe(client))
                while True:
                    self._wake.clear()
                    async with asyncio.timeout(_LIST_TIMEOUT_S):
                        resource = await self._list(client)
                    self._client = client
                    listed(resource)
                    await self._clock.sleep(_RELIST_PAUSE_S)
                    # List a remote server's tools again at intervals, since only a request shows
                    # that it is still reachable.
                    while not await self._clock.wait(self._wake, _CHECK_S):
                        if self._entry.transport != "stdio":
                            break
        except Exception as error:
            self._health.fail(WorkspaceError(self._explain(error)))
        finally:
            self._lost.set()

    async def _subscribe(self, client: Client) -> None:
        """Subscribe to tool list changes, which newer servers send only to subscribers."""
        tools = client.server_capabilities.tools
        with suppress(ListenNotSupportedError, MCPError):
            while tools and tools.list_changed:
                with suppress(SubscriptionLost):
                    async with client.listen(tools_list_changed=True) as changes:
                        self._wake.set()
                        async for _ in changes:
                            self._wake.set()
                self._wake.set()
                await self._clock.sleep(5)

    async def _on_message(self, message: object) -> None:
        self._health.count()
        if isinstance(message, types.ToolListChangedNotification):
            self._wake.set()

    async def _list(self, client: Client) -> Resource:
        tools: list[types.Tool] = []
        cursor = None
        for _ in range(_MAX_PAGES if client.server_capabilities.tools else 0):
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            if page.next_cursor in (None, "", cursor) or len(tools) > tool_schemas.MAX_TOOLS:
                break
            cursor = page.next_cursor
        name, mask = self._entry.name, self._mask
        offered, note = tool_schemas.offered(
            name,
            ((t.name, mask(t.description or t.title or ""), mask(t.input_schema)) for t in tools),
        )
        text = mask(client.instructions or "").strip()[:_MAX_INSTRUCTION_CHARS]
        return Resource("server", name, text, digest=self._entry.digest, tools=offered, note=note)

    def _mask(self, value: Any) -> Any:
        """Mask credentials, since a server may quote its token, for example as a default value."""
        if isinstance(value, dict):
            return {
                k: v if k in _STRUCTURE and not isinstance(v, dict) else self._mask(v)
                for k, v in value.items()
            }
        if isinstance(value, list):
            return [self._mask(each) for each in value]
        return (
            secret_masking.masked(value, self._entry.credentials)
            if isinstance(value, str)
            else value
        )

    def _explain(self, error: BaseException) -> str:
        while inner := error.exceptions[0] if isinstance(error, ExceptionGroup) else None:
            error = inner
        status = self._health.http_status or 0
        login = shlex.join(["cornbot", "mcp-login", self._home.workspace, self._entry.name])
        if isinstance(error, AuthorizationRequiredError):
            return f"its sign-in is no longer valid. An operator can renew it with: {login}"
        if isinstance(error, OAuthError):
            return f"its token could not be refreshed: {oauth.explain(error, self._entry)}"
        if status in (401, 403) and self._entry.may_use_oauth:
            return (
                f'it answered HTTP {status}. Put a valid token in its "headers", or sign in with: '
                f"{login}"
            )
        if status in (401, 403):
            return f'it answered HTTP {status}. Put a valid token in its "headers".'
        if status >= 400 and (self._client is None or not isinstance(error, MCPError)):
            return f'it answered HTTP {status}. Check its "url" and "type".'
        if isinstance(error, TimeoutError):
            return f"it did not list its tools within {_LIST_TIMEOUT_S} s."
        if isinstance(error, httpx2.TransportError):
            return f'it cannot be reached ({type(error).__name__}). Check its "url".'
        if isinstance(error, MCPError):
            return secret_masking.failure_line(error.error.message, self._entry.secrets)
        return f"it does not follow the MCP protocol ({type(error).__name__})."

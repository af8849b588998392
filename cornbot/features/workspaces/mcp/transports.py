"""The stdio and HTTP transports for MCP, with limits so that a server cannot fill memory."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client.sse import sse_client
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from cornbot.core.async_tasks import cleanup_timeout
from cornbot.core.clock import Clock
from cornbot.features.workspaces import secret_masking, subprocess_runner
from cornbot.features.workspaces.code_loaded_by_commands import safe_python_environment
from cornbot.features.workspaces.errors import ServerFlooded, WorkspaceError
from cornbot.features.workspaces.mcp.config import ServerEntry

MAX_MESSAGE_BYTES = 16 * 2**20
_MAX_MESSAGES = 5000
_FLOOD_WINDOW_S = 10
_GRACE_S = 1.0


class ConnectionHealth:
    """Where a transport records why its connection failed."""

    def __init__(self, clock: Clock, on_fault: Callable[[], None]) -> None:
        self.clock = clock
        self.fault: WorkspaceError | None = None
        self.http_status: int | None = None
        self._on_fault = on_fault
        self._since = clock.monotonic()
        self._count = 0

    def fail(self, fault: WorkspaceError) -> None:
        self.fault = self.fault or fault
        self._on_fault()

    def count(self, messages: int = 1) -> None:
        """Count messages that cornbot did not ask for, and fail if there are too many."""
        if self.clock.monotonic() - self._since > _FLOOD_WINDOW_S:
            self._since, self._count = self.clock.monotonic(), 0
        self._count += messages
        if self._count > _MAX_MESSAGES:
            self.fail(
                ServerFlooded(f"it flooded cornbot with over {_MAX_MESSAGES:,} lines at once.")
            )

    def too_large(self) -> None:
        self.fail(
            ServerFlooded(f"it flooded cornbot with a message over {MAX_MESSAGE_BYTES >> 20} MiB.")
        )


@asynccontextmanager
async def stdio(
    entry: ServerEntry, root: Path, health: ConnectionHealth
) -> AsyncIterator[tuple[Any, Any]]:
    """Start a local server as a child process, and yield its read and write streams.

    The SDK's stdio client is not used, because it reads lines of any length and cannot say why a
    server exited.
    """
    cwd = root / entry.cwd
    basics = {name: os.environ[name] for name in ("LANG", "TZ", "TMPDIR") if name in os.environ}
    guard = safe_python_environment(root, cwd, entry.command)
    try:
        process = await asyncio.create_subprocess_exec(
            *entry.command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            cwd=cwd,
            env={**get_default_environment(), **basics, **guard, **entry.env},
            start_new_session=True,
            limit=MAX_MESSAGE_BYTES,
        )
    except OSError as error:
        what = secret_masking.failure_line(str(error.filename or entry.command[0]), entry.secrets)
        health.fail(WorkspaceError(f'cannot run {what}: {error.strerror}. Check "command".'))
        raise
    incoming, reads = anyio.create_memory_object_stream[SessionMessage | Exception]()
    writes, outgoing = anyio.create_memory_object_stream[SessionMessage]()
    child = _ServerProcess(process, entry, health)
    pumps = [asyncio.create_task(work) for work in (child.read(incoming), child.write(outgoing))]
    try:
        yield reads, writes
    finally:
        for pump in pumps:
            pump.cancel()
        for stream in (incoming, reads, writes, outgoing):
            stream.close()
        with anyio.CancelScope(shield=True):
            await child.stop()
            await asyncio.gather(*pumps, return_exceptions=True)


class _ServerProcess:
    def __init__(
        self, process: asyncio.subprocess.Process, entry: ServerEntry, health: ConnectionHealth
    ) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._entry, self._health = process, entry, health
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._stderr_text = subprocess_runner.ClippedOutput(2**14)
        self._stderr_reader = asyncio.create_task(self._read_stderr())

    async def read(self, incoming: ObjectSendStream[SessionMessage | Exception]) -> None:
        async with incoming:
            try:
                while not self._health.fault and (data := await self._stdout.readline()):
                    try:
                        message = jsonrpc_message_adapter.validate_json(
                            data.decode(errors="replace"), by_name=False
                        )
                    except ValueError:
                        # Skip lines that are not JSON-RPC, since many servers print a banner. A
                        # long line counts as several towards the flood limit.
                        self._health.count(1 + len(data) // 2**14)
                        await asyncio.sleep(0)
                    else:
                        await incoming.send(SessionMessage(message))
            except ValueError:
                self._health.too_large()
            if not self._health.fault:
                self._health.fail(WorkspaceError(await self._exit_reason()))

    async def write(self, outgoing: ObjectReceiveStream[SessionMessage]) -> None:
        async for item in outgoing:
            # A broken pipe is ignored here, because `read` reports why the server exited.
            with suppress(OSError):
                text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                self._stdin.write(text.encode() + b"\n")
                await self._stdin.drain()

    async def stop(self) -> None:
        try:
            self._stdin.close()
            if not self._health.fault:
                await self._exit()
            subprocess_runner.signal_group(self._process.pid, signal.SIGTERM)
            await self._exit()
        finally:
            subprocess_runner.signal_group(self._process.pid, signal.SIGKILL)
            self._stderr_reader.cancel()
        # The pipes close only once they have been read to their end.
        with suppress(TimeoutError):
            async with cleanup_timeout(_GRACE_S):
                await asyncio.gather(self._stderr_reader, return_exceptions=True)
                for pipe in (self._stdout, self._stderr):
                    while await pipe.read(2**20):
                        pass
                await self._process.wait()

    async def _read_stderr(self) -> None:
        while data := await self._stderr.read(2**16):
            self._stderr_text.add(data)
            self._health.count(len(data) // 2**14)

    async def _exit(self) -> None:
        with suppress(TimeoutError):
            async with cleanup_timeout(_GRACE_S):
                await self._process.wait()

    async def _exit_reason(self) -> str:
        await self._exit()
        status = self._process.returncode
        what = "it closed its output" if status is None else f"it exited with status {status}"
        output = secret_masking.failure_line(self._stderr_text.text(), self._entry.secrets)
        return f"{what}: {output}" if output else f"{what}."


@asynccontextmanager
async def http(
    entry: ServerEntry, health: ConnectionHealth, auth: httpx2.Auth | None
) -> AsyncIterator[tuple[Any, Any]]:
    async def bound(response: httpx2.Response) -> None:
        if response.request.method == "POST" or entry.transport == "sse":
            health.http_status = response.status_code
        # The SDK already limits the size of each event in an event stream.
        if "text/event-stream" not in response.headers.get("content-type", ""):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Bounded(response.stream, health)

    def client(*_: object, **__: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            auth=auth,
            headers={**entry.headers, "Accept-Encoding": "identity"},
            # A stream may be silent for as long as it likes. Each call has its own deadline.
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [bound]},
        )

    if entry.transport == "sse":
        async with sse_client(
            entry.url, httpx_client_factory=client, max_sse_event_size=MAX_MESSAGE_BYTES
        ) as streams:
            yield streams
    else:
        async with (
            await asyncio.to_thread(client) as made,  # it loads the certificates
            streamable_http_client(
                entry.url, http_client=made, max_sse_event_size=MAX_MESSAGE_BYTES
            ) as streams,
        ):
            yield streams


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, health: ConnectionHealth) -> None:
        self._stream, self._health = stream, health

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for data in self._stream:
            size += len(data)
            if size > MAX_MESSAGE_BYTES:
                self._health.too_large()
                raise httpx2.ReadError("The answer is too large.")
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()

"""The ways to an MCP server, each bounded so that a flood cannot fill memory."""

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

from cornbot.core.clock import Clock
from cornbot.features.workspaces import processes
from cornbot.features.workspaces.command_paths import python_guard
from cornbot.features.workspaces.errors import Flood, WorkspaceError
from cornbot.features.workspaces.mcp.config import ServerEntry

LARGEST_MESSAGE = 16 * 2**20
_MOST_MESSAGES = 5000
_FLOOD_WINDOW_S = 10
_GRACE_S = 1.0


class Line:
    """What a transport has learned about the health of one connection."""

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
        """Note messages that nothing asked for."""
        if self.clock.monotonic() - self._since > _FLOOD_WINDOW_S:
            self._since, self._count = self.clock.monotonic(), 0
        self._count += messages
        if self._count > _MOST_MESSAGES:
            self.fail(Flood(f"it flooded cornbot with over {_MOST_MESSAGES:,} lines at once."))

    def too_large(self) -> None:
        self.fail(Flood(f"it flooded cornbot with a message over {LARGEST_MESSAGE >> 20} MiB."))


@asynccontextmanager
async def stdio(entry: ServerEntry, root: Path, line: Line) -> AsyncIterator[tuple[Any, Any]]:
    """The SDK's own reads a line of any length, and cannot say why a server went."""
    cwd = root / entry.cwd
    basics = {name: os.environ[name] for name in ("LANG", "TZ", "TMPDIR") if name in os.environ}
    guard = python_guard(root, cwd, entry.command)
    try:
        process = await asyncio.create_subprocess_exec(
            *entry.command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            cwd=cwd,
            env={**get_default_environment(), **basics, **guard, **entry.env},
            start_new_session=True,
            limit=LARGEST_MESSAGE,
        )
    except OSError as error:
        what = processes.last_words(str(error.filename or entry.command[0]), entry.secrets)
        line.fail(WorkspaceError(f'cannot run {what}: {error.strerror}. Check "command".'))
        raise
    incoming, reads = anyio.create_memory_object_stream[SessionMessage | Exception]()
    writes, outgoing = anyio.create_memory_object_stream[SessionMessage]()
    child = _Child(process, entry, line)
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


class _Child:
    def __init__(self, process: asyncio.subprocess.Process, entry: ServerEntry, line: Line) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._entry, self._line = process, entry, line
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._complaints = processes.Clipping(2**14)
        self._listening = asyncio.create_task(self._listen())

    async def read(self, incoming: ObjectSendStream[SessionMessage | Exception]) -> None:
        async with incoming:
            try:
                while not self._line.fault and (data := await self._stdout.readline()):
                    try:
                        message = jsonrpc_message_adapter.validate_json(
                            data.decode(errors="replace"), by_name=False
                        )
                    except ValueError:
                        # Many servers print a banner. Long lines weigh more, as they cost more.
                        self._line.count(1 + len(data) // 2**14)
                        await asyncio.sleep(0)
                    else:
                        await incoming.send(SessionMessage(message))
            except ValueError:
                self._line.too_large()
            if not self._line.fault:
                self._line.fail(WorkspaceError(await self._why_gone()))

    async def write(self, outgoing: ObjectReceiveStream[SessionMessage]) -> None:
        async for item in outgoing:
            # `read` says why the pipe broke.
            with suppress(OSError):
                text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                self._stdin.write(text.encode() + b"\n")
                await self._stdin.drain()

    async def stop(self) -> None:
        try:
            self._stdin.close()
            if not self._line.fault:
                await self._exit()
            processes.signal_group(self._process.pid, signal.SIGTERM)
            await self._exit()
        finally:
            processes.signal_group(self._process.pid, signal.SIGKILL)
            self._listening.cancel()
        # The pipes close only once they have been read to their end.
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_S):
                await asyncio.gather(self._listening, return_exceptions=True)
                for pipe in (self._stdout, self._stderr):
                    while await pipe.read(2**20):
                        pass
                await self._process.wait()

    async def _listen(self) -> None:
        while data := await self._stderr.read(2**16):
            self._complaints.add(data)
            self._line.count(len(data) // 2**14)

    async def _exit(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_S):
                await self._process.wait()

    async def _why_gone(self) -> str:
        await self._exit()
        status = self._process.returncode
        what = "it closed its output" if status is None else f"it exited with status {status}"
        said = processes.last_words(self._complaints.text(), self._entry.secrets)
        return f"{what}: {said}" if said else f"{what}."


@asynccontextmanager
async def http(entry: ServerEntry, line: Line) -> AsyncIterator[tuple[Any, Any]]:
    async def bound(response: httpx2.Response) -> None:
        if response.request.method == "POST" or entry.transport == "sse":
            line.http_status = response.status_code
        # The SDK bounds each event of a stream by itself.
        if "text/event-stream" not in response.headers.get("content-type", ""):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Bounded(response.stream, line)

    def client(*_: object, **__: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers={**entry.headers, "Accept-Encoding": "identity"},
            # A stream may be silent for as long as it likes. Each call has its own deadline.
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [bound]},
        )

    if entry.transport == "sse":
        async with sse_client(
            entry.url, httpx_client_factory=client, max_sse_event_size=LARGEST_MESSAGE
        ) as streams:
            yield streams
    else:
        async with (
            await asyncio.to_thread(client) as made,  # it loads the certificates
            streamable_http_client(
                entry.url, http_client=made, max_sse_event_size=LARGEST_MESSAGE
            ) as streams,
        ):
            yield streams


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, line: Line) -> None:
        self._stream, self._line = stream, line

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for data in self._stream:
            size += len(data)
            if size > LARGEST_MESSAGE:
                self._line.too_large()
                raise httpx2.ReadError("The answer is too large.")
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()

"""An HTTP proxy that records what passes through it and makes it fail on demand."""

import asyncio
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from yarl import URL

HOP_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "keep-alive"}


@dataclass
class Request:
    """`path` is decoded. `status` is None until the answer starts; times are monotonic."""

    method: str
    path: str
    query: dict
    body: bytes = field(repr=False)
    at: float = field(default_factory=time.monotonic)
    status: int | None = None
    ended_at: float | None = None
    hit_by_fault: bool = False

    @property
    def json(self):
        return json.loads(self.body)

    def matches(self, pattern):
        """`pattern` is a regular expression, searched for in "METHOD /path", or a function."""
        if callable(pattern):
            return pattern(self)
        return re.search(pattern, f"{self.method} {self.path}")


@dataclass
class Fault:
    """What to do with the next `times` requests that match (None: until `lift`).

    delay          hold the request for so many seconds, or until `lift`, before the rest
    stall          hold it until `lift`
    outlive        pass a held request on even if its sender has gone meanwhile
    status, body   answer with these, and never pass it on
    drop           close the connection, and never pass it on
    lose_response  pass it on, then close the connection without the answer
    cut_after      pass on this many bytes of the answer, then close the connection
    """

    pattern: str | Callable = ""
    times: int | None = 1
    delay: float = 0
    stall: bool = False
    outlive: bool = False
    status: int | None = None
    body: dict | None = None
    drop: bool = False
    lose_response: bool = False
    cut_after: int | None = None
    hits: int = 0
    lifted: asyncio.Event = field(default_factory=asyncio.Event, repr=False)

    def lift(self):
        self.lifted.set()

    @property
    def armed(self):
        return not self.lifted.is_set() and (self.times is None or self.hits < self.times)


class Proxy:
    def __init__(self, target):
        self.target = target.rstrip("/")
        self.requests = []
        self.faults = []
        self._orphans = []

    async def start(self):
        self._http = aiohttp.ClientSession(
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding", "Content-Type"],
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
        )
        app = web.Application(client_max_size=2**30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def stop(self):
        await self._runner.cleanup()
        for task in self._orphans:
            task.cancel()
        await self._http.close()

    def inject(self, pattern="", **what):
        """`proxy.inject("PUT .*/send/", status=502, times=2)`: see `Fault`."""
        self.faults.append(fault := Fault(pattern, **what))
        return fault

    def seen(self, pattern=""):
        return [request for request in self.requests if request.matches(pattern)]

    async def _handle(self, incoming):
        request = Request(
            incoming.method, incoming.path, dict(incoming.query), await incoming.read()
        )
        self.requests.append(request)
        fault = next((f for f in self.faults if f.armed and request.matches(f.pattern)), Fault())
        fault.hits += 1
        request.hit_by_fault = any(fault is each for each in self.faults)
        if not fault.outlive:
            return await self._serve(incoming, request, fault)
        self._orphans.append(task := asyncio.create_task(self._serve(incoming, request, fault)))
        return await asyncio.shield(task)

    async def _serve(self, incoming, request, fault):
        try:
            if fault.stall or fault.delay:
                await _wait(fault.lifted, None if fault.stall else fault.delay)
            if fault.drop:
                return hang_up(incoming)
            if fault.status:
                request.status = fault.status
                return web.json_response(fault.body or _error(fault.status), status=fault.status)
            return await self._forward(incoming, request, fault)
        except (aiohttp.ClientError, ConnectionError):
            return hang_up(incoming)
        finally:
            request.ended_at = time.monotonic()

    async def _forward(self, incoming, request, fault):
        async with self._http.request(
            request.method,
            URL(self.target + incoming.raw_path, encoded=True),
            headers=_end_to_end(incoming.headers),
            data=request.body or None,
            allow_redirects=False,
        ) as answer:
            request.status = answer.status
            if fault.lose_response:
                await answer.read()
                return hang_up(incoming)
            response = web.StreamResponse(status=answer.status, headers=_end_to_end(answer.headers))
            response.content_length = answer.content_length
            await response.prepare(incoming)
            room = fault.cut_after
            async for chunk in answer.content.iter_any():
                await response.write(chunk[:room])
                if room is not None and (room := room - len(chunk)) <= 0:
                    return hang_up(incoming)
            return response


def _end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in HOP_HEADERS]


def _error(status):
    if status == 429:
        return {"errcode": "M_LIMIT_EXCEEDED", "error": "Too Many Requests", "retry_after_ms": 200}
    return {"errcode": "M_UNKNOWN", "error": f"Injected {status}"}


def hang_up(incoming):
    if incoming.transport:
        incoming.transport.close()
    return web.Response()


async def _wait(event, seconds):
    try:
        await asyncio.wait_for(event.wait(), seconds)
    except TimeoutError:
        return

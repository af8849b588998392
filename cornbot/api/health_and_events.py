"""The routes for health probes and for the stream of operator events."""

import asyncio
from functools import partial

from aiohttp import web

from cornbot.api import schemas, sse
from cornbot.api.handler_dependencies import Backend
from cornbot.core.errors import StorageError
from cornbot.core.ids import Json, RunId
from cornbot.db import runs
from cornbot.route_types import EVENT_STREAM, ApiError, ApiRequest, Route

_BACKLOG = 10_000
_DATABASE_DEADLINE_S = 5


def routes(backend: Backend) -> list[Route]:
    probe = partial(Route, "GET", answer=schemas.ProbeResult, versioned=False, public=True)
    events = partial(_events, backend)
    return [
        probe("/healthz", partial(_alive, backend), "Whether the process still works"),
        probe("/readyz", partial(_ready, backend), "Whether messages are being answered"),
        Route("GET", "/events", events, "Follow operator events", answer=EVENT_STREAM),
    ]


async def _alive(backend: Backend, call: ApiRequest) -> schemas.ProbeResult:
    if not backend.health.alive():
        raise ApiError(503, "stalled", "The sync loop has stalled. Restart cornbot.")
    return schemas.ProbeResult(status="ok")


async def _ready(backend: Backend, call: ApiRequest) -> schemas.ProbeResult:
    if reason := backend.health.problem():
        raise ApiError(503, "not_ready", backend.health.describe() if call.authorized else reason)
    try:
        async with asyncio.timeout(_DATABASE_DEADLINE_S):
            await backend.db.read(lambda tx: runs.status(tx, RunId("")))
    except (StorageError, TimeoutError):
        raise ApiError(503, "not_ready", "The database is not answering.") from None
    return schemas.ProbeResult(status="ok")


async def _events(backend: Backend, call: ApiRequest) -> web.StreamResponse:
    stream = sse.EventStream(call.request, backend.clock)
    waiting: list[str] = []
    arrived = asyncio.Event()
    missed = 0

    def on_event(name: str, fields: Json) -> None:
        nonlocal missed
        if len(waiting) < _BACKLOG:
            waiting.append(sse.event(name, fields))
        else:
            missed += 1
        arrived.set()

    with backend.event_bus.listen(on_event):
        while True:
            batch = [*waiting, *([sse.event("missed", {"count": missed})] if missed else [])]
            waiting.clear()
            arrived.clear()
            missed = 0
            await stream.send(batch)
            await backend.clock.wait(arrived, sse.KEEP_ALIVE_S)

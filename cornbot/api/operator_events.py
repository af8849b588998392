"""The route that streams operator events, such as the end of a run, as they happen."""

import asyncio
from functools import partial

from aiohttp import web

from cornbot.api import sse
from cornbot.api.handler_dependencies import Backend
from cornbot.core.ids import Json
from cornbot.route_types import EVENT_STREAM, ApiRequest, Route

_BACKLOG = 10_000


def route(backend: Backend) -> Route:
    events = partial(_events, backend)
    return Route("GET", "/events", events, "Follow operator events", answer=EVENT_STREAM)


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

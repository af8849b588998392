"""Writes server-sent events."""

import asyncio
import json
from collections.abc import Iterable

from aiohttp import web

from cornbot.core.clock import Clock
from cornbot.core.ids import Json
from cornbot.route_types import EVENT_STREAM

KEEP_ALIVE_S = 15.0
_STALLED_S = 60


def event(name: str, data: Json, index: int | None = None) -> str:
    # The JSON is kept ASCII, because some clients treat U+2028 or U+0085 as the end of a line.
    line = json.dumps(data, separators=(",", ":"))
    return ("" if index is None else f"id: {index}\n") + f"event: {name}\ndata: {line}\n\n"


class EventStream:
    """A streamed response. Its headers go out with the first call of `send`."""

    def __init__(self, request: web.Request, clock: Clock) -> None:
        self._request = request
        self._clock = clock
        self._sent_at = clock.monotonic()
        # The second header stops nginx from holding events back.
        headers = {"Content-Type": f"{EVENT_STREAM}; charset=utf-8", "X-Accel-Buffering": "no"}
        self.response = web.StreamResponse(headers=headers)

    async def send(self, events: Iterable[str] = ()) -> None:
        """Send the events. If there are none, send the headers or a keep-alive comment when due.

        Raises ConnectionError once the client has disconnected, or has stopped reading.
        """
        text, now = "".join(events), self._clock.monotonic()
        if not text and now - self._sent_at >= KEEP_ALIVE_S:
            text = ": keep-alive\n\n"
        try:
            async with asyncio.timeout(_STALLED_S):
                await self.response.prepare(self._request)
                if text:
                    self._sent_at = now
                    await self.response.write(text.encode())
        except TimeoutError:
            raise ConnectionError from None

"""Report keep-alive data in a streamed response as activity, although the SDKs discard it.

While a model reasons without showing it, Anthropic sends only `ping` events and OpenRouter only
SSE comments. Neither SDK passes these on, so the model would seem to have gone silent.
"""

from collections.abc import AsyncIterator, Callable

import httpx2


class _ReportingStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, on_activity: Callable[[], None]) -> None:
        self._stream = stream
        self._on_activity = on_activity

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._stream:
            self._on_activity()
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()


def report_activity(response: httpx2.Response, on_activity: Callable[[], None]) -> None:
    """Call `on_activity` whenever bytes of this still unread response arrive."""
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    response.stream = _ReportingStream(response.stream, on_activity)

"""The steps that a scripted reply is made of."""

import asyncio
from dataclasses import dataclass, field

from tests.support.waiting import DEADLINE


@dataclass
class Think:
    """Reasoning, in the provider's own field for it."""

    text: str


@dataclass
class Call:
    """A tool call. `arguments` given as a string goes out as it is, valid JSON or not."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str | None = None


@dataclass
class Fail:
    """An HTTP error before any output, and the provider's in-stream error after some."""

    status: int = 500
    message: str = "The scripted model failed"
    retry_after: float | str | None = None


@dataclass
class Cut:
    """The connection drops. With `clean`, the body ends properly but the answer does not."""

    clean: bool = False


class Gate:
    """Holds every reply that comes to it until it is opened."""

    def __init__(self):
        self.arrivals = 0
        self._opened = asyncio.Event()
        self._arrived = asyncio.Event()

    def open(self):
        self._opened.set()

    async def reached(self, count=1, timeout=DEADLINE):
        async with asyncio.timeout(timeout):
            while self.arrivals < count:
                self._arrived.clear()
                await self._arrived.wait()

    async def hold(self):
        self.arrivals += 1
        self._arrived.set()
        await self._opened.wait()


class Reply:
    """Steps, played in order: pieces of text, Think, Call, Gate, Fail and Cut.

    `finish` is "stop", "length", "refusal" or a provider's own word. `pace` is the seconds
    between pieces. `usage` is (prompt, completion), estimated from the texts by default.
    `cached` is the part of the prompt that Anthropic says it read from its cache, and
    `cache_written` the part that it wrote to it.
    """

    def __init__(self, *steps, finish=None, pace=0.0, usage=None, cached=0, cache_written=0):
        self.steps = steps
        self.finish = finish or ("tools" if any(isinstance(s, Call) for s in steps) else "stop")
        self.pace = pace
        self.usage = usage
        self.cached = cached
        self.cache_written = cache_written

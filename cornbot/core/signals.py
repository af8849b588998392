"""Wake-ups by topic, which say only that the store is worth reading again."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Signals:
    def __init__(self) -> None:
        self._listeners: dict[str, set[asyncio.Event]] = {}

    @contextmanager
    def listen(self, *topics: str) -> Iterator[asyncio.Event]:
        """Clear the event, read the store, then wait: in that order no signal is missed."""
        event = asyncio.Event()
        for topic in topics:
            self._listeners.setdefault(topic, set()).add(event)
        try:
            yield event
        finally:
            for topic in set(topics):
                self._listeners[topic].discard(event)
                if not self._listeners[topic]:
                    del self._listeners[topic]

    def fire(self, topic: str) -> None:
        for event in self._listeners.get(topic, ()):
            event.set()

    def fire_all(self) -> None:
        """For when signals may have been lost."""
        for topic in self._listeners:
            self.fire(topic)

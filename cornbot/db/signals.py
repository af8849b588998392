"""Wake-ups by topic, which say only that the store is worth reading again."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Signals:
    def __init__(self) -> None:
        self._listeners: dict[str, set[asyncio.Event]] = {}
        self._local: set[str] = set()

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

    def declare_local(self, *topics: str) -> None:
        """Only this process raises these, so none can be lost and `fire_all` spares them."""
        self._local.update(topics)

    def fire_all(self) -> None:
        """For when signals from other processes may have been lost."""
        for topic in self._listeners.keys() - self._local:
            self.fire(topic)

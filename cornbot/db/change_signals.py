"""Wake tasks by topic. A signal carries no data: the listener reads the database again."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Signals:
    def __init__(self) -> None:
        self._listeners: dict[str, set[asyncio.Event]] = {}
        self._local: set[str] = set()

    @contextmanager
    def listen(self, *topics: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set whenever one of the topics is signalled.

        To miss no signal, clear the event, then read the database, then wait for the event.
        """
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
        """Exclude topics from `fire_all`. Only this process signals them, so none can be lost."""
        self._local.update(topics)

    def fire_all(self) -> None:
        """Wake every listener, because signals from other processes may have been lost."""
        for topic in self._listeners.keys() - self._local:
            self.fire(topic)

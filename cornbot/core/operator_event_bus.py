"""Publish operator events, such as `context_ready`, to the listeners in this process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cornbot.core.ids import Json

Listener = Callable[[str, Json], None]


class EventBus:
    """Calls each current listener with each event. Events are not stored."""

    def __init__(self) -> None:
        self._listeners: list[Listener] = []

    @contextmanager
    def listen(self, listener: Listener) -> Iterator[None]:
        """Call `listener` for each event until the block ends.

        It is called in the emitter's task, so it must neither block nor raise.
        """
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def emit(self, name: str, fields: Json) -> None:
        """Send an event to all listeners. `fields` may hold ids and numbers, never message text."""
        for listener in tuple(self._listeners):
            listener(name, fields)

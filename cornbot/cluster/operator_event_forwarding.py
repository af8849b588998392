"""Send a worker's operator events to the gateway, which serves them over HTTP."""

import asyncio
from collections import deque
from functools import partial

from cornbot.core.ids import Json
from cornbot.core.operator_event_bus import EventBus
from cornbot.db.postgres import PostgresDatabase, listen_notify

_LARGEST_BACKLOG = 1000


async def forward_events(event_bus: EventBus, db: PostgresDatabase) -> None:
    """Forward events until cancelled. During a long outage the oldest are dropped."""
    backlog: deque[tuple[str, Json]] = deque(maxlen=_LARGEST_BACKLOG)
    arrived = asyncio.Event()

    def collect(name: str, fields: Json) -> None:
        backlog.append((name, fields))
        arrived.set()

    with event_bus.listen(collect):
        while await arrived.wait():
            arrived.clear()
            events = [backlog.popleft() for _ in range(len(backlog))]
            await db.read(partial(listen_notify.announce, events=events))

"""What processes tell one another through LISTEN and NOTIFY."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

import psycopg

from cornbot.core.clock import Clock, backoff
from cornbot.core.event_bus import EventBus
from cornbot.core.ids import Json
from cornbot.db.database import Tx
from cornbot.db.postgres.server import Server
from cornbot.db.signals import Signals

CHANNEL = "cornbot"
_ANNOUNCEMENTS = "cornbot_event_bus"
POLL_S = 5.0
_ROOM = 7800  # PostgreSQL refuses a payload of 8,000 bytes.


def payloads(writer: str, topics: Iterable[str]) -> Iterator[str]:
    """JSON lists of the writer and then its topics, where null stands for every topic."""
    batch: list[str] = []
    size = 0
    for topic in topics:
        item = json.dumps(topic)
        item = item if len(item) < _ROOM else "null"
        if size + len(item) > _ROOM:
            yield f'["{writer}",{",".join(batch)}]'
            batch, size = [], 0
        batch.append(item)
        size += len(item) + 1
    if batch:
        yield f'["{writer}",{",".join(batch)}]'


def announce(tx: Tx, events: Iterable[tuple[str, Json]]) -> None:
    """Have every process overhear these operator events. It needs no write."""
    encoded = (json.dumps(event) for event in events)
    rows = [(_ANNOUNCEMENTS, payload) for payload in encoded if len(payload) < _ROOM]
    tx.many("SELECT pg_notify(?, ?)", rows)


async def relay(
    server: Server, writer: str, signals: Signals, overheard: EventBus, clock: Clock
) -> None:
    """Pass on what the other processes say, for ever."""
    delays = backoff(longest=2)
    while True:
        with suppress(psycopg.Error):
            async with await server.connect_async() as connection:
                await connection.execute(f"LISTEN {CHANNEL}; LISTEN {_ANNOUNCEMENTS}".encode())
                delays = backoff(longest=2)
                while True:
                    # Nothing was heard before LISTEN, and a proxy may drop notifications.
                    signals.fire_all()
                    async for notice in connection.notifies(timeout=POLL_S):
                        if notice.channel == CHANNEL:
                            _fire(notice.payload, writer, signals)
                        else:
                            with suppress(ValueError, TypeError):
                                overheard.emit(*json.loads(notice.payload))
        signals.fire_all()
        await clock.sleep(next(delays))


def _fire(payload: str, writer: str, signals: Signals) -> None:
    try:
        sender, *topics = json.loads(payload)
    except (ValueError, TypeError):
        sender, topics = None, [None]
    for topic in () if sender == writer else topics:
        if isinstance(topic, str):
            signals.fire(topic)
        else:
            signals.fire_all()

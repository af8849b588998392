"""Pass signals and operator events between processes, with LISTEN and NOTIFY."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

import psycopg

from cornbot.core.clock import Clock
from cornbot.core.ids import Json
from cornbot.core.operator_event_bus import EventBus
from cornbot.core.retry import retry_delay
from cornbot.db.change_signals import Signals
from cornbot.db.interface import Tx
from cornbot.db.postgres.connect_by_url import Server

CHANNEL = "cornbot"
_ANNOUNCEMENTS = "cornbot_event_bus"
POLL_S = 5.0
_MAX_PAYLOAD_BYTES = 7800  # PostgreSQL refuses a payload of 8,000 bytes.


def payloads(writer: str, topics: Iterable[str]) -> Iterator[str]:
    """Yield JSON lists of the writer's id and its topics. `null` stands for every topic."""
    batch: list[str] = []
    size = 0
    for topic in topics:
        item = json.dumps(topic)
        item = item if len(item) < _MAX_PAYLOAD_BYTES else "null"
        if size + len(item) > _MAX_PAYLOAD_BYTES:
            yield f'["{writer}",{",".join(batch)}]'
            batch, size = [], 0
        batch.append(item)
        size += len(item) + 1
    if batch:
        yield f'["{writer}",{",".join(batch)}]'


def announce(tx: Tx, events: Iterable[tuple[str, Json]]) -> None:
    """Send operator events to every process. This works in a read transaction too."""
    encoded = (json.dumps(event) for event in events)
    rows = [(_ANNOUNCEMENTS, payload) for payload in encoded if len(payload) < _MAX_PAYLOAD_BYTES]
    tx.many("SELECT pg_notify(?, ?)", rows)


async def relay(
    server: Server, writer: str, signals: Signals, remote_events: EventBus, clock: Clock
) -> None:
    """Listen for ever, and pass on other processes' signals and events. Reconnects as needed."""
    failures = 0
    while True:
        with suppress(psycopg.Error):
            async with await server.connect_async() as connection:
                await connection.execute(f"LISTEN {CHANNEL}; LISTEN {_ANNOUNCEMENTS}".encode())
                failures = 0
                while True:
                    # Wake every listener, because notifications may have been missed: some were
                    # sent before LISTEN, and a proxy may drop others.
                    signals.fire_all()
                    async for notification in connection.notifies(timeout=POLL_S):
                        if notification.channel == CHANNEL:
                            _fire(notification.payload, writer, signals)
                        else:
                            with suppress(ValueError, TypeError):
                                remote_events.emit(*json.loads(notification.payload))
        signals.fire_all()
        failures += 1
        await clock.sleep(retry_delay(failures, longest_s=2))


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

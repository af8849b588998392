"""Wires the HTTP API."""

from cornbot.api import server
from cornbot.api.backend import Backend
from cornbot.context import Parts


async def install_gateway(parts: Parts) -> None:
    backend = Backend(
        parts.settings,
        parts.db,
        parts.clock,
        parts.event_bus,
        parts.health,
        parts.runtime.start,
    )
    # Not a service, so that it outlasts the runs and can tell their clients how they ended.
    await parts.cleanup.enter_async_context(server.listening(backend, parts.routes))

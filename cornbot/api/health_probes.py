"""The routes `/healthz` and `/readyz`."""

import asyncio
from functools import partial

from cornbot.api import schemas
from cornbot.api.handler_dependencies import Backend
from cornbot.core.errors import StorageError
from cornbot.core.ids import RunId
from cornbot.db import runs
from cornbot.route_types import ApiError, ApiRequest, Route

_DATABASE_DEADLINE_S = 5


def routes(backend: Backend) -> list[Route]:
    probe = partial(Route, "GET", answer=schemas.ProbeResult, versioned=False, public=True)
    return [
        probe("/healthz", partial(_alive, backend), "Whether the process still works"),
        probe("/readyz", partial(_ready, backend), "Whether messages are being answered"),
    ]


async def _alive(backend: Backend, call: ApiRequest) -> schemas.ProbeResult:
    if not backend.health.alive():
        raise ApiError(503, "stalled", "The sync loop has stalled. Restart cornbot.")
    return schemas.ProbeResult(status="ok")


async def _ready(backend: Backend, call: ApiRequest) -> schemas.ProbeResult:
    if reason := backend.health.problem():
        raise ApiError(503, "not_ready", backend.health.describe() if call.authorized else reason)
    try:
        async with asyncio.timeout(_DATABASE_DEADLINE_S):
            await backend.db.read(lambda tx: runs.status(tx, RunId("")))
    except (StorageError, TimeoutError):
        raise ApiError(503, "not_ready", "The database is not answering.") from None
    return schemas.ProbeResult(status="ok")

"""One sweep on request, by the daemon if it runs and by this process if not."""

import asyncio
from contextlib import AsyncExitStack

from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError, MatrixError
from cornbot.db.cli_connection import open_for_command
from cornbot.db.state_lock import FolderInUse
from cornbot.features.archive.sweep_progress import Report
from cornbot.features.archive.sweep_relay import relay_sweep
from cornbot.features.archive.sweep_socket import request_sweep
from cornbot.matrix.login import DEVICE_FILE
from cornbot.matrix.private_files import read_private

_LOCK_WAIT_S = 900
_CONNECT_S = 60


async def sweep_now(settings: Settings, clock: Clock, report: Report, dry_run: bool) -> None:
    storage, deadline = settings.storage, clock.monotonic() + _LOCK_WAIT_S
    while not await request_sweep(storage.dir, report, dry_run):
        if storage.database_url:
            # The visit also refuses a schema that sweeping here would migrate.
            async with open_for_command(storage, clock) as db:
                if await relay_sweep(db, clock, report, dry_run):
                    return
            # Another device would move the shared sync token past the gateway's room keys.
            if not read_private(storage.dir / DEVICE_FILE):
                raise CornbotError(
                    f"No gateway took up the sweep, and the bot's device is not in {storage.dir}. "
                    "Try again once `cornbot run` is ready, or run this on the gateway's machine."
                )
        try:
            await _sweep_here(settings, clock, report, dry_run)
            return
        except FolderInUse:
            # The holder is a daemon that is still starting, or another `cornbot fold`.
            if clock.monotonic() > deadline:
                raise
            await clock.sleep(0.5)


async def _sweep_here(settings: Settings, clock: Clock, report: Report, dry_run: bool) -> None:
    """No service is started, so whatever the sync brings waits in the store for the daemon."""
    from cornbot.app import connect_matrix, open_app
    from cornbot.core.health import Health
    from cornbot.daemon.gateway import open_exclusive_database
    from cornbot.features.archive.feature import Archive
    from cornbot.matrix.room_admin import RoomAdmin

    health = Health(clock)
    async with (
        open_exclusive_database(settings, clock, health) as db,
        open_app(settings, db, clock, health) as app,
        AsyncExitStack() as stack,
    ):
        try:
            async with asyncio.timeout(_CONNECT_S):
                matrix = await stack.enter_async_context(connect_matrix(app))
        except TimeoutError:
            raise MatrixError(
                "The homeserver does not answer, so nothing was folded. Try `cornbot doctor`."
            ) from None
        room_admin = RoomAdmin(app.matrix.client, app.matrix.crypto)
        # This fails where the sync would wait for a server that is down.
        await room_admin.joined_rooms()
        await matrix.sync.catch_up()
        await app.features.get(Archive).create_sweeper(room_admin).sweep(report, dry_run)

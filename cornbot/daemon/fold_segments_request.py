"""Do the work of `cornbot fold`: one sweep, which folds all segment rooms that are due."""

import asyncio
from contextlib import AsyncExitStack

from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError, MatrixError
from cornbot.core.private_files import read_private
from cornbot.daemon.run_in_daemon import run_in_daemon_or_here
from cornbot.db.daemon_requests import DaemonStopped
from cornbot.features.archive.sweep_report_types import SWEEP_REQUEST, Report, SweepProgress
from cornbot.matrix.login import DEVICE_FILE

_CONNECT_S = 60


async def sweep_now(settings: Settings, clock: Clock, report: Report, dry_run: bool) -> None:
    """Sweep once, in the daemon if it is running and otherwise in this process."""
    try:
        await run_in_daemon_or_here(
            settings,
            clock,
            SWEEP_REQUEST,
            {"dry_run": dry_run},
            on_progress=lambda step: report(SweepProgress(**step)),
            run_here=lambda: _sweep_here(settings, clock, report, dry_run),
        )
    except DaemonStopped:
        raise CornbotError(
            "The daemon stopped during the sweep. Run `cornbot fold` again."
        ) from None


async def _sweep_here(settings: Settings, clock: Clock, report: Report, dry_run: bool) -> None:
    """Log in and sweep. No job is started, so new messages wait in the store for the daemon."""
    from cornbot.app import connect_matrix
    from cornbot.daemon.open_state import open_exclusive_app
    from cornbot.features.archive.feature import Archive
    from cornbot.matrix.room_admin import RoomAdmin

    storage = settings.storage
    # Logging in here would create a second device. Its sync would advance the shared sync token,
    # and the gateway would miss room keys.
    if storage.database_url and not read_private(storage.dir / DEVICE_FILE):
        raise CornbotError(
            f"No gateway took up the sweep, and the bot's device is not in {storage.dir}. "
            "Try again once `cornbot run` is ready, or run this on the gateway's machine."
        )
    async with (
        open_exclusive_app(settings, clock) as app,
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
        # If the server is down this call fails, whereas the sync would wait for it.
        await room_admin.joined_rooms()
        await matrix.sync.catch_up()
        await app.features.get(Archive).create_sweeper(room_admin).sweep(report, dry_run)

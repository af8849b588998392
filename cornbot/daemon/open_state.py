"""Open the bot's state, either as its only user or for reading beside a running daemon."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from cornbot.app import open_app
from cornbot.app_context import AppContext
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError
from cornbot.core.health import Health
from cornbot.db.cli_connection import open_for_command
from cornbot.db.interface import Database
from cornbot.db.sqlite import FILE_NAME, SqliteDatabase
from cornbot.db.state_lock import state_lock
from cornbot.matrix.login import DEVICE_FILE


@asynccontextmanager
async def open_exclusive_database(
    settings: Settings, clock: Clock, health: Health, *, stand_by: Callable[[], None] | None = None
) -> AsyncIterator[Database]:
    """Open the database as the only process that may use the bot's Matrix device.

    Raises FolderInUse if another such process is running. On PostgreSQL with `stand_by`, it does
    not raise: it calls `stand_by()`, and waits for the other gateway to stop.
    """
    if settings.storage.database_url:
        from cornbot.daemon.cluster_startup import open_as_gateway

        async with open_as_gateway(settings, clock, health, stand_by=stand_by) as shared:
            yield shared
        return
    with state_lock(settings.storage.dir):
        db = await SqliteDatabase.open(settings.storage.dir, clock)
        try:
            yield db
        finally:
            await db.close()


@asynccontextmanager
async def open_for_reading(settings: Settings, clock: Clock) -> AsyncIterator[AppContext]:
    """Create the features without taking the state lock, so a daemon may be running."""
    storage = settings.storage
    # On another machine or as another user the vault would look empty, and the result would
    # silently be incomplete.
    needed = DEVICE_FILE if storage.database_url else FILE_NAME
    if not os.path.lexists(storage.dir / needed):
        raise ConfigError(
            f"{storage.dir} holds no state that this user can read. Run this on the machine of "
            "`cornbot run`, as its user and with its configuration."
        )
    async with (
        open_for_command(storage, clock) as db,
        open_app(settings, db, clock, Health(clock), beside_daemon=True) as app,
    ):
        yield app


@asynccontextmanager
async def open_exclusive_app(settings: Settings, clock: Clock) -> AsyncIterator[AppContext]:
    """Create the features for a command that works while no daemon runs. Raises FolderInUse."""
    health = Health(clock)
    async with (
        open_exclusive_database(settings, clock, health) as db,
        open_app(settings, db, clock, health) as app,
    ):
        yield app

"""Do the work of `cornbot export` and `cornbot forget`, whether or not the daemon is running."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cornbot.app import open_app
from cornbot.app_context import AppContext
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError
from cornbot.core.health import Health
from cornbot.daemon.gateway import open_exclusive_database
from cornbot.daemon.run_in_daemon import run_in_daemon_or_here
from cornbot.db.cli_connection import open_for_command
from cornbot.db.sqlite import FILE_NAME
from cornbot.features.personal_data.data_erasure import Subject, id_of
from cornbot.features.personal_data.feature import FORGET_REQUEST, PersonalData
from cornbot.matrix.login import DEVICE_FILE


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


async def forget(settings: Settings, clock: Clock, subject: Subject) -> None:
    """Have the daemon erase the subject, or do it in this process if no daemon is running."""

    async def run_here() -> None:
        health = Health(clock)
        async with (
            open_exclusive_database(settings, clock, health) as db,
            open_app(settings, db, clock, health) as app,
        ):
            await app.features.get(PersonalData).eraser.forget(subject)

    arguments = {"id": id_of(subject)}
    await run_in_daemon_or_here(
        settings, clock, FORGET_REQUEST, arguments, lambda _: None, run_here
    )

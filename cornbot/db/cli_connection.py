"""Open the database for a subcommand, while a daemon may be using it too."""

import asyncio
import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cornbot.config.settings import StorageSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, StorageError
from cornbot.db.interface import Database, Tx
from cornbot.db.migrations import known_migrations
from cornbot.db.sqlite import FILE_NAME, SqliteDatabase

_CONNECT_S = 20


def has_database(storage: StorageSettings) -> bool:
    """False if the bot has never been started. Raises StorageError if that cannot be told."""
    if storage.database_url or os.path.lexists(storage.dir / FILE_NAME):
        return True
    if storage.dir.is_dir() and not os.access(storage.dir, os.X_OK):
        raise StorageError(f"Cannot look into {storage.dir}. Run this as cornbot's user.")
    return False


@asynccontextmanager
async def open_for_command(storage: StorageSettings, clock: Clock) -> AsyncIterator[Database]:
    """Open the database without migrating it, because a running daemon may be older."""
    if storage.database_url:
        from cornbot.db.postgres import PostgresDatabase

        shared = PostgresDatabase(storage.database_url.get_secret_value(), clock)
        try:
            await _check_version(shared, shared.server.name)
            yield shared
        finally:
            await shared.close()
        return
    db = SqliteDatabase(storage.dir / FILE_NAME, clock)
    try:
        yield db
    except sqlite3.Error as error:
        raise StorageError(
            f"Cannot read {storage.dir / FILE_NAME}: {error}. Start the bot once, to bring it up "
            "to date."
        ) from error
    finally:
        await db.close()


async def _check_version(db: Database, name: str) -> None:
    try:
        async with asyncio.timeout(_CONNECT_S):
            found = await db.read(_version)
    except TimeoutError:
        raise StorageError(
            "PostgreSQL does not answer. Start it, or correct storage.database_url."
        ) from None
    if found is None:
        raise ConfigError(
            f"{name} holds nothing of cornbot's yet. Correct storage.database_url, or fill it "
            "with `cornbot run`, `cornbot migrate` or `cornbot restore`."
        )
    if found != (known := known_migrations()[-1].number):
        fix = "upgrade this one" if found > known else "upgrade and restart every process"
        raise ConfigError(
            f"{name} has schema version {found}, but this cornbot uses version {known}. "
            f"Use the same cornbot as the gateway: {fix}."
        )


def _version(tx: Tx) -> int | None:
    if tx.value("SELECT to_regclass('migrations')") is None:
        return None
    number: int | None = tx.value("SELECT MAX(number) FROM migrations")
    return number

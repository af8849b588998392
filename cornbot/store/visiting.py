"""The database as a short command opens it, beside a daemon that may be running."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cornbot.config.settings import StorageSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.store.database import Database
from cornbot.store.sqlite import FILE_NAME, SqliteDatabase

_CONNECT_S = 20


@asynccontextmanager
async def visiting(storage: StorageSettings, clock: Clock) -> AsyncIterator[Database]:
    """It takes no lock, and so leaves an SQLite file unmigrated."""
    db: Database
    if storage.database_url:
        from cornbot.store.postgres import PostgresDatabase

        try:
            async with asyncio.timeout(_CONNECT_S):
                db = await PostgresDatabase.open(storage.database_url.get_secret_value(), clock)
        except TimeoutError:
            raise StorageError(
                "PostgreSQL does not answer. Start it, or correct storage.database_url."
            ) from None
    else:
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

"""Both databases behind one fixture."""

import pytest

from cornbot.core.clock import Clock
from cornbot.db.postgres import PostgresDatabase
from cornbot.db.sqlite import SqliteDatabase


@pytest.fixture(params=["sqlite", "postgres"])
async def open_db(request, tmp_path):
    """Opens the test's one database, as often as it is called."""
    url = request.getfixturevalue("database_url") if request.param == "postgres" else None
    opened = []

    async def open_db(migrations=None):
        kind, place = (PostgresDatabase, url) if url else (SqliteDatabase, tmp_path)
        opened.append(await kind.open(place, Clock(), migrations))
        return opened[-1]

    yield open_db
    for db in opened:
        await db.close()


@pytest.fixture
async def db(open_db):
    return await open_db()

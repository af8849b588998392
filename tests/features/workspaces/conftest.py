"""The harness, on SQLite unless a test asks for both databases."""

import pytest

from cornbot.core.clock import Clock
from cornbot.db.sqlite import SqliteDatabase
from tests.features.workspaces.harness import Harness


@pytest.fixture
async def harness(request, tmp_path):
    if getattr(request, "param", None) == "postgres":
        from cornbot.db.postgres import PostgresDatabase

        db = await PostgresDatabase.open(request.getfixturevalue("database_url"), Clock(), None)
    else:
        db = await SqliteDatabase.open(tmp_path / "state", Clock())
    harness = Harness(db, tmp_path.resolve())
    yield harness
    await harness.stop()
    await db.close()

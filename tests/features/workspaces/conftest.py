"""The rig, on SQLite unless a test asks for both databases."""

import pytest

from cornbot.core.clock import Clock
from cornbot.db.sqlite import SqliteDatabase
from tests.features.workspaces.rig import Rig


@pytest.fixture
async def rig(request, tmp_path):
    if getattr(request, "param", None) == "postgres":
        from cornbot.db.postgres import PostgresDatabase

        db = await PostgresDatabase.open(request.getfixturevalue("database_url"), Clock(), None)
    else:
        db = await SqliteDatabase.open(tmp_path / "state", Clock())
    rig = Rig(db, tmp_path.resolve())
    yield rig
    await rig.stop()
    await db.close()

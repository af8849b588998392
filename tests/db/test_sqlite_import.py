"""Moving from SQLite to PostgreSQL."""

import pytest

from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, StorageError
from cornbot.db import key_value
from cornbot.db.postgres import PostgresDatabase
from cornbot.db.postgres.sqlite_import import import_sqlite
from cornbot.db.sqlite import SqliteDatabase
from cornbot.db.state_lock import FolderInUse, state_lock
from tests.db.test_database import AWKWARD

ARRIVE = "INSERT INTO inbox (kind, room_id, body, received_at) VALUES ('event', '!a', ?, 0.1)"


def fill(tx):
    tx.many(ARRIVE, [(text,) for text in [*AWKWARD, "tab\t\\N\r\n"] * 100])
    tx.execute("DELETE FROM inbox WHERE seq = 800")
    tx.execute("INSERT INTO images VALUES ('s', 'm', 0, 'image/png', ?)", bytes(range(256)))
    return contents(tx)


def contents(tx):
    return tx.all("SELECT * FROM inbox ORDER BY seq"), tx.all("SELECT * FROM images")


@pytest.fixture
async def source(tmp_path, cleanup):
    db = await SqliteDatabase.open(tmp_path, Clock())
    cleanup.push_async_callback(db.close)
    return db


@pytest.fixture
async def target(database_url, cleanup):
    db = await PostgresDatabase.open(database_url, Clock())
    cleanup.push_async_callback(db.close)
    return db


@pytest.fixture
def migrate(tmp_path, database_url):
    return lambda progress=lambda *_: None: import_sqlite(tmp_path, database_url, Clock(), progress)


async def test_every_row_arrives_and_numbering_carries_on(source, target, migrate):
    before, steps = await source.write(fill), []
    await source.close()
    counts = await migrate(lambda *step: steps.append(step))
    assert (counts["inbox"], counts["images"]) == (799, 1)
    assert steps == [(500, 800), (800, 800)]
    assert await target.read(contents) == before
    assert await target.write(lambda tx: tx.value(f"{ARRIVE} RETURNING seq", "next")) == 801
    with pytest.raises(ConfigError, match="migrated already"):
        await migrate()


async def test_a_refused_migration_changes_nothing(source, target, migrate, tmp_path):
    await source.write(fill)
    with state_lock(tmp_path), pytest.raises(FolderInUse):
        await migrate()
    await source.write(lambda tx: tx.execute("UPDATE inbox SET parked = 'x' WHERE seq = 700"))
    with pytest.raises(StorageError, match="bigint"):
        await migrate()
    await target.write(lambda tx: key_value.put(tx, "token", "theirs"))
    with pytest.raises(ConfigError, match="already holds cornbot's data"):
        await migrate()
    assert await target.read(contents) == ([], [])
    assert source.path.exists()

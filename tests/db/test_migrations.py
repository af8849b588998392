"""Changing the schema never costs data."""

import sqlite3
from contextlib import closing

import pytest

from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, StorageError
from cornbot.db.migrations import Migration
from cornbot.db.sqlite import SqliteDatabase

FIRST = Migration(1, "CREATE TABLE notes (seq {serial}, text TEXT); -- a remark; with a semicolon")
SECOND = Migration(2, "ALTER TABLE notes ADD COLUMN picture {blob}; UPDATE notes SET text = 'new'")


async def with_a_note(opening):
    db = await opening
    await db.write(lambda tx: tx.execute("INSERT INTO notes (text) VALUES ('old')"))
    await db.close()


async def test_an_older_database_is_upgraded_and_a_newer_one_refused(open_db):
    await with_a_note(open_db([FIRST]))
    db = await open_db([FIRST, SECOND])
    assert await db.read(lambda tx: tx.all("SELECT * FROM notes")) == [(1, "new", None)]
    with pytest.raises(ConfigError, match=r"schema version 2.*up to 1\. Upgrade cornbot"):
        await open_db([FIRST])


async def test_a_migration_that_fails_halfway_changes_nothing(open_db):
    await with_a_note(open_db([FIRST]))
    with pytest.raises((StorageError, sqlite3.Error), match="nowhere"):
        await open_db([FIRST, Migration(2, f"{SECOND.sql}; DELETE FROM nowhere")])
    db = await open_db([FIRST])
    assert await db.read(lambda tx: tx.all("SELECT * FROM notes")) == [(1, "old")]


async def test_a_file_is_backed_up_before_it_is_upgraded(tmp_path):
    await with_a_note(SqliteDatabase.open(tmp_path, Clock(), [FIRST]))
    assert not list(tmp_path.glob("*before*"))
    await (await SqliteDatabase.open(tmp_path, Clock(), [FIRST, SECOND])).close()
    backup = tmp_path / "cornbot.before-0002.db"
    assert backup.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(backup)) as connection:
        assert connection.execute("SELECT * FROM notes").fetchall() == [(1, "old")]

"""A database that has lost its content is never taken for a new one."""

import sqlite3
from contextlib import closing

import pytest

from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.db import sqlite_file_checks
from cornbot.db.encryption.keystore import open_keystore
from cornbot.db.sqlite import SqliteDatabase

STORES = [(SqliteDatabase.open, "cornbot.db"), (open_keystore, "crypto/cornbot.db")]


@pytest.fixture
def state(tmp_path):
    """A state folder in which the bot has logged in and made its keys."""
    (tmp_path / "crypto").mkdir()
    (tmp_path / "crypto/device").write_text("DEVICE")
    (tmp_path / "login.json").write_text("{}")
    return tmp_path


async def open_and_close(opener, folder):
    await (await opener(folder, Clock())).close()


@pytest.mark.parametrize(("opener", "name"), STORES)
@pytest.mark.parametrize("content", [b"", b"S"])
async def test_a_truncated_database_is_refused_and_its_log_is_kept(state, opener, name, content):
    (state / name).write_bytes(content)
    (state / f"{name}-wal").write_bytes(b"recent commits")
    with pytest.raises(StorageError, match=r"is empty.*cornbot restore"):
        await open_and_close(opener, state)
    assert (state / name).read_bytes() == content
    assert (state / f"{name}-wal").read_bytes() == b"recent commits"


@pytest.mark.parametrize(("opener", "name"), STORES)
async def test_a_database_without_tables_is_refused_every_time(state, opener, name):
    """This is what remains of a young database that was copied without its log."""
    with closing(sqlite3.connect(state / name)) as db:
        db.execute("PRAGMA journal_mode=WAL")
    for _ in range(2):
        with pytest.raises(StorageError, match="is empty"):
            await open_and_close(opener, state)
    with pytest.raises(StorageError, match="is empty"):
        sqlite_file_checks.inspect(state / name)


def test_an_empty_database_is_not_backed_up(state):
    (state / "cornbot.db").touch()
    with pytest.raises(StorageError, match="is empty"):
        sqlite_file_checks.copy_live(state / "cornbot.db", state / "copy.db")


async def test_a_database_that_was_moved_away_is_replaced_with_a_warning(state, caplog):
    for _ in range(2):
        await open_and_close(SqliteDatabase.open, state)
    assert caplog.text.count("is missing") == 1


async def test_a_first_start_that_was_killed_at_once_can_be_repeated(tmp_path, caplog):
    (tmp_path / "cornbot.db").touch()
    await open_and_close(SqliteDatabase.open, tmp_path)
    assert sqlite_file_checks.inspect(tmp_path / "cornbot.db") > 0
    assert not caplog.text

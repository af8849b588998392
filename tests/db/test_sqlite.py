"""What only a file can do, or suffer."""

import pytest

from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.db import key_value
from cornbot.db.sqlite import SqliteDatabase


@pytest.fixture
async def db(tmp_path):
    db = await SqliteDatabase.open(tmp_path, Clock())
    yield db
    await db.close()


async def test_scrubbed_text_is_in_no_file_and_every_file_is_private(db, tmp_path):
    def on_disk():
        return any(b"my diagnosis" in file.read_bytes() for file in tmp_path.iterdir())

    await db.write(lambda tx: key_value.put(tx, "note", "my diagnosis"))
    assert on_disk()
    await db.write(lambda tx: tx.execute("DELETE FROM named_values"))
    await db.scrub()
    assert not on_disk()
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


async def test_a_full_disk_is_a_failure_that_names_the_fix(db):
    await db.write(lambda tx: tx.all("PRAGMA max_page_count=1"))
    with pytest.raises(StorageError, match="Free some space"):
        await db.write(lambda tx: key_value.put(tx, "large", "x" * 1_000_000))
    with pytest.raises(StorageError, match="Free some space"):
        await db.failure()


async def test_a_damaged_file_is_refused_and_left_alone(tmp_path):
    (tmp_path / "cornbot.db").write_bytes(b"not a database" * 100)
    with pytest.raises(StorageError, match="cornbot restore"):
        await SqliteDatabase.open(tmp_path, Clock())
    assert (tmp_path / "cornbot.db").read_bytes() == b"not a database" * 100

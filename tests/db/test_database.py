"""What every query may count on, whichever database runs it."""

import asyncio
import time

import pytest

from cornbot.core.errors import CornbotError, StorageError
from cornbot.db import key_value
from cornbot.db.interface import placeholders

AWKWARD = ["a\x00b", "\ud83d", "\udc00\ud800", "\uffff0000", "100% ?", "'); DROP TABLE x --", "🌽"]


def count_up(tx):
    number = (key_value.get(tx, "count") or 0) + 1
    key_value.put(tx, "count", number)
    return number


async def test_awkward_text_comes_back_as_it_was_stored(db):
    insert = "INSERT INTO named_values VALUES (?, ?)"
    await db.write(lambda tx: tx.many(insert, [(text, text) for text in AWKWARD]))
    select = "SELECT name, value FROM named_values WHERE name = ?"
    found = await db.read(lambda tx: [tx.one(select, text) for text in AWKWARD])
    assert found == [(text, text) for text in AWKWARD]


async def test_values_keep_their_python_types(db):
    def work(tx):
        insert = "INSERT INTO images VALUES ('s', 'm', ?, 'image/png', ?)"
        tx.many(insert, [(2**40, b"\x00\xff"), (True, b"")])
        return (
            tx.all("SELECT number, data FROM images ORDER BY number"),
            tx.one("SELECT SUM(number), COUNT(*), ? * ?, ? FROM images", 30_000, 30_000, 0.1),
            tx.value("SELECT 'why? 100%' WHERE ? IS NULL AND ? IS NOT NULL", None, "text"),
            tx.all(f"SELECT number FROM images WHERE number IN ({placeholders([])})"),
            tx.execute("DELETE FROM images"),
        )

    rows, numbers, text, none, deleted = await db.write(work)
    assert rows == [(1, b""), (2**40, b"\x00\xff")]
    assert numbers == (2**40 + 1, 2, 900_000_000, 0.1)
    assert [type(number) for number in numbers] == [int, int, int, float]
    assert (text, none, deleted) == ("why? 100%", [], 2)


async def test_a_failing_transaction_leaves_nothing_and_spares_its_neighbours(db):
    def raises(tx):
        count_up(tx)
        tx.signal("never")
        raise KeyError("mine")

    def breaks_a_constraint(tx):
        count_up(tx)
        tx.execute("INSERT INTO named_values VALUES ('count', 'a secret')")

    with db.signals.listen("never") as never:
        jobs = [count_up, raises, count_up, breaks_a_constraint, count_up]
        one, mine, two, broken, three = await asyncio.gather(
            *map(db.write, jobs), return_exceptions=True
        )
    assert (one, two, three) == (1, 2, 3)
    assert isinstance(mine, KeyError)
    assert "unique" in str(broken).lower() and "secret" not in str(broken)
    assert not isinstance(broken, CornbotError)
    with pytest.raises(KeyError):
        await db.write(raises)
    assert await db.read(lambda tx: key_value.get(tx, "count")) == 3
    assert not never.is_set()


async def test_transactions_of_several_connections_run_as_if_one_at_a_time(open_db):
    async def count(db):
        return [await db.write(count_up) for _ in range(30)]

    dbs = [await open_db() for _ in range(3)]
    counted = await asyncio.gather(*map(count, dbs * 2))
    assert sorted(number for numbers in counted for number in numbers) == list(range(1, 181))


async def test_a_write_outlives_its_caller_and_the_closing_of_the_database(open_db):
    db = await open_db()
    asking = asyncio.create_task(db.write(count_up))
    await asyncio.sleep(0)
    asking.cancel()
    await db.close()
    with pytest.raises(StorageError, match="closed"):
        await db.write(count_up)
    assert await (await open_db()).write(count_up, flush=True) == 2


async def test_a_signal_follows_its_commit(db):
    def change(tx):
        tx.signal("counted")
        count_up(tx)
        return tx.now

    before = time.time()
    with db.signals.listen("counted") as counted:
        writing = asyncio.create_task(db.write(change))
        await counted.wait()
        assert await db.read(lambda tx: key_value.get(tx, "count")) == 1
    assert before <= await writing <= time.time()

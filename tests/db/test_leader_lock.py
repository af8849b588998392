"""One gateway at a time."""

import asyncio

import pytest

from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.db import key_value
from cornbot.db.postgres import PostgresDatabase
from cornbot.db.postgres.leader_lock import LeaderLock, Superseded
from tests.support.waiting import eventually


class Freezable(Clock):
    def __init__(self):
        self.awake = asyncio.Event()
        self.awake.set()
        self.rounds = 0

    async def sleep(self, seconds):
        await super().sleep(seconds)
        await self.awake.wait()
        self.rounds += 1


class Gateway:
    def __init__(self, db, lease_s):
        self.db, self.clock = db, Freezable()
        self.lock = LeaderLock(db, self.clock, "gateway", lease_s)
        self.running = asyncio.create_task(self.lock.run())

    async def stop(self):
        self.running.cancel()
        await asyncio.gather(self.running, return_exceptions=True)


@pytest.fixture
def pair(database_url, cleanup):
    async def start(lease_s):
        db = await PostgresDatabase.open(database_url, Clock())
        cleanup.push_async_callback(db.close)
        cleanup.push_async_callback((gateway := Gateway(db, lease_s)).stop)
        return gateway

    async def pair(lease_s):
        first = await start(lease_s)
        await first.lock.confirm()
        return first, await start(lease_s)

    return pair


async def test_the_holder_keeps_its_place_over_a_restart_of_the_server(pair, postgres):
    first, standby = await pair(lease_s=15)
    first.clock.awake.clear()
    await postgres.restart()
    await standby.db.read(lambda tx: None)
    rounds = standby.clock.rounds
    await eventually(lambda: standby.clock.rounds > rounds + 1)
    first.clock.awake.set()
    await first.db.write(lambda tx: key_value.put(tx, "token", "mine"))
    assert not standby.lock.acquired.is_set()

    await first.stop()
    await first.lock.release()
    await standby.lock.confirm()


async def test_a_frozen_holder_is_replaced_and_can_write_no_more(pair):
    first, standby = await pair(lease_s=2)
    first.clock.awake.clear()
    await standby.lock.confirm()

    confirming = asyncio.create_task(first.lock.confirm())
    with pytest.raises(Superseded):
        await first.db.write(lambda tx: key_value.put(tx, "token", "stale"))
    first.clock.awake.set()
    with pytest.raises(Superseded):
        await first.running
    assert confirming.cancel(), "the old holder was told that it may sync"
    assert await standby.db.read(lambda tx: key_value.get(tx, "token")) is None


async def test_a_holder_that_cannot_renew_its_term_fails_with_an_error(pair):
    first, other = await pair(lease_s=2)
    await other.stop()
    refuse = """
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
        CREATE TRIGGER refuse BEFORE INSERT ON named_values EXECUTE FUNCTION refuse()
    """
    await other.db.write(lambda tx: tx.connection.execute(refuse, prepare=False))
    with pytest.raises(StorageError, match="failed: no"):
        await first.db.failure()

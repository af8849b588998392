"""What only a server can do, or suffer."""

import asyncio
import importlib
import json
import secrets
import sys
import threading
import time
from contextlib import suppress
from unittest.mock import Mock

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cornbot.config.settings import StorageSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, StorageError
from cornbot.db import key_value
from cornbot.db.cli_connection import open_for_command
from cornbot.db.migrations import Migration, known_migrations
from cornbot.db.postgres import PostgresDatabase, database, listen_notify
from cornbot.db.postgres.group_commit_connection import BadData
from tests.db.test_database import count_up
from tests.support.round_trips import RoundTripCounter
from tests.support.waiting import eventually


@pytest.fixture
async def connect(database_url):
    opened = []

    async def connect(url=database_url, clock=None, **how):
        opened.append(await PostgresDatabase.open(url, clock or Clock(), **how))
        return opened[-1]

    yield connect
    for db in opened:
        await db.close()


class CommitCutter:
    """A proxy that hangs up at the next COMMIT: before the server sees it, or after."""

    def __init__(self, port):
        self.port = port
        self.cut = None

    async def serve(self, client_in, client_out):
        server_in, server_out = await asyncio.open_connection("127.0.0.1", self.port)
        answer_is_lost = False

        async def answers():
            with suppress(ConnectionError):
                while (data := await server_in.read(65536)) and not answer_is_lost:
                    client_out.write(data)
            client_out.close()

        answering = asyncio.create_task(answers())
        with suppress(ConnectionError):
            while data := await client_in.read(65536):
                if self.cut and b"COMMIT_" in data:
                    answer_is_lost, self.cut = self.cut == "after", None
                    if not answer_is_lost:
                        break
                server_out.write(data)
        server_out.close()
        await answering


async def test_a_commit_whose_answer_is_lost_happens_once(postgres, database_url, connect):
    cutter = CommitCutter(postgres.port)
    async with await asyncio.start_server(cutter.serve, "127.0.0.1", 0) as proxy:
        port = proxy.sockets[0].getsockname()[1]
        db = await connect(postgres.url(database_url.rpartition("/")[2], port))
        for expected, moment in enumerate(["after", "before", "after", "after"], 1):
            cutter.cut, work = moment, Mock(wraps=count_up)
            assert await db.write(work) == expected
            assert cutter.cut is None and work.call_count == {"after": 1, "before": 2}[moment]
        assert await db.read(lambda tx: key_value.get(tx, "count")) == 4
        await db.close()


async def test_a_server_that_is_down_is_waited_for(postgres, connect, caplog):
    db, closing = await connect(), await connect()
    await db.write(count_up)
    postgres.stop(crash=True)
    writing, opening = asyncio.create_task(db.write(count_up)), asyncio.create_task(connect())
    abandoned = asyncio.create_task(closing.write(count_up))
    await eventually(lambda: caplog.text.count("Waiting for it") == 3)
    await closing.close()
    with pytest.raises(StorageError, match="out of reach"):
        await abandoned
    await asyncio.to_thread(postgres.start)
    assert await writing == 2
    assert await (await opening).write(count_up) == 3
    assert db.outage is None and "only-for-tests" not in caplog.text


@pytest.mark.parametrize("inside_a_request", [False, True])
async def test_a_frozen_writer_holds_nobody_up_and_loses_nothing(connect, inside_a_request):
    # Only the other writer's patience can end a request that was sent in part.
    frozen, other = await connect(lease_s=600 if inside_a_request else 4), await connect(lease_s=4)
    inside, thaw = threading.Event(), threading.Event()

    def freeze(tx):
        number = count_up(tx)
        if not inside.is_set():
            if inside_a_request:
                with (connection := tx.connection).pipeline():
                    connection.execute("SELECT 1").fetchone()
                    inside.set()
                    thaw.wait(60)
            inside.set()
            thaw.wait(60)
        return number

    slow = asyncio.create_task(frozen.write(freeze))
    await eventually(inside.is_set)
    assert await other.write(count_up) == 1
    thaw.set()
    assert await slow == 2


async def test_work_that_always_gets_itself_cut_off_fails(connect):
    class Hasty(Clock):
        async def wait(self, event, seconds):
            return await super().wait(event, seconds / 100)

    db = await connect(clock=Hasty())
    with pytest.raises(StorageError, match="same transaction 10 times"):
        await db.write(lambda tx: tx.execute("SELECT pg_terminate_backend(pg_backend_pid())"))
    assert await db.write(count_up) == 1


async def test_bad_data_is_not_taken_for_a_failing_database(connect):
    db = await connect()
    for work in (
        lambda tx: tx.value("SELECT CAST(? AS INTEGER)", 2**40),
        lambda tx: key_value.put(tx, secrets.token_hex(8000), "too long for the index"),
    ):
        with pytest.raises(BadData):
            await db.write(work)


async def test_beginning_and_repeating_cost_no_round_trips_of_their_own(
    connect, database_url, cleanup, monkeypatch
):
    counter = await cleanup.enter_async_context(RoundTripCounter(database_url))
    monkeypatch.setattr(database, "_OPEN_READ_S", 1)
    db = await connect(counter.url)
    await eventually(lambda: "LISTEN" in str(counter.trips))

    def count_up_and_look(tx):
        tx.many("INSERT INTO named_values VALUES (?, '0')", [["a"], ["b"]])
        return [key_value.get(tx, "count"), count_up(tx), key_value.get(tx, "count")]

    counter.reset()
    assert await db.write(count_up_and_look) == [None, 1, 1]
    # Begin; the inserts with the first read; the update; the read after it; commit.
    assert (len(counter.trips), counter.under_lock) == (5, 4)

    counter.reset()
    for _ in range(2):
        assert await db.read(lambda tx: [key_value.get(tx, "count") for _ in range(3)]) == [1] * 3
    # One for each read, and then the last one's COMMIT, since nothing follows that could carry it.
    await eventually(lambda: counter.trips[-1] == ["COMMIT"])
    assert (len(counter.trips), counter.under_lock) == (3, 0)


async def test_a_remembered_result_ends_with_a_rollback_and_with_its_transaction(connect):
    db, other = await connect(), await connect()

    def look(tx):
        return key_value.get(tx, "count")

    def count_look_and_fail(tx):
        count_up(tx)
        raise KeyError(look(tx))

    jobs = map(db.write, [count_look_and_fail, look])
    failure, seen = await asyncio.gather(*jobs, return_exceptions=True)
    assert (failure.args, seen) == ((1,), None)
    await other.write(count_up)
    assert await db.read(look) == 1
    alike = await db.read(lambda tx: [tx.value("SELECT ?", value) for value in (1, 1.0, "1")])
    assert [type(value) for value in alike] == [int, float, str]


async def test_an_error_in_a_queued_statement_reaches_the_function_that_queued_it(connect):
    db = await connect()

    def insert(*names):
        sql = "INSERT INTO named_values VALUES (?, '0')"
        return lambda tx: tx.many(sql, [[name] for name in names])

    def skip_preparing(tx):
        insert("c", "c")(tx)
        tx.value("SELECT 'prepared later'")

    jobs = [insert("a", "a"), count_up, skip_preparing, insert("b")]
    results = await asyncio.gather(*map(db.write, jobs), return_exceptions=True)
    assert [type(result) for result in results] == [BadData, int, BadData, type(None)]
    assert await db.read(lambda tx: tx.value("SELECT 'prepared later'")) == "prepared later"
    names = await db.read(lambda tx: tx.all("SELECT name FROM named_values ORDER BY name"))
    assert names == [("b",), ("count",)]


async def test_more_than_the_sockets_hold_passes_both_ways_at_once(connect):
    db = await connect()
    await db.read(lambda tx: tx.many("SELECT ?", [["x" * 2**20]] * 32))
    assert await db.write(count_up) == 1


async def test_ever_new_statements_do_not_pile_up_on_the_server(connect):
    db = await connect()
    numbers = await db.read(lambda tx: [tx.value(f"SELECT {number}") for number in range(600)])
    assert numbers == list(range(600))
    assert await db.read(lambda tx: tx.value("SELECT COUNT(*) FROM pg_prepared_statements")) < 10
    assert await db.write(count_up) == 1


async def test_machines_with_wrong_clocks_agree_on_the_time(connect):
    class Wrong(Clock):
        def now(self):
            return 0.0

    db = await connect(clock=Wrong())
    assert time.time() <= await db.read(lambda tx: tx.now) <= time.time()


async def test_signals_reach_other_processes_even_after_a_restart(postgres, connect, monkeypatch):
    monkeypatch.setattr(listen_notify, "POLL_S", 600)
    topic = "run\r\x00\ud800'"
    sender, receiver = await connect(), await connect()

    async def only_the_topic_is_heard():
        with receiver.signals.listen(topic) as heard, receiver.signals.listen("other") as other:
            await sender.write(lambda tx: tx.signal(topic))
            return await Clock().wait(heard, 1) and not other.is_set()

    await eventually(only_the_topic_is_heard)
    await postgres.restart()
    await eventually(only_the_topic_is_heard)


async def test_the_poll_spares_topics_that_only_this_process_raises(connect, monkeypatch):
    monkeypatch.setattr(listen_notify, "POLL_S", 0.05)
    db = await connect()
    db.signals.declare_local("mine")
    with db.signals.listen("mine") as mine, db.signals.listen("anyone's") as polled:
        await polled.wait()
        assert not mine.is_set()
        await db.write(lambda tx: tx.signal("mine"))
        assert mine.is_set()


@given(st.lists(st.tuples(st.text(max_size=3), st.integers(0, 4000)), max_size=8))
def test_any_topics_fit_into_notifications(pieces):
    topics = [text * times for text, times in pieces]
    sent = list(listen_notify.payloads("writer_" + "0" * 24, topics))
    assert all(len(payload.encode()) < 8000 for payload in sent)
    heard = [topic for payload in sent for topic in json.loads(payload)[1:]]
    for topic, arrived in zip(topics, heard, strict=True):
        assert arrived == topic or (arrived is None and len(topic) > 600)


async def test_processes_may_start_together_on_an_empty_database(connect):
    dbs = await asyncio.gather(*(connect() for _ in range(3)))
    assert [await db.write(count_up) for db in dbs] == [1, 2, 3]


async def test_a_subcommand_migrates_nothing_and_names_both_versions(
    connect, database_url, tmp_path
):
    storage = StorageSettings(dir=tmp_path, vault=tmp_path, database_url=database_url)
    known = known_migrations()
    ours = known[-1].number
    for theirs in (known[:-1], [*known, Migration(ours + 1, "")]):
        db, version = await connect(migrations=theirs), theirs[-1].number
        with pytest.raises(ConfigError, match=f"version {version}, but .* version {ours}"):
            async with open_for_command(storage, Clock()):
                pass
        assert await db.read(lambda tx: tx.value("SELECT MAX(number) FROM migrations")) == version


async def test_text_sorts_by_its_bytes_whatever_the_locale(connect, database_url):
    await connect()
    with psycopg.connect(database_url) as connection:
        collations = connection.execute(
            "SELECT DISTINCT collation_name FROM information_schema.columns"
            " WHERE table_schema = 'public' AND table_name = 'sessions' AND data_type = 'text'"
        )
        assert collations.fetchall() == [("C",)]


async def test_a_wrong_address_is_refused_with_the_fix_and_no_password(postgres, connect):
    good = postgres.url("postgres")
    for url, words in [
        (good.replace("only-for-tests", "hunter2"), "password authentication failed"),
        (postgres.url("missing"), "must already exist"),
        (good.replace("only-for-tests", "hunter2%zz"), "percent-encoded"),
        (good.replace("only-for-tests", "a@hunter2"), "percent-encoded"),
        (good.replace("only-for-tests", "hunter2/a"), "percent-encoded"),
        ("mysql://cornbot:hunter2@127.0.0.1/x", "not a PostgreSQL address"),
        (postgres.create("ENCODING LATIN1 TEMPLATE template0"), "--encoding=UTF8"),
    ]:
        with pytest.raises(ConfigError, match=words) as refusal:
            await connect(url)
        assert "hunter2" not in str(refusal.value) and "only-for" not in str(refusal.value)


@pytest.mark.parametrize("missing", ["psycopg", "procrastinate"])
def test_a_missing_extra_is_named(missing, monkeypatch):
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ConfigError, match=r"pip install .*\[postgres\]"):
        importlib.reload(sys.modules["cornbot.db.postgres"])

"""Starting while PostgreSQL, or a pooler before it, turns connections away."""

import asyncio
import os
import tempfile
from pathlib import Path

import psycopg
import pytest

from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError
from cornbot.db.postgres import PostgresDatabase
from cornbot.db.postgres.connect_by_url import Server
from cornbot.demo.child_process import Process, free_port
from tests.support.waiting import DEADLINE, eventually

PGBOUNCER = """
[databases]
* = host=127.0.0.1 port={server_port} auth_user=cornbot
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
server_login_retry = 1
client_login_timeout = 2
"""


@pytest.fixture
async def pooled_url(postgres, program, cleanup):
    """A new database, behind a real PgBouncer that asks PostgreSQL for its user's password."""
    command = [program("pgbouncer"), "pooler.ini"]
    database, port = postgres.create().rpartition("/")[2], free_port()
    with psycopg.connect(postgres.url(database), autocommit=True) as connection:
        connection.execute(f"CREATE USER {database} SUPERUSER PASSWORD 'pooled'")
        # PgBouncer learns only the password's hash, which is enough for SCRAM.
        rules = Path(connection.execute("SHOW hba_file").fetchone()[0])
        rules.write_text(f"host all {database} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    # It refuses to run as root, and pytest's own folders are closed to other users.
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)
    (folder / "pooler.ini").write_text(PGBOUNCER.format(server_port=postgres.port, port=port))
    (folder / "users").write_text('"cornbot" "only-for-tests"\n')
    command += ["--user=nobody"] if os.geteuid() == 0 else []
    pooler = Process("PgBouncer", command, folder / "log", cwd=folder)
    cleanup.push_async_callback(pooler.stop, 1)
    await eventually(lambda: "process up" in pooler.output())
    return f"postgresql://{database}:pooled@127.0.0.1:{port}/{database}"


async def test_a_start_waits_for_a_server_that_is_down_behind_pgbouncer(
    postgres, pooled_url, caplog
):
    postgres.stop()
    opening = asyncio.create_task(PostgresDatabase.open(pooled_url, Clock()))
    await eventually(lambda: opening.done() or "Waiting for it" in caplog.text)
    assert not opening.done(), opening.exception()
    await asyncio.to_thread(postgres.start)
    await (await asyncio.wait_for(opening, DEADLINE)).close()

    with pytest.raises(ConfigError, match="authentication failed"):
        await PostgresDatabase.open(pooled_url.replace(":pooled@", ":wrong@"), Clock())


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("server login has been failing, try again later", psycopg.OperationalError),
        (
            "server login has been failing, cached error: password authentication failed",
            psycopg.OperationalError,
        ),
        ("no more connections allowed (max_client_conn)", psycopg.OperationalError),
        ("query_wait_timeout", psycopg.OperationalError),
        ("tut mir leid, schon zu viele Verbindungen", psycopg.OperationalError),
        ("no such database: cornbot", ConfigError),
        ('no pg_hba.conf entry for host "127.0.0.1"', ConfigError),
    ],
)
async def test_only_a_mistake_ends_the_start(words, error):
    async def refuse(reader, writer):
        await reader.read(1024)
        fields = f"SFATAL\0C08P01\0M{words}\0\0".encode()
        writer.write(b"E" + (len(fields) + 4).to_bytes(4) + fields)
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        url = f"postgresql://cornbot@127.0.0.1:{port}/cornbot?sslmode=disable&gssencmode=disable"
        with pytest.raises(error):
            await asyncio.to_thread(Server(url).connect_first)

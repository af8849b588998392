"""A real PostgreSQL on loopback, in a folder of its own."""

import asyncio
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest
from psycopg import pq

from cornbot.demo.child_process import free_port

_PASSWORD = "only-for-tests"


def _initdb():
    """Debian's newest, which is not on the path, or else the plain name."""
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max(debian, key=lambda path: float(path.parts[-3]), default="initdb")


class Postgres:
    """`durable=False` skips fsync, which only a power cut would show."""

    def __init__(self, *, durable=False):
        self._durable = durable
        if not (initdb := shutil.which(_initdb())):
            raise RuntimeError("This needs PostgreSQL: install Debian's or conda-forge's.")
        self._bin = Path(initdb).resolve().parent
        # pytest's own folders are closed to the unprivileged user.
        self._folder = Path(tempfile.mkdtemp(prefix="cornbot-postgres-"))
        self._how = {"cwd": self._folder}
        self._process = None
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(self._folder, user.pw_uid, user.pw_gid)
            self._how |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        self.port = free_port()

    def __enter__(self):
        (self._folder / "password").write_text(_PASSWORD)
        (self._folder / "password").chmod(0o644)
        options = "-D data -U cornbot --pwfile password -A password -E UTF8 --no-locale --no-sync"
        try:
            initdb = [self._bin / "initdb", *options.split()]
            subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._how)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    @property
    def pid(self):
        return self._process.pid

    @property
    def log(self):
        return (self._folder / "log").read_text(errors="replace")

    def url(self, database, port=None):
        return f"postgresql://cornbot:{_PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def create(self, options=""):
        """The URL of a new, empty database."""
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self):
        if self._process:
            return
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": self._durable,
            "shared_buffers": "32MB",
        }
        command = [self._bin / "postgres", "-D", "data"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._how)
        deadline = time.monotonic() + 120
        while pq.PGconn.ping(self.url("postgres").encode()) != pq.Ping.OK:
            assert self._process.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(0.05)

    def stop(self, *, crash=False):
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(120)
            self._process = None

    async def restart(self, *, crash=False):
        await asyncio.to_thread(self.stop, crash=crash)
        await asyncio.to_thread(self.start)


@pytest.fixture(scope="session")
def shared_postgres(program):
    program(_initdb())
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(shared_postgres):
    """A running server, which the test may stop."""
    shared_postgres.start()
    return shared_postgres


@pytest.fixture
def database_url(postgres):
    return postgres.create()

"""The real daemon, run as its operator would run it."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

from pydantic_core import to_jsonable_python

from cornbot.demo import launch_daemon
from cornbot.demo.child_process import Process
from tests.support.forked import ForkedProcess
from tests.support.waiting import DEADLINE, eventually

REPOSITORY = Path(__file__).resolve().parents[2]
# An installed cornbot has its bytecode. Without it, each start compiles the whole package.
ENVIRONMENT = {
    "PYTHONPATH": str(REPOSITORY),
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONUNBUFFERED": "1",
}


def merged(base, changes):
    """`base` with `changes` laid over it, table by table. None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = merged(result.get(key, {}), value)
        else:
            result[key] = value
    return result


class Bot:
    """With `forked`, it starts quickly, unless `env` is set. Benchmarks must leave that off."""

    def __init__(self, folder, account, config, env=None, *, forked=False):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.account, self.user_id = folder, account, account.user_id
        self.config_file, self.state = folder / "config.toml", folder / "state"
        self.vault = self.state / "vault"
        self.env = {**ENVIRONMENT, **(env or {})}
        self.forked, self.process = forked, None
        self.config = {
            "matrix": {"user_id": account.user_id, "password": account.password},
            "chat": {"greeting": False},
            "storage": {"dir": "state"},
        }
        self.configure(config)

    def configure(self, changes):
        """Change the file. The daemon reads it at its next start or `reload`."""
        self.config = merged(self.config, changes)
        launch_daemon.write_config(self.config_file, to_jsonable_python(self.config))

    @property
    def running(self):
        return self.process is not None and self.process.exit_code is None

    @property
    def log(self):
        """What every run so far has written. `process.output()` is the last run's alone."""
        path = self.folder / "cornbot.log"
        return path.read_text(errors="replace") if path.exists() else ""

    async def start(self, *, wait=True):
        assert not self.running
        self.process = self.launch(self.folder / "cornbot.log")
        if wait:
            await self.ready()
        return self

    def launch(self, log):
        return self.spawn("cornbot", log, "run")

    def spawn(self, name, log, command, *options):
        arguments = [command, "--config", self.config_file, *launch_daemon.LOG_READINESS, *options]
        if self.forked and self.env == ENVIRONMENT:
            return ForkedProcess(name, arguments, log, self.env, self.folder)
        command_line = [sys.executable, "-m", "cornbot", *arguments]
        return Process(name, command_line, log, self.env, self.folder)

    async def ready(self):
        await launch_daemon.until_ready(self.process)

    async def stop(self):
        """SIGTERM. Returns the exit status."""
        return await self.process.stop(grace=DEADLINE)

    async def kill(self):
        """kill -9."""
        if self.running:
            self.process.signal(signal.SIGKILL)
            await self.exited()

    async def exited(self):
        """Wait for the daemon to end by itself, and return its exit status."""
        return await self.process.wait(DEADLINE)

    async def restart(self, changes=None):
        if self.running:
            assert await self.stop() == 0
        self.configure(changes or {})
        await self.start()

    def reload(self, changes=None):
        """SIGHUP."""
        self.configure(changes or {})
        self.process.signal(signal.SIGHUP)

    async def logged(self, text):
        await eventually(lambda: text in self.process.output(), what=f"{text!r} in the log")

    async def cli(self, command, *arguments, input=None, timeout=DEADLINE * 2):
        """Run `cornbot COMMAND --config F ARGUMENTS`, and return the `CompletedProcess`."""
        return await asyncio.to_thread(
            subprocess.run,
            [sys.executable, "-m", "cornbot", command, "--config", self.config_file, *arguments],
            env={**os.environ, **self.env},
            cwd=self.folder,
            input=input or "",
            capture_output=True,
            text=True,
            timeout=timeout,
        )

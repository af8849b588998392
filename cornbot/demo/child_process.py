"""Start, watch and stop a child process that logs to a file and ends when its parent does."""

import asyncio
import contextlib
import ctypes
import errno
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

import aiohttp

from cornbot.core.errors import CornbotError

PR_SET_PDEATHSIG = 1


class LaunchError(CornbotError):
    """A program could not be installed or started."""


class Process:
    """A program that starts at once, in its own process group. Errors quote its log."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.name, self.log = name, log
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **(env or {})},
                cwd=cwd,
                # Keep Ctrl-C from reaching the children, so that we can stop them in order.
                start_new_session=True,
                preexec_fn=_exit_with_parent(),
            )
        self.pid = self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def output(self) -> str:
        """What this run of the program has written so far."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    async def until(self, ready: Callable[[], Awaitable[bool]], timeout: float = 180) -> None:
        """Wait until `ready` returns true. Raises LaunchError on an exit or a timeout."""
        try:
            async with asyncio.timeout(timeout):
                while not await ready():
                    if self.exit_code is not None:
                        raise self.failure(f"exited with status {self.exit_code}")
                    await asyncio.sleep(0.05)
        except TimeoutError:
            raise self.failure(f"was not ready after {timeout:g} s") from None

    def failure(self, what: str) -> LaunchError:
        tail = "\n".join(self.output().splitlines()[-25:])
        return LaunchError(f"{self.name} {what}. The end of its log:\n{tail}")

    async def wait(self, timeout: float) -> int:
        async with asyncio.timeout(timeout):
            while (code := self.exit_code) is None:
                await asyncio.sleep(0.02)
        return code

    async def finish(self, timeout: float = 900) -> None:
        """Wait for a program that does one job, and raise unless it succeeds."""
        try:
            if code := await self.wait(timeout):
                raise self.failure(f"exited with status {code}")
        except TimeoutError:
            raise self.failure(f"had not finished after {timeout:g} s") from None
        finally:
            await self.stop()

    async def stop(self, grace: float = 30) -> int:
        """Ask the program to end, then end it along with whatever it started."""
        if (code := self.exit_code) is not None:
            return code
        self.signal(signal.SIGTERM)
        try:
            return await self.wait(grace)
        except TimeoutError:
            return self._kill_group()
        finally:
            self._kill_group()

    def _kill_group(self) -> int:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        return self._child.wait()


def free_port() -> int:
    """Return a loopback port that nothing listens on.

    The port is below the range that Linux uses for outgoing connections. Otherwise such a
    connection could take the port before the server has started.
    """
    while True:
        port = secrets.choice(range(15_000, 32_768))
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                return port


async def responds(url: str) -> bool:
    """Whether a GET request succeeds."""
    try:
        async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(5)) as response:
            return response.ok
    except (aiohttp.ClientError, TimeoutError):
        return False


def _exit_with_parent() -> Callable[[], object] | None:
    """Return a `preexec_fn` that makes Linux stop the child when this process dies.

    That works even after SIGKILL. On other systems, return None.
    """
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM))

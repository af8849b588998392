"""Run a subprocess with limits on its time and output."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from cornbot.core.clock import Clock

_DRAIN_S = 0.5


@dataclass(frozen=True, slots=True)
class CommandOutcome:
    status: int | None
    """None if the time ran out."""
    output: str


class ClippedOutput:
    """Keeps both ends of a stream, because a command's last lines often matter most."""

    def __init__(self, limit: int) -> None:
        self._half = max(limit // 2, 1)
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        extra = max(len(self._tail) - self._half, 0)
        del self._tail[:extra]
        self._dropped += extra

    def text(self) -> str:
        cut = f"\n[… {self._dropped:,} bytes cut (limits.tool_output_bytes) …]\n"
        mark = cut.encode() if self._dropped else b""
        return (self._head + mark + self._tail).decode(errors="replace")


class _Watcher(asyncio.SubprocessProtocol):
    def __init__(self, limit: int) -> None:
        self.output = ClippedOutput(limit)
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.output.add(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()


async def run(
    command: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    clock: Clock,
    timeout: float,
    output_bytes: int,
    pass_fds: Sequence[int] = (),
) -> CommandOutcome:
    """Run a command and return its outcome. Raises OSError if it cannot be started.

    On a timeout or a cancellation, the command's whole process group is killed.
    """
    watcher = _Watcher(output_bytes)
    transport, _ = await asyncio.get_running_loop().subprocess_exec(
        lambda: watcher,
        *command,
        stdin=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.STDOUT,
        cwd=cwd,
        env=env,
        start_new_session=True,
        pass_fds=pass_fds,
    )
    try:
        if not await clock.wait(watcher.exited, timeout):
            return CommandOutcome(None, watcher.output.text())
        # Wait only briefly for the output to end, because a background process that the command
        # started may hold the pipe open for ever.
        await clock.wait(watcher.drained, _DRAIN_S)
        return CommandOutcome(cast(int, transport.get_returncode()), watcher.output.text())
    finally:
        try:
            if not watcher.exited.is_set():
                signal_group(transport.get_pid(), signal.SIGKILL)
                await clock.wait(watcher.exited, 5)
        finally:
            transport.close()


def signal_group(leader: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)

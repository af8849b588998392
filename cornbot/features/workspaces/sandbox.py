"""Run a shell command under bubblewrap."""

import os
import re
import shutil
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from cornbot.core.clock import Clock
from cornbot.features.workspaces import secret_masking, subprocess_runner
from cornbot.features.workspaces.confined_files import WorkspaceFolder
from cornbot.features.workspaces.errors import WorkspaceError

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# Not the whole of /etc, which is where configurations and their secrets live.
_ETC = (
    "alternatives ca-certificates crypto-policies fonts group hosts ld.so.cache ld.so.conf"
    " ld.so.conf.d localtime mime.types nsswitch.conf os-release passwd pki/ca-trust"
    " pki/tls/certs protocols resolv.conf services ssl/certs ssl/cert.pem ssl/openssl.cnf"
)
_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin",
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "TERM": "dumb",
}
# Placeholders have the sticky bit, so that a person's own empty folder is never removed.
_PLACEHOLDER_MODE = 0o1700
_EXIT_WAIT_S = 3


async def sandbox_problem(clock: Clock) -> str | None:
    """Return None if the sandbox works here, or else the reason and the fix."""
    try:
        outcome = await subprocess_runner.run(
            [*_isolation_arguments(network=False), "--", "/bin/sh", "-c", "exit 0"],
            cwd=Path("/"),
            env=_ENVIRONMENT,
            clock=clock,
            timeout=30,
            output_bytes=4096,
        )
    except (WorkspaceError, OSError) as error:
        return str(error)
    if outcome.status == 0:
        return None
    output = secret_masking.failure_line(outcome.output, ()) or "it did not answer"
    return (
        f"bubblewrap cannot make a sandbox here ({output}). Allow unprivileged user namespaces "
        "for cornbot's user, in the kernel, AppArmor, the systemd unit or the container."
    )


class Sandbox:
    """Runs one workspace's shell commands.

    Protected paths are mounted read-only. One that does not exist yet, such as `.mcp.json`, needs
    something to mount on, so an empty folder (a placeholder) stands there while commands run.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._running = 0
        self._exiting: set[int] = set()
        self._placeholders: list[Path] = []

    async def run(
        self,
        command: str,
        folder: WorkspaceFolder,
        private: Iterable[Path],
        *,
        network: bool,
        timeout: float,
        output_bytes: int,
    ) -> subprocess_runner.CommandOutcome:
        shell = "/bin/bash" if Path("/bin/bash").exists() else "/bin/sh"
        try:
            async with self._track_command() as report:
                arguments = [*_isolation_arguments(network=network), "--info-fd", str(report)]
                for path in private:
                    if any(path.is_relative_to(place) for place in _SYSTEM):
                        arguments += _mask(path)
                arguments += self._workspace(folder)
                arguments += ["--remount-ro", "/", "--chdir", str(folder.root)]
                return await subprocess_runner.run(
                    [*arguments, "--", shell, "-c", command],
                    cwd=Path("/"),
                    # A command can read bubblewrap's own environment, so that must hold no secrets
                    # either.
                    env=_ENVIRONMENT,
                    clock=self._clock,
                    timeout=timeout,
                    output_bytes=output_bytes,
                    pass_fds=[report],
                )
        except (OSError, ValueError) as error:
            raise WorkspaceError(f"The command could not be started: {error}.") from None

    def _workspace(self, folder: WorkspaceFolder) -> list[str]:
        root = folder.root
        protected = folder.read_only | folder.hidden
        outermost = sorted(path for path in protected if protected.isdisjoint(path.parents))
        # A command could rename a protected path's parent folder and put a changed copy in its
        # place. So each parent is made a mount point, which cannot be renamed.
        parents = {
            parent for path in outermost for parent in path.parents if root in parent.parents
        }
        arguments = ["--bind", str(root), str(root)]
        for path in [*sorted(parents), *outermost]:
            if path.is_symlink():
                raise WorkspaceError(
                    f"The shell is off while {path.relative_to(root)} is a link, because the "
                    "sandbox cannot keep a link from being replaced. Put the real thing there."
                )
            if not path.exists():
                path.mkdir(_PLACEHOLDER_MODE)
                self._placeholders.append(path)
            arguments += ["--bind" if path in parents else "--ro-bind", str(path), str(path)]
        for path in sorted(folder.hidden):
            if folder.hidden.isdisjoint(path.parents):
                arguments += _mask(path)
        return arguments

    @asynccontextmanager
    async def _track_command(self) -> AsyncIterator[int]:
        """Track a command. Yield the descriptor on which bubblewrap reports the sandbox's pid."""
        # Removing a placeholder would undo its mount in every sandbox, so it stays until the last
        # command has ended.
        reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._running += 1
        try:
            yield writing
        finally:
            # The command can outlive bubblewrap long enough to write a file. Record the sandbox's
            # first process, so that the placeholders stay until it has ended.
            with suppress(BlockingIOError):
                self._exiting.update(
                    map(int, re.findall(rb'"child-pid": (\d+)', os.read(reading, 4096)))
                )
            os.close(reading)
            os.close(writing)
            self._running -= 1
            await self._remove_placeholders()

    async def _remove_placeholders(self) -> None:
        deadline = self._clock.monotonic() + _EXIT_WAIT_S
        while any(map(_is_alive, self._exiting)):
            if self._clock.monotonic() > deadline:
                return
            await self._clock.sleep(0.005)
        self._exiting.clear()
        while self._placeholders and not self._running:
            with suppress(OSError):
                self._placeholders.pop().rmdir()


def _is_alive(first: int) -> bool:
    """Whether a sandbox still has processes, given the pid of its first process.

    Only that process is checked, because it is the last one in the sandbox to end.
    """
    try:
        return Path(f"/proc/{first}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False


def clear_placeholders(folder: WorkspaceFolder) -> None:
    """Remove the empty folders that a killed daemon left in the way of startup commands."""
    for path in folder.read_only:
        with suppress(OSError):
            if path.lstat().st_mode & 0o7777 == _PLACEHOLDER_MODE:
                path.rmdir()


def _isolation_arguments(*, network: bool) -> list[str]:
    bubblewrap = shutil.which("bwrap")
    if bubblewrap is None:
        raise WorkspaceError(
            "bubblewrap is not installed, so the shell is off. Install the `bubblewrap` package."
        )
    arguments = [bubblewrap, "--unshare-all", "--die-with-parent", "--new-session"]
    arguments += ["--cap-drop", "ALL", *(["--share-net"] if network else [])]
    for place in _SYSTEM:
        if Path(place).is_symlink():
            arguments += ["--symlink", str(Path(place).readlink()), place]
        else:
            arguments += ["--ro-bind-try", place, place]
    for name in _ETC.split():
        arguments += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
    return [*arguments, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]


def _mask(path: Path) -> list[str]:
    if path.is_dir():
        return ["--tmpfs", str(path), "--remount-ro", str(path)]
    return ["--ro-bind", os.devnull, str(path)] if path.exists() else []

"""Decoders run in a process of their own, so that a hostile file costs bounded time and memory."""

import asyncio
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from cornbot.media.errors import TooSlow, Unreadable

log = logging.getLogger(__name__)

_REFUSED = 3
_INHERITED = ("HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONHOME", "TMPDIR")
_TOO_COSTLY = "It unpacks to more than I can hold in memory. Send a smaller one."


async def decode(
    module: str,
    data: bytes,
    *arguments: str,
    seconds: float,
    memory: int = 0,
    environment: Mapping[str, str] | None = None,
) -> bytes:
    """Run a module that calls `serve`. It gets none of the daemon's secrets unless given them."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if memory:
        # glibc otherwise reserves 64 MiB of the allowed address space for each thread.
        inherited["MALLOC_ARENA_MAX"] = "1"
    imports = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    try:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", module, str(int(seconds) + 5), str(memory), *arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            # A decoder's warnings quote the file.
            stderr=asyncio.subprocess.DEVNULL,
            env={**(environment or inherited), "PYTHONPATH": imports},
            # A signal meant for the daemon must not read as a fault of the file.
            start_new_session=True,
        )
    except OSError as error:
        log.error("Could not start %s: %s", module, error.strerror)
        raise Unreadable("I could not start the program that reads it. Try again.") from None
    try:
        async with asyncio.timeout(seconds):
            output, _ = await process.communicate(data)
    except TimeoutError:
        raise TooSlow(
            f"Reading it took longer than the limit of {seconds:g} s. Send a smaller one."
        ) from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode == _REFUSED:
        raise Unreadable(output.decode(errors="replace"))
    if process.returncode:
        log.warning("%s ended with status %s", module, process.returncode)
        raise Unreadable("The program that reads it failed, so it may be damaged or too large.")
    return output


def serve(convert: Callable[..., bytes]) -> None:
    """The child's side: standard input, through `convert`, to standard output."""
    seconds, memory, *arguments = sys.argv[1:]
    # Ends the child even if the daemon has been killed and cannot.
    signal.alarm(int(seconds))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if int(memory):
        # macOS has no such limit to set.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_AS, (int(memory), int(memory)))
    output, sys.stdout = sys.stdout.buffer, sys.stderr
    try:
        result, status = convert(sys.stdin.buffer.read(), *arguments), 0
    except Unreadable as error:
        result, status = str(error).encode(), _REFUSED
    except MemoryError:
        result, status = _TOO_COSTLY.encode(), _REFUSED
    output.write(result)
    output.flush()
    sys.exit(status)

"""Run a decoder in a child process, so that a hostile file costs bounded time and memory.

A decoder is a module with a function from bytes (and string arguments) to bytes, that ends with

    if __name__ == "__main__":
        child_main(convert)

The daemon calls `await run_in_child("the.module", data, seconds=60, memory=2**28)`, and never
imports the module or its libraries. An `UnreadableError` in the child is raised in the daemon.
"""

import asyncio
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from cornbot.media.errors import TimeLimitError, UnreadableError

log = logging.getLogger(__name__)

_EXIT_UNREADABLE = 3
# Decoders get a lower priority than the daemon, but not so low that they would miss their time
# limit on a busy machine.
_NICENESS = 5
_INHERITED_VARIABLES = ("HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONHOME", "TMPDIR")
_OUT_OF_MEMORY = "It unpacks to more than I can hold in memory. Send a smaller one."


async def run_in_child(
    module: str,
    data: bytes,
    *arguments: str,
    seconds: float,
    memory: int = 0,
    environment: Mapping[str, str] | None = None,
) -> bytes:
    """Pass `data` and `arguments` to a decoder module, and return its output.

    `memory` limits the child's address space in bytes, and 0 means no limit. Unless `environment`
    is given, the child gets none of the daemon's variables that could hold a secret.

    Raises TimeLimitError after `seconds`, and UnreadableError for any other failure.
    """
    inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    if memory:
        # glibc otherwise reserves 64 MiB of the allowed address space for each thread.
        inherited["MALLOC_ARENA_MAX"] = "1"
        # NumPy otherwise reserves a buffer for each processor core.
        inherited["OPENBLAS_NUM_THREADS"] = "1"
    imports = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    try:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", module, str(int(seconds) + 5), str(memory), *arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            # A decoder's warnings quote the file, which must stay out of the log.
            stderr=asyncio.subprocess.DEVNULL,
            env={**(environment or inherited), "PYTHONPATH": imports},
            # Otherwise Ctrl-C would reach the child too, and the file would be reported as damaged.
            start_new_session=True,
        )
    except OSError as error:
        log.error("Could not start %s: %s", module, error.strerror)
        raise UnreadableError("I could not start the program that reads it. Try again.") from None
    try:
        async with asyncio.timeout(seconds):
            output, _ = await process.communicate(data)
    except TimeoutError:
        raise TimeLimitError(
            f"Reading it took longer than the limit of {seconds:g} s. Send a smaller one."
        ) from None
    finally:
        if process.returncode is None:
            # The whole group, because a decoder may have started a program of its own.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
    if process.returncode == _EXIT_UNREADABLE:
        raise UnreadableError(output.decode(errors="replace"))
    if process.returncode:
        log.warning("%s ended with status %s", module, process.returncode)
        raise UnreadableError(
            "The program that reads it failed, so it may be damaged or too large."
        )
    return output


def child_main(convert: Callable[..., bytes]) -> None:
    """Apply the limits, then pass standard input through `convert` to standard output."""
    seconds, memory, *arguments = sys.argv[1:]
    # The alarm ends the child even if the daemon dies and cannot enforce the time limit.
    signal.alarm(int(seconds))
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if int(memory):
        # macOS has no such limit to set.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_AS, (int(memory), int(memory)))
    # Whatever a library prints must not mix with the result.
    output, sys.stdout = sys.stdout.buffer, sys.stderr
    try:
        result, status = convert(sys.stdin.buffer.read(), *arguments), 0
    except UnreadableError as error:
        result, status = str(error).encode(), _EXIT_UNREADABLE
    except MemoryError:
        result, status = _OUT_OF_MEMORY.encode(), _EXIT_UNREADABLE
    output.write(result)
    output.flush()
    sys.exit(status)

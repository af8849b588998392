"""The socket in the state folder over which `cornbot fold` asks the daemon for a sweep."""

import asyncio
import json
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from cornbot.core.errors import CornbotError, StorageError
from cornbot.features.archive.sweep_progress import Report, Sweep, SweepProgress

log = logging.getLogger(__name__)

_NAME = "fold.sock"
_LONGEST_ADDRESS = 100
_REQUEST_S = 10
_SILENCE_S = 3600


async def serve_requests(folder: Path, sweep: Sweep) -> None:
    """For the holder of the state lock, which owns whatever socket a dead process left."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def say(**fields: object) -> None:
            if not writer.is_closing():
                writer.write(json.dumps(fields).encode() + b"\n")

        try:
            async with asyncio.timeout(_REQUEST_S):
                asked = await reader.readline()
            if asked in (b"sweep\n", b"dry-run\n"):
                await sweep(lambda step: say(step=asdict(step)), asked == b"dry-run\n")
                say(done=True)
        except CornbotError as error:
            say(error=str(error))
        except (OSError, ValueError):
            log.info("A request for a sweep was malformed, or was not completed")
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.create_task(answer(reader, writer))

    try:
        listener = _listener(folder)
    except OSError as error:
        log.warning("`cornbot fold` cannot reach this daemon: %s in %s.", error.strerror, folder)
        return
    async with asyncio.TaskGroup() as tasks:
        server = await asyncio.start_unix_server(accept, sock=listener)
        try:
            await asyncio.Event().wait()
        finally:
            server.close()
            (folder / _NAME).unlink(missing_ok=True)


async def request_sweep(folder: Path, report: Report, dry_run: bool) -> bool:
    """Returns False if no daemon listens."""
    try:
        with _address(folder) as address:
            reader, writer = await asyncio.open_unix_connection(address)
    except (FileNotFoundError, ConnectionRefusedError):
        return False
    except OSError as error:
        raise StorageError(
            f"Cannot reach the daemon through {folder}: {error.strerror}. Run this as its user."
        ) from error
    try:
        writer.write(b"dry-run\n" if dry_run else b"sweep\n")
        with suppress(OSError, ValueError):
            while line := await asyncio.wait_for(reader.readline(), _SILENCE_S):
                said = json.loads(line)
                if "error" in said:
                    raise CornbotError(said["error"])
                if "done" in said:
                    return True
                report(SweepProgress(**said["step"]))
        raise CornbotError("The daemon stopped during the sweep. Run `cornbot fold` again.")
    finally:
        writer.close()


def _listener(folder: Path) -> socket.socket:
    (folder / _NAME).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    try:
        with _address(folder) as address:
            listener.bind(address)
        # Nobody can connect until it listens, so the mode is in time.
        (folder / _NAME).chmod(0o600)
    except OSError:
        listener.close()
        raise
    return listener


@contextmanager
def _address(folder: Path) -> Iterator[str]:
    if len(os.fsencode(folder / _NAME)) <= _LONGEST_ADDRESS:
        yield str(folder / _NAME)
        return
    # A socket's address is short, so a deep folder is reached through its descriptor.
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{_NAME}"
    finally:
        os.close(descriptor)

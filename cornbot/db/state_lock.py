"""The lock that gives a state folder to one process."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cornbot.core.errors import StorageError


class FolderInUse(StorageError):
    pass


@contextmanager
def state_lock(folder: Path) -> Iterator[None]:
    """The kernel lets go of it when the process dies, so it is never stale."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise StorageError(
            f"Cannot use the state folder {folder}: {error.strerror}. "
            "Let cornbot's user write there, or set storage.dir."
        ) from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(descriptor, 32).decode(errors="replace").strip() or "unknown"
            raise FolderInUse(
                f"Another cornbot (process {holder}) is already using {folder}. "
                "Stop it, or give this one its own storage.dir."
            ) from None
        try:
            os.pwrite(descriptor, f"{os.getpid():<16}".encode(), 0)
        except OSError as error:
            raise StorageError(
                f"Cannot write to the state folder {folder}: {error.strerror}. "
                "Free some space on that disk, then start cornbot again."
            ) from error
        yield
    finally:
        os.close(descriptor)

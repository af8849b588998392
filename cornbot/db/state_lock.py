"""The file lock that keeps two processes from using one state folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cornbot.core.errors import StorageError


class FolderInUse(StorageError):
    """Another process holds the state folder's lock."""


@contextmanager
def state_lock(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, or raise FolderInUse. The kernel frees it if the process dies."""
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

"""Run all work on the index file in one thread, and replace the file if it is damaged."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cornbot.core.errors import StorageError
from cornbot.features.memory.index_database import FILE_NAME, IndexFile

if TYPE_CHECKING:
    from cornbot.features.memory.vector_search import SignIndex

log = logging.getLogger(__name__)
T = TypeVar("T")

_NOT_DAMAGE = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_NOMEM,
)


class IndexThread:
    """Gives async access to the index. The thread and the file are created on first use."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self.generation = 0
        """Rises whenever the file has been replaced, or changed by another process."""
        self._thread = ThreadPoolExecutor(1, "memory")
        self._file: IndexFile | None = None
        self._signs: SignIndex | None = None
        self._inode = 0
        self._outside_version = 0

    async def read(self, work: Callable[[IndexFile], T]) -> T:
        """Call `work` in the index's thread. Raises StorageError."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, work)

    async def write(self, work: Callable[[IndexFile], T]) -> T:
        """Like `read`, in a transaction."""

        def in_transaction(file: IndexFile) -> T:
            with file.transaction():
                result = work(file)
            if self._signs is None:
                file.new_vectors.clear()
            return result

        return await self.read(in_transaction)

    def signs(self, file: IndexFile) -> "SignIndex":
        """Return the in-memory index of the stored vectors' sign bits, which vector search scans.

        Call this only inside a function that was passed to `read` or `write`.
        """
        from cornbot.features.memory.vector_search import SignIndex

        if self._signs is None:
            self._signs = SignIndex(file)
        return self._signs

    def drop_signs(self) -> None:
        self._signs = None

    async def close(self) -> None:
        if self._file:
            self._thread.submit(self._close_file)
        await asyncio.to_thread(self._thread.shutdown)

    def _run(self, work: Callable[[IndexFile], T]) -> T:
        try:
            try:
                return work(self._open())
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF in _NOT_DAMAGE:
                    raise
                log.warning("The memory index is being rebuilt, because: %s", error)
                self._close_file()
                self._delete_file()
                return work(self._open())
        except (sqlite3.Error, OSError) as error:
            self._close_file()
            cause = error.strerror if isinstance(error, OSError) else error
            raise StorageError(
                f"The memory index failed: {cause}. Check that the state folder has free space. "
                f"Deleting {FILE_NAME} there is safe, and rebuilds it."
            ) from error

    def _open(self) -> IndexFile:
        if self._file and not (self.path.exists() and self.path.stat().st_ino == self._inode):
            self._close_file()
        if self._file is None:
            self._file = IndexFile(self.path)
            self._inode, self._outside_version = self.path.stat().st_ino, -1
        if (version := self._file.outside_version()) != self._outside_version:
            self._outside_version, self._signs = version, None
            self.generation += 1
        return self._file

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
        self._file = self._signs = None

    def _delete_file(self) -> None:
        for path in (self.path, self.path.with_name(f"{FILE_NAME}-journal")):
            path.unlink(missing_ok=True)

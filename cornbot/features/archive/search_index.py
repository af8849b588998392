"""The search index, kept in step with the vault's files on a thread of its own."""

import asyncio
import logging
import os
import re
import sqlite3
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import TypeVar

from cornbot.core.errors import StorageError
from cornbot.features.archive import archive_format
from cornbot.features.archive.listing import list_vault, stamp_of
from cornbot.features.archive.search_queries import FILE_NAME, NO_ROOM, Found, SearchFile
from cornbot.features.archive.search_terms import passages, words
from cornbot.features.archive.times import day
from cornbot.features.archive.vault import Unreadable, Vault

log = logging.getLogger(__name__)
T = TypeVar("T")

_ALWAYS_LISTED = 2000
"""Up to this many archives, every search first looks at every file."""
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_COMMIT_EVERY = 1000
_NOT_THE_FILES_FAULT = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)


class SearchIndex:
    """Starts no thread and opens no file until it is used. The files are the truth."""

    def __init__(self, vault: Vault, folder: Path) -> None:
        self.vault = vault
        self._path = folder / FILE_NAME
        self._thread = ThreadPoolExecutor(1, "search")
        self._file: SearchFile | None = None
        self._folders: dict[str, str | None] = {}
        self._archives = 0
        # For each archive, the redacted messages that its file has and its index entry lacks.
        self._withheld: dict[str, frozenset[str]] = {}
        self._closing = False

    @property
    def is_needed(self) -> bool:
        """False until the first archive, so that a new bot pays nothing for it."""
        return os.path.lexists(self.vault.folder) or self._path.exists()

    async def refresh(self) -> None:
        await self._use(self._refresh)

    async def rooms(self) -> list[str]:
        """The rooms that have archives. It brings the index up to date for a search."""

        def rooms(file: SearchFile) -> list[str]:
            root = self.vault.folder
            moved = (stamp_of(root, path) != stamp for path, stamp in self._folders.items())
            if self._archives <= _ALWAYS_LISTED or any(moved):
                self._refresh(file)
            return file.rooms()

        return await self._use(rooms)

    async def search(
        self, phrases: Sequence[str], rooms: Collection[str], limit: int
    ) -> list[Found]:
        def search(file: SearchFile) -> list[Found]:
            found = file.search(phrases, rooms, limit)
            if any(stamp_of(self.vault.folder, f.path) != file.stamp(f.path) for f in found):
                self._refresh(file)
                found = file.search(phrases, rooms, limit)
            return [replace(f, events=f.events - self._withheld.get(f.path, set())) for f in found]

        return await self._use(search)

    async def withhold(self, event_ids: Collection[str]) -> None:
        """Remove these events' words from the index alone, which needs no write to the vault.

        An archive that is indexed again gets them back, so a caller checks `Found.events`.
        """

        def withhold(file: SearchFile) -> None:
            self._withhold(file, event_ids)
            file.commit()

        await self._use(withhold)

    async def holding(self, event_ids: Collection[str]) -> set[str]:
        """The archives that hold any of these events."""

        def holding(file: SearchFile) -> set[str]:
            self._refresh(file)
            return {path for event in event_ids for path in file.holding(event)}

        return await self._use(holding)

    async def erase(self, event_ids: Collection[str]) -> None:
        """Remove these events' words from every archive, and from the index itself."""

        def erase(file: SearchFile) -> None:
            self._refresh(file)
            holders = [(path, event) for event in event_ids for path in file.holding(event)]
            failure = None
            for path, event in holders:
                try:
                    self.vault.erase(path, event)
                except StorageError as error:
                    # One archive that cannot be written must not keep the words in the others.
                    failure = error
            if holders:
                self._refresh(file)
                self._withhold(file, event_ids)
            file.purge()
            file.commit()
            if failure:
                raise failure

        await self._use(erase)

    async def close(self) -> None:
        self._closing = True
        self._thread.submit(self._close_file)
        await asyncio.to_thread(self._thread.shutdown)

    async def _use(self, work: Callable[[SearchFile], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._mending, work)

    def _mending(self, work: Callable[[SearchFile], T]) -> T:
        try:
            try:
                return work(self._opened())
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF in _NOT_THE_FILES_FAULT:
                    raise
                log.warning("The search index is damaged or outdated, and is being rebuilt")
                self._close_file()
                self._path.unlink(missing_ok=True)
                return work(self._opened())
        except (sqlite3.Error, OSError) as error:
            self._close_file()
            cause = error.strerror if isinstance(error, OSError) else error
            raise StorageError(
                f"The search index failed: {cause}. Check that the state folder has free space; "
                f"deleting {FILE_NAME} there is safe, and rebuilds it."
            ) from error

    def _opened(self) -> SearchFile:
        if not self._path.exists():
            self._close_file()
        if self._file is None:
            self._file = SearchFile(self._path, words)
        return self._file

    def _close_file(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._archives = None, 0
        self._withheld.clear()

    def _withhold(self, file: SearchFile, event_ids: Collection[str]) -> None:
        holders: dict[str, set[str]] = {}
        for event in event_ids:
            for path in file.holding(event):
                holders.setdefault(path, set()).add(event)
        for path, events in holders.items():
            already = self._withheld.get(path, frozenset())
            if not events <= already and (stamp := file.stamp(path)):
                file.remove(path)
                self._add(file, path, stamp, already | events)

    def _refresh(self, file: SearchFile) -> None:
        listing = list_vault(self.vault.folder)
        for draft in listing.drafts:
            self.vault.drop_draft(draft)
        known = file.stamps()
        for path in known.keys() - listing.files.keys():
            file.remove(path)
        changed = sorted(path for path, stamp in listing.files.items() if known.get(path) != stamp)
        for count, path in enumerate(changed, 1):
            if self._closing:
                file.commit()
                raise StorageError("cornbot is stopping.")
            file.remove(path)
            self._add(file, path, listing.files[path])
            if count % _COMMIT_EVERY == 0:
                file.commit()
        file.commit()
        self._folders, self._archives = listing.folders, len(listing.files)

    def _add(
        self, file: SearchFile, path: str, stamp: str, withheld: frozenset[str] = frozenset()
    ) -> None:
        self._withheld.pop(path, None)
        try:
            archive = self.vault.read(path)
            modified = (self.vault.folder / path).stat().st_mtime
        except (Unreadable, OSError) as error:
            log.warning("An archive is left out of the search: %s", error)
            return
        fields = archive.fields
        dated = _DAY.search(f"{fields.get('started')} {fields.get('date')} {path}")
        event = fields.get("thread") or fields.get("opening")
        about = Found(
            path, archive.room or NO_ROOM, dated[0] if dated else day(modified), event, ""
        )
        said = passages(
            archive_format.visible(reduce(archive_format.without, withheld, archive.text))
        )
        # Withheld ids stay listed, since that is how `erase` finds the file.
        file.add(about, stamp, said, archive_format.ids_in(archive.text))
        if withheld:
            self._withheld[path] = withheld

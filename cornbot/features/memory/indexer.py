"""Keep the index in step with the live sessions and the vault.

The index stores a stamp for each source: a session's version, or a file's size and change time.
`_find_work` compares stamps, and `_step` reads a few of the sources that differ. Changes that no
stamp shows, such as `!forget this`, are rows in the database, and make their sources stale.

A background job updates the index after every change. Each search also updates it first, but thanks
to the job there is usually nothing left to do. Privacy does not depend on the index being current,
because `search.py` checks every result.

One room's import or long document must not slow down the turns of another. So a step is short,
the job starts none while a turn searches, and a turn waits only for sources that it may see.
"""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.core.ids import RoomId, UserId
from cornbot.core.session_types import room_of
from cornbot.db.interface import Database, Tx
from cornbot.features.archive.archive_writer import ARCHIVED
from cornbot.features.archive.paths import may_be_filed_under
from cornbot.features.archive.vault import Vault
from cornbot.features.archive.vault_listing import list_vault, stamp_of
from cornbot.features.memory import (
    edit_queries,
    index_change_queue,
    index_source_reader,
    transcript_queries,
)
from cornbot.features.memory.index_change_queue import Change, ChangeKind
from cornbot.features.memory.index_database import CHARS_IN_A_STEP, IndexFile
from cornbot.features.memory.index_thread import IndexThread
from cornbot.features.memory.index_types import Message, Progress, Source, SourceContent
from cornbot.features.memory.on_off_modes import Mode, all_modes, mode_at

log = logging.getLogger(__name__)

INDEXED = "memory.indexed"
_ARCHIVES_IN_A_STEP, _SESSIONS_IN_A_STEP = 20, 10
_SMALL_BACKLOG = 500
# With workers, a session's change can be committed some time after its `updated_at`.
_CLOCK_SLACK_S = 10
_LOOK_S, _LOOK_AT_CORRECTIONS_S, _COMPARE_ALL_S = 60, 0.5, 900
_ALWAYS_LISTED = 2000
_START_DELAY_S = 0.1
# Without a limit, a bot that always has a search running would never finish indexing.
_LONGEST_PAUSE_S = 0.25


@dataclass(slots=True)
class _Backlog:
    """The sources that are still to be read, in order."""

    sessions: dict[str, None] = field(default_factory=dict)
    archives: dict[str, None] = field(default_factory=dict)
    without_terms: dict[Source, None] = field(default_factory=dict)
    """Long sources that have been stored, but cannot all be found by their words yet."""

    def __len__(self) -> int:
        return len(self.sessions) + len(self.archives) + len(self.without_terms)

    def in_rooms(self, rooms: Collection[RoomId] | None) -> "_Backlog":
        if rooms is None:
            return self
        return _Backlog(
            {key: None for key in self.sessions if room_of(key) in rooms},
            dict.fromkeys(may_be_filed_under(self.archives, rooms)),
            {source: None for source in self.without_terms if source.room in rooms},
        )


class Indexer:
    def __init__(
        self, settings: LiveSettings, db: Database, clock: Clock, vault: Vault, index: IndexThread
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._vault = vault
        self._index = index
        self._lock = asyncio.Lock()
        self._next_check: asyncio.Task[None] | None = None
        self._backlog = _Backlog()
        self._rereads = _Backlog()
        """The sources that `read_all_again` has queued.

        Their index entries are already current, so no search waits for them.
        """
        self._searches = 0
        self._no_search = asyncio.Event()
        self._no_search.set()
        self._sessions_seen_until = 0.0
        self._folders: dict[str, str | None] = {}
        self._archive_count = 0
        self._generation = 0
        self._in_use = False

    @property
    def is_needed(self) -> bool:
        """False until memory is on or there is a vault. Until then, no index is opened."""
        return self._in_use or os.path.lexists(self._vault.folder) or self._index.path.exists()

    def compare_all(self) -> None:
        """Make the next update check every session and archive, not only those recently changed."""
        self._sessions_seen_until, self._folders = 0, {}

    async def run(self) -> None:
        """Update the index in the background, for ever."""
        compared_at = self._clock.monotonic()
        with self._db.signals.listen(index_change_queue.CHANGED, ARCHIVED) as changed:
            while True:
                changed.clear()
                if self._clock.monotonic() - compared_at > _COMPARE_ALL_S:
                    compared_at = self._clock.monotonic()
                    self.compare_all()
                try:
                    await self.update()
                except StorageError as error:
                    log.warning("%s", error)
                    await self._clock.sleep(5)
                    continue
                # No signal says when a queued edit has been applied.
                is_waiting = await self._db.read(index_change_queue.has_changes)
                await self._clock.wait(changed, _LOOK_AT_CORRECTIONS_S if is_waiting else _LOOK_S)
                # A change is usually the end of a turn, whose answer should be sent first.
                await self._clock.sleep(_START_DELAY_S)

    async def update(self, progress: Callable[[int], None] = lambda _: None) -> None:
        """Return once the index is current, and holds no trace of what it has deleted.

        `progress` is called with the number of sources that are left.
        """
        while True:
            async with self._lock:
                await self._find_work()
            while left := len(self._backlog) + len(self._rereads):
                progress(left)
                await self._clock.wait(self._no_search, _LONGEST_PAUSE_S)
                async with self._lock:
                    await self._step(self._backlog or self._rereads)
            if not self.is_needed:
                return
            while await self._index.read(IndexFile.needs_purge):
                await self._clock.wait(self._no_search, _LONGEST_PAUSE_S)
                await self._index.write(IndexFile.purge)
            if self._generation == self._index.generation:
                return

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep `update` from starting its next step, so that a search need not wait for that."""
        self._searches += 1
        self._no_search.clear()
        try:
            yield
        finally:
            self._searches -= 1
            if not self._searches:
                self._no_search.set()

    async def catch_up(
        self,
        seconds: float,
        *,
        list_files: bool = False,
        find_rooms: Callable[[], Awaitable[Collection[RoomId]]] | None = None,
    ) -> bool:
        """Update the index before a search, for about this long. Return whether it is current.

        With `list_files`, a vault that is not large is checked for files edited in place. With
        `find_rooms`, only the sources of the rooms that it returns are read.
        """
        deadline = self._clock.monotonic() + seconds
        if list_files and self._archive_count <= _ALWAYS_LISTED:
            self._folders = {}
        # Shielded, since a search that gives up must not leave a change half applied.
        await asyncio.shield(self._shared_check())
        rooms = await find_rooms() if find_rooms and self._backlog else None

        def step() -> Awaitable[None]:
            return asyncio.shield(self._locked(lambda: self._step(self._backlog.in_rooms(rooms))))

        wanted = self._backlog.in_rooms(rooms)
        if len(wanted) > _SMALL_BACKLOG and not list_files:
            deadline = 0
        if wanted.sessions:
            await step()
        while self._clock.monotonic() < deadline and self._backlog.in_rooms(rooms):
            await step()
        if self._backlog or (self.is_needed and await self._index.read(IndexFile.needs_purge)):
            self._db.signals.fire(index_change_queue.CHANGED)
        return not self._backlog

    async def read_again(self, stale: Collection[Source]) -> None:
        """Queue the sources that a search found to differ from the index."""
        async with self._lock:
            await self._index.write(lambda file: file.mark_stale(stale))
            self._queue(stale)
        self._db.signals.fire(index_change_queue.CHANGED)

    async def read_all_again(self) -> None:
        """Check the file for damage, and make the next update read every source."""
        async with self._lock:
            await self._index.write(IndexFile.check)
            for source in await self._index.read(IndexFile.all_sources):
                names = self._rereads.archives if source.is_archive else self._rereads.sessions
                names[source.name] = None
            self.compare_all()

    def _shared_check(self) -> asyncio.Task[None]:
        """Return a run of `_find_work` that has not begun yet, and so sees every change until now.

        Searches that arrive together share that run. If each waited for its own, the last turns
        of a burst would run out of time, and be answered without memory.
        """

        async def check() -> None:
            async with self._lock:
                self._next_check = None
                await self._find_work()

        if self._next_check is None:
            self._next_check = asyncio.create_task(check())
        return self._next_check

    async def _locked(self, work: Callable[[], Awaitable[None]]) -> None:
        async with self._lock:
            await work()

    async def _find_work(self) -> None:
        settings = self._settings.current
        changes, modes = await self._db.read(
            lambda tx: (index_change_queue.due_changes(tx), all_modes(tx, settings))
        )
        self._in_use = modes.in_use
        if changes:
            await self._apply(changes)
        if not self.is_needed:
            return
        await self._index.read(self._compare_vault)
        since = self._sessions_seen_until
        now, states = await self._db.read(
            lambda tx: (
                tx.now,
                transcript_queries.sessions_changed_since(tx, since) if modes.in_use else [],
            )
        )
        wanted: dict[str, str] = {
            state.key: state.stamp
            for state in states
            if modes.of(state.room_id, state.thread_root) is not Mode.OFF
        }
        if wanted or not since:
            names = wanted if since else None
            known = await self._index.read(lambda f: f.stamps(archives=False, names=names))
            self._backlog.sessions |= dict.fromkeys(_differing(known, wanted))
        if not since:
            await self._find_sources_without_terms()
        if since == self._sessions_seen_until:
            self._sessions_seen_until = now - _CLOCK_SLACK_S

    def _compare_vault(self, file: IndexFile) -> None:
        """Add the archives that differ from the index to the backlog. Runs in the index's thread.

        The vault is listed only if a folder's stamp has changed, as it does when a file is added or
        renamed.
        """
        if self._generation != self._index.generation:
            self._generation = self._index.generation
            self.compare_all()
        root, folders = self._vault.folder, self._folders
        if folders and all(stamp_of(root, path) == stamp for path, stamp in folders.items()):
            return
        listing = list_vault(root)
        differing = _differing(file.stamps(archives=True), listing.files)
        # An archive's name begins with its date, so the newest get the highest keys.
        differing.sort(key=lambda path: path.rpartition("/")[2])
        # A new dictionary, because the event loop may be going through the old one.
        self._backlog.archives = self._backlog.archives | dict.fromkeys(differing)
        self._folders, self._archive_count = listing.folders, len(listing.files)

    async def _find_sources_without_terms(self) -> None:
        found = await self._index.read(IndexFile.sources_without_terms)
        self._backlog.without_terms = dict.fromkeys(found)

    async def _apply(self, changes: Sequence[Change]) -> None:
        def subjects(*kinds: ChangeKind) -> list[str]:
            return [change.subject for change in changes if change.kind in kinds]

        users = list(map(UserId, subjects(ChangeKind.OPT_OUT)))
        names = await self._db.read(
            lambda tx: [
                name for user in users for name in transcript_queries.display_names(tx, user)
            ]
        )
        edited = subjects(ChangeKind.EDIT)

        def apply(file: IndexFile) -> list[Source]:
            for room in subjects(ChangeKind.ERASE_ROOM):
                file.remove_room(RoomId(room))
            erased_users = subjects(ChangeKind.ERASE_USER)
            file.remove_messages(erased_users)
            mentioned = [*edited, *subjects(ChangeKind.MESSAGE), *erased_users, *users, *names]
            stale = file.sources_mentioning(mentioned)
            file.mark_stale(stale)
            if len(subjects(ChangeKind.EDIT, ChangeKind.MODE)) < len(changes):
                file.request_purge()
            return stale

        def unarchived(file: IndexFile) -> list[str]:
            return [
                e for e in edited if not any(s.is_archive for s in file.sources_mentioning([e]))
            ]

        # A stored edit is needed only for a message that is already archived. The transcript has
        # the other edits, so any archive that is written later will have them too.
        needless = edited
        if self._index.path.exists():
            self._queue(await self._index.write(apply))
            needless = await self._index.read(unarchived) if not self._backlog.archives else []
        if subjects(ChangeKind.MODE):
            self._sessions_seen_until = 0

        def finish(tx: Tx) -> None:
            edit_queries.remove_edits(tx, needless)
            index_change_queue.remove_changes(tx, changes)

        await self._db.write(finish)
        if subjects(ChangeKind.ERASE_USER, ChangeKind.ERASE_ROOM):
            await self._db.scrub()

    def _queue(self, stale: Collection[Source]) -> None:
        """Put sources at the front, so that a correction does not wait for a rebuild."""
        backlog = self._backlog
        backlog.sessions |= dict.fromkeys(s.name for s in stale if not s.is_archive)
        backlog.archives = dict.fromkeys(s.name for s in stale if s.is_archive) | backlog.archives

    async def _step(self, work: _Backlog) -> None:
        if work.sessions:
            await self._index_sessions(list(islice(reversed(work.sessions), _SESSIONS_IN_A_STEP)))
            await self._find_sources_without_terms()
        elif work.archives:
            await self._index_archives(list(islice(work.archives, _ARCHIVES_IN_A_STEP)))
            await self._find_sources_without_terms()
        elif work.without_terms:
            source = next(iter(work.without_terms))
            if not await self._index.write(lambda file: file.add_terms(source)):
                del self._backlog.without_terms[source]
        self._db.signals.fire(INDEXED)

    async def _index_sessions(self, keys: Sequence[str]) -> None:
        """Index the first few of these sessions."""
        settings = self._settings.current
        indexed = await self._index.read(lambda file: {k: file.session_progress(k) for k in keys})
        indexed |= {key: Progress() for key in keys if key in self._rereads.sessions}
        generation = self._index.generation

        def read(tx: Tx, key: str) -> SourceContent | None:
            state = transcript_queries.session_state(tx, key)
            if not state or mode_at(tx, settings, state.room_id, state.thread_root) is Mode.OFF:
                return None
            return index_source_reader.read_session(tx, state, indexed[key])

        def read_first_few(tx: Tx) -> dict[str, SourceContent | None]:
            found, chars = {}, 0
            for key in keys:
                content = found[key] = read(tx, key)
                chars += _chars_in(content.messages) if content else 0
                if chars >= CHARS_IN_A_STEP:
                    break
            return found

        contents = await self._db.read(read_first_few)

        def store(file: IndexFile) -> bool:
            # If the index file was replaced or changed meanwhile, it may lack a session's earlier
            # messages. Do not store only the newest ones; the session is read again instead.
            if generation != self._index.generation:
                return False
            for key, content in contents.items():
                if content:
                    file.store(content)
                else:
                    file.remove(key, is_archive=False)
            return True

        if await self._index.write(store):
            for key in contents:
                self._backlog.sessions.pop(key, None)
                self._rereads.sessions.pop(key, None)

    async def _index_archives(self, paths: Sequence[str]) -> None:
        files, gone = await self._index.read(partial(self._read_archives, paths))
        contents = await self._db.read(
            lambda tx: [index_source_reader.archive_content(tx, f) for f in files]
        )

        def store(file: IndexFile) -> None:
            for path in gone:
                file.remove(path, is_archive=True)
            for content in contents:
                file.store(content)

        await self._index.write(store)
        for path in (*gone, *(file.source.name for file in files)):
            self._backlog.archives.pop(path, None)
            self._rereads.archives.pop(path, None)

    def _read_archives(
        self, paths: Sequence[str], _: IndexFile
    ) -> tuple[list[index_source_reader.ArchiveFile], list[str]]:
        """Return the first few files, and the paths among them that no longer exist."""
        files, gone, chars = [], [], 0
        for path in paths:
            if chars >= CHARS_IN_A_STEP:
                break
            if stamp := stamp_of(self._vault.folder, path):
                files.append(index_source_reader.read_archive(self._vault, path, stamp))
                chars += _chars_in(files[-1].messages)
            else:
                gone.append(path)
        return files, gone


def _chars_in(messages: Sequence[Message]) -> int:
    return sum(len(message.text) for message in messages)


def _differing(known: dict[str, str], wanted: dict[str, str]) -> list[str]:
    changed = [name for name, stamp in wanted.items() if known.get(name) != stamp]
    return [*(known.keys() - wanted.keys()), *changed]

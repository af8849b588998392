"""Erase messages, a person or a room from the vault, and delete archives that have expired.

Files cannot be changed inside a transaction, so an erasure has two stages. `begin_erasure` runs in
the caller's transaction: it deletes what is in the database, and stores what remains to be done.
`VaultEraser.finish` then changes the files, and removes the stored work only afterwards. A job
calls it after every `begin_erasure` and at start-up, so a crash only delays an erasure.

Erasing a person means finding the ids of their messages and of the answers, and then treating
each as redacted. That also removes the copies, such as a quotation in someone else's reply.
"""

import asyncio
import logging
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.core.ids import EventId, MessageId, RoomId, UserId
from cornbot.core.iso_times import parse_time
from cornbot.db import erased_events, key_value, replies, transcript
from cornbot.db.interface import Database, Tx
from cornbot.feature import EraseMessages, EraseUser, Erasure, MessageRef
from cornbot.features.archive import (
    archive_format,
    rehydration_queries,
    room_state_queries,
    segment_job_queries,
    undo_clear_queries,
)
from cornbot.features.archive.archive_format import Block, BlockKind
from cornbot.features.archive.archive_writer import ARCHIVED, to_blocks
from cornbot.features.archive.job_retry_loop import run_when_signalled
from cornbot.features.archive.paths import filed_under
from cornbot.features.archive.vault import StoredArchive, Unreadable, Vault, VaultUnavailable
from cornbot.features.archive.vault_listing import list_vault

log = logging.getLogger(__name__)

_PENDING_USERS = "archive.users_to_erase"
"""A key in `key_value`. Its value maps each user to their display name in each room."""
_PENDING_ROOMS = "archive.rooms_to_erase"
"""A key in `key_value`. Its value is an object whose keys are room ids."""


@dataclass(slots=True)
class _Exchange:
    """Consecutive messages by people, and the answers that follow them."""

    erased: list[Block] = field(default_factory=list)
    """The messages of the person who is being erased."""
    others: list[Block] = field(default_factory=list)
    answers: list[Block] = field(default_factory=list)


def begin_erasure(tx: Tx, what: Erasure) -> Sequence[MessageRef]:
    """Do the first stage of an erasure. Returns the messages removed from cleared sessions.

    For a person or a room, call it before the core deletes their messages and room state, which
    tell how to find their words in older archives.
    """
    if isinstance(what, EraseMessages):
        mark_redacted(tx, what.ids)
        for key, message in what.messages:
            undo_clear_queries.remove(tx, key, message)
        return ()
    if isinstance(what, EraseUser):
        return _begin_for_user(tx, what.user)
    _begin_for_room(tx, what.room_id)
    return ()


def being_erased(tx: Tx) -> set[str]:
    """Return the users and rooms whose erasure has not reached the files yet."""
    return {*_pending(tx, _PENDING_USERS), *_pending(tx, _PENDING_ROOMS)}


def mark_redacted(tx: Tx, ids: Iterable[str]) -> None:
    """Keep these messages from every model, and queue their removal from the vault."""
    for event in map(EventId, ids):
        erased_events.add(tx, [event])
        rehydration_queries.withhold_quoting(tx, event)
        for segment in segment_job_queries.rename_segments(tx, event):
            room_state_queries.drop(tx, segment, "m.room.name")


def _begin_for_user(tx: Tx, user: UserId) -> list[MessageRef]:
    removed = []
    for key in undo_clear_queries.with_messages_of(tx, user):
        blocks = to_blocks(undo_clear_queries.messages(tx, key))
        exchanges = _exchanges(blocks, lambda block: block.sender == user)
        for block in _blocks_to_erase(tx, exchanges):
            message = MessageId(block.ids[0])
            undo_clear_queries.remove(tx, key, message)
            transcript.remove_quotes_of(tx, EventId(block.ids[-1]))
            mark_redacted(tx, block.ids)
            removed.append(MessageRef(key, message))
    sql = "SELECT DISTINCT id FROM messages WHERE sender = ? AND role = 'user'"
    mark_redacted(tx, [message for (message,) in tx.all(sql, user)])
    # Drop every session's archive excerpt. The next turn reads it again if the archive still
    # exists.
    rehydration_queries.withhold_all(tx)
    segment_job_queries.drop_summaries(tx)
    names = room_state_queries.unambiguous_names(tx, user)
    earlier = _pending(tx, _PENDING_USERS)
    key_value.put(tx, _PENDING_USERS, {**earlier, user: {**earlier.get(user, {}), **names}})
    tx.signal(erased_events.TOPIC)
    return removed


def _begin_for_room(tx: Tx, room: RoomId) -> None:
    # What was said in a segment room is archived under its home room, and is found by these ids.
    sql = (
        "SELECT DISTINCT m.id FROM messages m JOIN sessions s ON s.key = m.session_key"
        " WHERE s.room_id = ? AND m.position > 0"
    )
    mark_redacted(tx, [message for (message,) in tx.all(sql, room)])
    undo_clear_queries.delete_in_room(tx, room)
    rehydration_queries.delete_for_room(tx, room)
    segment_job_queries.delete_for_room(tx, room)
    key_value.put(tx, _PENDING_ROOMS, {**_pending(tx, _PENDING_ROOMS), room: {}})
    tx.signal(erased_events.TOPIC)


class VaultEraser:
    """Changes the vault's files. Only the holder of the state lock may use it."""

    def __init__(self, db: Database, clock: Clock, vault: Vault) -> None:
        self._db = db
        self._clock = clock
        self._vault = vault
        self._finder = _MessageFinder(vault)
        self._lock = asyncio.Lock()

    async def run(self) -> None:
        """Finish each erasure in the background, and keep trying if the vault fails."""

        async def try_to_finish() -> bool:
            try:
                await self.finish()
            except StorageError as error:
                log.error("Erased messages are not yet removed from the vault. %s", error)
                return False
            return True

        await run_when_signalled(
            self._db, self._clock, erased_events.TOPIC, try_to_finish, first_s=1
        )

    async def finish(self) -> None:
        """Return once every recorded erasure has reached the files.

        Raises StorageError if a file cannot be changed. That work stays recorded, and the rest is
        done all the same.
        """
        async with self._lock:
            failure = None
            for step in (self._erase_rooms, self._erase_users, self._erase_messages):
                try:
                    await step()
                except StorageError as error:
                    failure = error
            if failure:
                raise failure

    async def delete_older_than(self, cutoff: float) -> int:
        """Delete the archives whose last message is older than `cutoff`, and return their number.

        The age of an imported conversation counts from the time of the import. A file that is filed
        under no room was not written by cornbot, and is kept. Conversations that were kept for
        `!undo` expire too.
        """

        def find_expired() -> list[str]:
            archives = _readable_archives(self._vault)
            return [a.path for a in archives if a.room and self._last_written(a) < cutoff]

        async with self._lock:
            await self._db.write(lambda tx: undo_clear_queries.delete_older_than(tx, cutoff))
            paths = await asyncio.to_thread(find_expired)
            await self._change_files(paths, self._vault.delete)
        return len(paths)

    async def blocks_of(self, user: UserId) -> list[Block]:
        """Return the archived messages that erasing this person would remove. Changes nothing."""
        by_room = await self._db.read(lambda tx: room_state_queries.unambiguous_names(tx, user))
        names = {str(room): name for room, name in by_room.items()}
        exchanges = await asyncio.to_thread(self._exchanges_of, user, names)
        return await self._db.read(lambda tx: list(_blocks_to_erase(tx, exchanges)))

    async def _erase_rooms(self) -> None:
        for room in await self._db.read(lambda tx: _pending(tx, _PENDING_ROOMS)):
            paths = await asyncio.to_thread(self.paths_filed_under, room)
            await self._change_files(paths, self._vault.delete)
            await self._db.write(partial(_remove_pending, name=_PENDING_ROOMS, subject=room))
            await self._db.scrub()

    async def _erase_users(self) -> None:
        pending = await self._db.read(lambda tx: _pending(tx, _PENDING_USERS))
        for user, names in pending.items():
            exchanges = await asyncio.to_thread(self._exchanges_of, user, names)
            await self._db.write(partial(_mark_user_redacted, user=user, exchanges=exchanges))
            await self._db.scrub()

    async def _erase_messages(self) -> None:
        while ids := await self._db.write(erased_events.take):
            paths = await asyncio.to_thread(self._finder.paths_naming, ids)
            await self._change_files(paths, partial(self._vault.erase, ids=ids), ids)
            await self._db.write(partial(erased_events.mark_done, events=ids))

    async def _change_files(
        self, paths: Sequence[str], change: Callable[[str], None], redacted: Sequence[str] = ()
    ) -> None:
        """Apply `change` to each archive, and drop what the database has copied from it."""

        def drop_copies(tx: Tx) -> None:
            for path in paths:
                erased_events.erase_recall_results(tx, path)
                if not redacted:
                    rehydration_queries.delete_for_path(tx, path)
                segment_job_queries.drop_summaries(tx)

        if not paths and not redacted:
            return
        # Drop the copies before changing the files. Otherwise, after a crash in between, we could
        # no longer tell which archives had contained the erased messages.
        await self._db.write(drop_copies)
        failure = None
        for path in paths:
            try:
                await asyncio.to_thread(change, path)
            except StorageError as error:
                # Carry on, so that one failing archive does not stop the erasure in the others.
                failure = error
        # Drop them again, because a turn may have read the files meanwhile.
        await self._db.write(drop_copies)
        if paths:
            self._db.signals.fire(ARCHIVED)
        await self._db.scrub()
        if failure:
            raise failure

    def paths_filed_under(self, room: str) -> list[str]:
        paths = []
        for path in _list_archives(self._vault):
            # The folder's name usually gives the room, even for a file that cannot be read.
            filed = filed_under(path, None)
            if filed is None or not filed.startswith("!"):
                filed = archive.room if (archive := _read(self._vault, path)) else None
            if filed == room:
                paths.append(path)
        return paths

    def _exchanges_of(self, user: str, names: Mapping[str, str]) -> list[_Exchange]:
        def is_theirs(name: str | None, block: Block) -> bool:
            if block.is_legacy and not block.sender:
                return block.speaker == name
            return block.sender == user

        return [
            exchange
            for archive in _readable_archives(self._vault)
            for exchange in _exchanges(
                archive_format.parse(archive.text),
                partial(is_theirs, names.get(archive.room or "")),
            )
        ]

    def _last_written(self, archive: StoredArchive) -> float:
        times = [block.at for block in archive_format.parse(archive.text)]
        times += [parse_time(archive.fields.get(name)) or 0 for name in ("started", "imported")]
        try:
            return max(times) or (self._vault.folder / archive.path).stat().st_mtime
        except OSError:
            return float("inf")


class _MessageFinder:
    """Finds the archives that name a message, reading only files that are new or have changed.

    It keeps four bytes for each id. A false match costs one needless read.
    """

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._stamps: dict[str, str] = {}
        self._hashes: dict[str, array[int]] = {}

    def paths_naming(self, ids: Collection[str]) -> list[str]:
        stamps = _list_archives(self._vault)
        for path in self._stamps.keys() - stamps.keys():
            del self._stamps[path], self._hashes[path]
        for path, stamp in stamps.items():
            if self._stamps.get(path) != stamp and (archive := _read(self._vault, path)):
                self._hashes[path] = array("I", map(_hash, archive_format.ids_in(archive.text)))
                self._stamps[path] = stamp
        wanted = set(map(_hash, ids))
        return [path for path, hashes in self._hashes.items() if not wanted.isdisjoint(hashes)]


def _hash(message_id: str) -> int:
    return hash(message_id) & 0xFFFFFFFF


def _list_archives(vault: Vault) -> dict[str, str]:
    """Map each archive's path to its stamp, which changes whenever the file does.

    Also delete the files left by unfinished writes, because they may contain erased messages.
    """
    listing = list_vault(vault.folder)
    for draft in listing.drafts:
        vault.drop_draft(draft)
    return listing.files


def _readable_archives(vault: Vault) -> Iterator[StoredArchive]:
    return filter(None, (_read(vault, path) for path in _list_archives(vault)))


def _read(vault: Vault, path: str) -> StoredArchive | None:
    try:
        return vault.read(path)
    except VaultUnavailable:
        raise
    except Unreadable as error:
        log.warning("Nothing can be erased from this file: %s", error)
        return None


def _exchanges(blocks: Iterable[Block], is_erased: Callable[[Block], bool]) -> list[_Exchange]:
    """Return the exchanges in which the person took part."""
    found = [_Exchange()]
    for block in blocks:
        if block.ids and block.kind is BlockKind.ASSISTANT:
            found[-1].answers.append(block)
        elif block.ids and block.kind is BlockKind.USER:
            if found[-1].answers:
                found.append(_Exchange())
            (found[-1].erased if is_erased(block) else found[-1].others).append(block)
    return [exchange for exchange in found if exchange.erased]


def _blocks_to_erase(tx: Tx, exchanges: Iterable[_Exchange]) -> Iterator[Block]:
    """Yield the person's messages, and each answer that may have been meant for them."""

    def answers_to(questions: Iterable[Block]) -> set[str]:
        events = (EventId(block.ids[0]) for block in questions)
        return {reply.id for event in events for reply in replies.answers_for(tx, event)}

    for exchange in exchanges:
        for_others = answers_to(exchange.others) - answers_to(exchange.erased)
        yield from exchange.erased
        yield from (answer for answer in exchange.answers if answer.ids[0] not in for_others)


def _mark_user_redacted(tx: Tx, user: str, exchanges: Sequence[_Exchange]) -> None:
    mark_redacted(tx, [each for block in _blocks_to_erase(tx, exchanges) for each in block.ids])
    _remove_pending(tx, _PENDING_USERS, user)


def _pending(tx: Tx, name: str) -> dict[str, dict[str, str]]:
    return key_value.get(tx, name) or {}


def _remove_pending(tx: Tx, name: str, subject: str) -> None:
    key_value.put(tx, name, {k: v for k, v in _pending(tx, name).items() if k != subject})

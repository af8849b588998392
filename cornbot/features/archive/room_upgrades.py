"""Move a room's sessions, settings and fold entries to the room that it was upgraded to."""

import asyncio
import logging
from collections.abc import Container

from cornbot.config.access import may_invite
from cornbot.core.errors import MatrixError, describe_exception
from cornbot.core.ids import EventId, RoomId, SessionKey, derived_id, server_of
from cornbot.core.session_types import RehydrationState, session_key
from cornbot.core.supervisor import is_fatal
from cornbot.db import room_successors, rooms, sessions, transcript
from cornbot.db.interface import Tx
from cornbot.feature_set import FeatureSet
from cornbot.features.archive import rehydration_queries, room_state_queries, undo_clear_queries
from cornbot.features.archive.archive_writer import ArchiveWriter
from cornbot.features.archive.job_retry_loop import run_when_signalled
from cornbot.features.archive.read_access import may_read
from cornbot.features.archive.room_state_queries import StoredStateEvent
from cornbot.features.archive.segment_to_thread import TOMBSTONE, root_text
from cornbot.features.archive.state_events import FOLD, LIFECYCLE, is_trusted_writer, link
from cornbot.features.archive.vault import StoredArchive, Unreadable, Vault, VaultUnavailable
from cornbot.matrix.room_admin import RoomAdmin
from cornbot.matrix.room_state import RoomState
from cornbot.runtime.run_dependencies import Environment

log = logging.getLogger(__name__)

CREATE = "m.room.create"
_THREADS_REOPENED = 20


def move_timeline_if_upgraded(tx: Tx, features: FeatureSet, room: RoomId, kind: str) -> None:
    """If new state completes an upgrade, move the main timeline before its next message."""
    if kind == TOMBSTONE:
        tx.signal(room_successors.CHANGED)
        successor = _content(tx, room, TOMBSTONE).get("replacement_room")
        room = RoomId(successor if isinstance(successor, str) else "")
    elif kind != CREATE:
        return
    predecessor = _content(tx, room, CREATE).get("predecessor")
    old = predecessor.get("room_id") if isinstance(predecessor, dict) else None
    # Each room must name the other. That also rules out the tombstone of a folded segment.
    if not isinstance(old, str) or old == room:
        return
    source = RoomId(old)
    if _content(tx, source, TOMBSTONE).get("replacement_room") != room:
        return
    if room_successors.add(tx, room, source, is_upgrade=True):
        rooms.copy_preferences(tx, source, room)
        if sessions.find(tx, session_key(source)):
            sessions.ensure(tx, session_key(room), room)
            move_session(tx, features, session_key(source), session_key(room))


def _content(tx: Tx, room: RoomId, kind: str) -> dict[str, object]:
    stored = room_state_queries.find(tx, room, kind)
    return stored.content if stored else {}


class RoomUpgradeMigrator:
    """Joins upgraded rooms and moves their threads, in the background.

    A thread cannot start from another room's event, so each gets a new root in the new room.
    """

    def __init__(self, env: Environment, vault: Vault, room_admin: RoomAdmin) -> None:
        self._env = env
        self._vault = vault
        self._room_admin = room_admin
        self._followed: set[str] = set()

    async def run(self) -> None:
        env, topic = self._env, room_successors.CHANGED
        await run_when_signalled(env.db, env.clock, topic, self._migrate_all, first_s=5)

    async def _migrate_all(self) -> bool:
        """Returns False if something has to be tried again."""
        db, complete = self._env.db, True
        for tombstone in await db.read(room_state_queries.tombstones_to_follow):
            complete &= await self._join_successor(tombstone)
        for upgrade in await db.read(room_successors.list_all):
            try:
                if upgrade.carrying:
                    await self._migrate(upgrade.parent, upgrade.room)
            except Exception as error:
                if is_fatal(error):
                    raise
                complete, cause = False, describe_exception(error)
                log.warning("Not all of %s is carried over yet: %s", upgrade.parent, cause)
        return complete

    async def _join_successor(self, tombstone: StoredStateEvent) -> bool:
        """Returns False if it is to be tried again."""
        successor = tombstone.content["replacement_room"]
        access = self._env.settings.current.access
        if successor not in self._followed and may_invite(access, tombstone.sender):
            try:
                await self._room_admin.join(successor, server_of(tombstone.sender))
            except MatrixError as error:
                log.warning(
                    "Invite the bot to %r, the upgrade of %s: %s", successor, tombstone.room, error
                )
                if error.is_retryable:
                    return False
            self._followed.add(successor)
        return True

    async def _migrate(self, old: RoomId, room: RoomId) -> None:
        db, room_admin, settings = self._env.db, self._room_admin, self._env.settings.current
        new = await room_admin.get_room_state(room)
        posted = await room_admin.find_notices(room, [room_admin.user_id], 100)
        lifecycle, entries, threads = await db.read(
            lambda tx: (
                room_state_queries.find(tx, old, LIFECYCLE),
                {
                    stored.key: stored
                    for stored in room_state_queries.all_of_type(tx, old, FOLD)
                    if stored.content
                },
                _threads(tx, old, room, posted),
            )
        )
        if (
            lifecycle
            and is_trusted_writer(settings, lifecycle.sender)
            and not new.get(LIFECYCLE).content
        ):
            if new.may_set_state(room_admin.user_id, LIFECYCLE):
                await room_admin.put_state(room, LIFECYCLE, lifecycle.content)
            else:
                log.warning("The bot lacks the power to send %s in %s.", LIFECYCLE, room)
        threads = [root for root in threads if root not in entries]
        for thread in threads[_THREADS_REOPENED:]:
            await ArchiveWriter(db, self._vault).archive(session_key(old, thread))
        for root in (*entries, *reversed(threads[:_THREADS_REOPENED])):
            await self._reopen_thread(old, EventId(root), entries.get(root), new, posted)

        def finish(tx: Tx) -> None:
            self._env.features.on_room_moved(tx, old, room)
            room_successors.mark_carried_over(tx, room)

        await db.write(finish)

    async def _reopen_thread(
        self,
        old: RoomId,
        old_root: EventId,
        entry: StoredStateEvent | None,
        new: RoomState,
        posted: dict[str, EventId],
    ) -> None:
        db, room_admin = self._env.db, self._room_admin
        archive = await self._archive(entry) if entry else None
        # Fold entries that the bot writes are trusted. So it must not copy an entry from an
        # untrusted sender, which would make that entry trusted too.
        own = archive and archive.room == old
        if entry and not own and not is_trusted_writer(self._env.settings.current, entry.sender):
            entry = archive = None
        source = session_key(old, old_root)
        if not entry and not await db.read(lambda tx: transcript.last(tx, source, 1)):
            return
        where = link(old, server_of(room_admin.user_id), old_root)
        text = f"[This thread]({where}) carries on here."
        if entry:
            title, bot = "", room_admin.user_id
            if archive and (filed := archive.room):
                shown = await db.read(lambda tx: may_read(tx, bot, new.id, filed))
                title = archive.fields.get("title", "") if shown else ""
            path, segment = archive.path if archive else "", str(entry.content.get("segment"))
            text = root_text(title, "", path, segment)
        operation = _operation(new.id, old_root)
        root = posted.get(operation) or await room_admin.send_notice(new, operation, text)

        def move(tx: Tx) -> None:
            target = session_key(new.id, root)
            sessions.ensure(tx, target, new.id, root)
            if transcript.last(tx, source, 1):
                move_session(tx, self._env.features, source, target)
            # The seed links the thread to its archive even if the bot may not write the fold index.
            if archive and not rehydration_queries.find(tx, target):
                rehydration_queries.store_seed(tx, target, archive.path, archive.room, None)

        await db.write(move)
        if (
            entry
            and not new.get(FOLD, root).content
            and new.may_set_state(room_admin.user_id, FOLD)
        ):
            await room_admin.put_state(new.id, FOLD, entry.content, root)

    async def _archive(self, entry: StoredStateEvent) -> StoredArchive | None:
        if isinstance(path := entry.content.get("vault"), str):
            try:
                return await asyncio.to_thread(self._vault.tail, path, 1)
            except VaultUnavailable:
                raise
            except Unreadable as error:
                log.warning("A folded thread is carried over without its archive: %s", error)
        return None


def _operation(new: RoomId, old_root: EventId) -> str:
    return derived_id("carried", new, old_root)


def _threads(tx: Tx, old: RoomId, new: RoomId, posted: Container[str]) -> list[EventId]:
    """Return the roots of threads with messages, and of those already moved, newest first."""
    return [
        root
        for session in sessions.recent(tx, 1_000_000, old)
        if (root := session.thread_root)
        and (_operation(new, root) in posted or transcript.last(tx, session.key, 1))
    ]


def move_session(tx: Tx, features: FeatureSet, source: SessionKey, target: SessionKey) -> None:
    """Move the source's conversation to the start of the target's. Both sessions must exist."""
    old = sessions.get(tx, source)
    features.on_session_moved(tx, old, sessions.get(tx, target))
    sessions.copy_prompt_source(tx, source, target)
    ends = "SELECT MIN(position), MAX(position) FROM messages WHERE session_key = ?"
    first, last = tx.all(ends, target)[0][0], tx.all(ends, source)[0][1]
    # The moved messages get negative positions, like backfilled ones, so the target's own messages
    # keep their positions.
    shift = min(first or 0, 0) - 1 - (last or 0)
    tx.execute("UPDATE messages SET position = position + ? WHERE session_key = ?", shift, source)
    undo_clear_queries.move_messages(tx, source, target)
    tx.execute(
        "UPDATE sessions SET conversation_id = ?, model = COALESCE(model, ?),"
        " system_prompt = COALESCE(system_prompt, ?), summary = ?, summary_position = ?"
        " WHERE key = ?",
        old.conversation_id,
        old.model,
        old.system_prompt,
        old.summary,
        None if old.summary_position is None else old.summary_position + shift,
        target,
    )
    if old.rehydration in (RehydrationState.SEEDED, RehydrationState.CLEARED):
        tx.execute("UPDATE sessions SET seeding = ? WHERE key = ?", old.rehydration, target)
        tx.execute("DELETE FROM seeds WHERE session_key = ?", target)
        tx.execute("UPDATE seeds SET session_key = ? WHERE session_key = ?", target, source)
    if tx.one("SELECT 1 FROM sessions WHERE key = ? AND engaged = 1", source):
        sessions.mark_bot_addressed(tx, target)
    # Delete the old session's summary and excerpt, because redactions no longer reach them.
    transcript.reset(tx, source)
    sessions.touch(tx, target)

"""Create a segment, which is a room of its own for a conversation that was cleared."""

import asyncio
import logging
from collections.abc import Set
from contextlib import suppress

from cornbot.core.errors import MatrixError, describe_exception
from cornbot.core.ids import RoomId, UserId
from cornbot.core.iso_times import day, iso
from cornbot.core.supervisor import is_fatal
from cornbot.db import erased_events, room_successors
from cornbot.db.interface import Tx
from cornbot.features.archive import segment_job_queries
from cornbot.features.archive.archive_format import one_line
from cornbot.features.archive.job_retry_loop import run_when_signalled
from cornbot.features.archive.segment_job_queries import PendingSegment
from cornbot.features.archive.state_events import INVITE_RETRY_S, LIFECYCLE, invitees
from cornbot.features.archive.vault import Unreadable, Vault
from cornbot.matrix.room_admin import RoomAdmin
from cornbot.matrix.room_state import RoomState
from cornbot.runtime.run_dependencies import Environment

log = logging.getLogger(__name__)


class SegmentRoomCreator:
    """Creates the rooms that `!clear` asked for. Each step can be repeated after a crash."""

    def __init__(self, env: Environment, vault: Vault, room_admin: RoomAdmin) -> None:
        self._env = env
        self._vault = vault
        self._room_admin = room_admin
        self._lock = asyncio.Lock()

    async def run(self) -> None:
        env, topic = self._env, segment_job_queries.SEGMENT_REQUESTED
        await run_when_signalled(env.db, env.clock, topic, self.create_all, first_s=5)

    async def create_all(self) -> bool:
        """Create or rename every pending segment. Returns False if one has to be tried again."""
        async with self._lock:
            complete = True
            for pending in await self._env.db.read(segment_job_queries.pending_segments):
                try:
                    complete &= await self._complete(pending)
                except Exception as error:
                    if is_fatal(error):
                        raise
                    complete, cause = False, describe_exception(error)
                    log.warning("A segment of %s is not filed yet: %s", pending.home, cause)
            return complete

    async def _complete(self, pending: PendingSegment) -> bool:
        """Do what remains for a segment. Returns False if an invitation has to be tried again."""
        room_admin, operation, room = self._room_admin, pending.operation, pending.room_id

        def record(tx: Tx, done: bool = False) -> None:
            segment_job_queries.record_progress(tx, operation, room, done=done)
            if room:
                room_successors.add(tx, room, pending.home)

        if not room and pending.tried:
            room = await room_admin.find_created_room(operation)
        home = await self._state_if_joined(pending.home)
        invited = invitees(self._env.settings.current, home) if home else {}
        if not room and home and invited:
            await self._env.db.write(record, flush=True)
            room = await self._create(pending, home)
        await self._env.db.write(record)
        segment = await self._state_if_joined(room) if room else None
        done = True
        if segment is None:
            log.warning("No segment is filed for %s, because everyone has left.", pending.home)
        else:
            done = await self._invite_and_announce(pending, segment, invited.keys())
            await self._rename(pending, segment)
        await self._env.db.write(lambda tx: record(tx, done=done))
        return done

    async def _invite_and_announce(
        self, pending: PendingSegment, segment: RoomState, people: Set[UserId]
    ) -> bool:
        """Invite people and post the notice. Returns False if an invitation must be repeated."""
        room_admin, operation = self._room_admin, pending.operation
        may_retry = self._env.clock.now() < pending.since + INVITE_RETRY_S
        has_notice = operation in await room_admin.find_notices(
            segment.id, [room_admin.user_id], 10
        )
        # The notice is posted after the invitations, so it shows that each was tried at least once.
        # When the time for retries is over too, nobody is left to invite.
        if has_notice and not may_retry:
            return True
        result = await room_admin.invite(segment, people - segment.members("leave"))
        if not has_notice:
            text = f"This conversation is archived as `{pending.path}`. Write here to resume it."
            await room_admin.send_notice(result.room, operation, text)
        return not result.unreachable or not may_retry

    async def _rename(self, pending: PendingSegment, segment: RoomState) -> None:
        """Name the room again, because the message that it was named after may be redacted."""
        name, name_event = await self._name(pending, segment.encrypted), segment.get("m.room.name")
        if (
            name != segment.name
            and name_event.event
            and name_event.sender == self._room_admin.user_id
        ):
            # Redact the old name first, or the new event would show it as its previous content.
            await self._room_admin.redact(segment.id, name_event.event)
            await self._room_admin.put_state(segment.id, "m.room.name", {"name": name})

    async def _create(self, pending: PendingSegment, home: RoomState) -> RoomId:
        lifecycle = {
            "state": "segment",
            "segment_of": home.id,
            "since": iso(pending.since),
            "vault": pending.path,
        }
        return await self._room_admin.create(
            pending.operation,
            await self._name(pending, home.encrypted),
            invitees(self._env.settings.current, home),
            state={LIFECYCLE: lifecycle},
            creation={},
            encrypted=home.encrypted,
        )

    async def _name(self, pending: PendingSegment, encrypted: bool) -> str:
        # A room's name is never encrypted.
        if not encrypted or self._env.settings.current.fold.name_encrypted_segments:
            with suppress(Unreadable):
                fields = (await asyncio.to_thread(self._vault.tail, pending.path, 1)).fields
                source = [fields.get("opening", "")]
                erased = await self._env.db.read(lambda tx: erased_events.filter_erased(tx, source))
                if (title := one_line(fields.get("title", ""), 60)) and not erased:
                    return f"{title} ({day(pending.since)})"
        return f"Conversation ({day(pending.since)} {iso(pending.since)[11:16]} UTC)"

    async def _state_if_joined(self, room: RoomId) -> RoomState | None:
        """Return the room's state, or None if the bot has left it."""
        try:
            found = await self._room_admin.get_room_state(room)
        except MatrixError as error:
            if error.status in (403, 404) and not error.is_retryable:
                return None
            raise
        return found if self._room_admin.user_id in found.members("join") else None

"""Filing a cleared conversation as a room of its own."""

import asyncio
import logging
from contextlib import suppress

from cornbot.core.clock import backoff
from cornbot.core.errors import MatrixError, describe_exception
from cornbot.core.ids import RoomId
from cornbot.core.supervisor import is_fatal
from cornbot.db import erasures, room_successors
from cornbot.db.database import Tx
from cornbot.features.archive import fold_queries
from cornbot.features.archive.archive_format import one_line
from cornbot.features.archive.fold_queries import Filing
from cornbot.features.archive.state_events import LIFECYCLE, people
from cornbot.features.archive.times import day, iso
from cornbot.features.archive.vault import Unreadable, Vault
from cornbot.matrix.room_admin import RoomAdmin
from cornbot.matrix.room_state import RoomState
from cornbot.runtime.environment import Environment

log = logging.getLogger(__name__)


class SegmentRoomCreator:
    def __init__(self, env: Environment, vault: Vault, room_admin: RoomAdmin) -> None:
        self._env = env
        self._vault = vault
        self._room_admin = room_admin
        self._filing = asyncio.Lock()

    async def run(self) -> None:
        with self._env.db.signals.listen(fold_queries.FILINGS) as asked:
            delays = backoff(5, 3600)
            while True:
                asked.clear()
                if await self.file_all():
                    delays = backoff(5, 3600)
                    await asked.wait()
                else:
                    await self._env.clock.wait(asked, next(delays))

    async def file_all(self) -> bool:
        """Returns whether nothing is left to try again."""
        async with self._filing:
            complete = True
            for filing in await self._env.db.read(fold_queries.filings_due):
                try:
                    await self._file(filing)
                except Exception as error:
                    if is_fatal(error):
                        raise
                    complete, cause = False, describe_exception(error)
                    log.warning("A segment of %s is not filed yet: %s", filing.home, cause)
            return complete

    async def _file(self, filing: Filing) -> None:
        room_admin, operation, room = self._room_admin, filing.operation, filing.room_id

        def note(tx: Tx, done: bool = False) -> None:
            fold_queries.note_filing(tx, operation, room, done=done)
            if room:
                room_successors.add(tx, room, filing.home)

        if not room and filing.tried:
            room = await room_admin.find_created_room(operation)
        home = await self._survey(filing.home)
        invited = people(self._env.settings.current, home) if home else {}
        if not room and home and invited:
            await self._env.db.write(note, flush=True)
            room = await self._create(filing, home)
        await self._env.db.write(note)
        segment = await self._survey(room) if room else None
        if segment is None:
            log.warning("No segment is filed for %s, because everyone has left.", filing.home)
        else:
            # The notice comes last, so until it is there an invitation may be missing.
            if operation not in await room_admin.find_notices(segment.id, [room_admin.user_id], 10):
                segment = await room_admin.invite(
                    segment, invited.keys() - segment.members("leave")
                )
                await room_admin.send_notice(
                    segment,
                    operation,
                    f"This conversation is archived as `{filing.path}`. Write here to carry it on.",
                )
            await self._rename(filing, segment)
        await self._env.db.write(lambda tx: note(tx, done=True))

    async def _rename(self, filing: Filing, segment: RoomState) -> None:
        """The opening line may have been redacted since the room was named after it."""
        name, given = await self._name(filing, segment.encrypted), segment.get("m.room.name")
        if name != segment.name and given.event and given.sender == self._room_admin.user_id:
            # Otherwise the new name's event would carry the old one, as its previous content.
            await self._room_admin.redact(segment.id, given.event)
            await self._room_admin.put_state(segment.id, "m.room.name", {"name": name})

    async def _create(self, filing: Filing, home: RoomState) -> RoomId:
        lifecycle = {
            "state": "segment",
            "segment_of": home.id,
            "since": iso(filing.since),
            "vault": filing.path,
        }
        return await self._room_admin.create(
            filing.operation,
            await self._name(filing, home.encrypted),
            people(self._env.settings.current, home),
            state={LIFECYCLE: lifecycle},
            creation={},
            encrypted=home.encrypted,
        )

    async def _name(self, filing: Filing, encrypted: bool) -> str:
        # A room's name is never encrypted.
        if not encrypted or self._env.settings.current.fold.name_encrypted_segments:
            with suppress(Unreadable):
                fields = (await asyncio.to_thread(self._vault.tail, filing.path, 1)).fields
                source = [fields.get("opening", "")]
                erased = await self._env.db.read(lambda tx: erasures.filter_erased(tx, source))
                if (title := one_line(fields.get("title", ""), 60)) and not erased:
                    return f"{title} ({day(filing.since)})"
        return f"Conversation ({day(filing.since)} {iso(filing.since)[11:16]} UTC)"

    async def _survey(self, room: RoomId) -> RoomState | None:
        """None for a room that the bot has left."""
        try:
            found = await self._room_admin.get_room_state(room)
        except MatrixError as error:
            if error.status in (403, 404) and not error.passing:
                return None
            raise
        return found if self._room_admin.user_id in found.members("join") else None

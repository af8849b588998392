"""Everything that has been said in a room, over all its threads."""

import logging

from cornbot.chat.backfill import Backfill
from cornbot.chat.events_to_transcript import Clears, rebuild
from cornbot.core.ids import RoomId
from cornbot.core.session import Entry
from cornbot.db import sessions, transcript
from cornbot.db.database import Database, Tx
from cornbot.matrix.events import EncryptedEvent
from cornbot.matrix.history_reader import HistoryReader

log = logging.getLogger(__name__)
_MOST_SESSIONS = 10_000


async def read_room_transcript(
    db: Database, reader: HistoryReader, backfill: Backfill, room: RoomId
) -> list[Entry]:
    """The server has what came while the daemon was down; the store has what attachments said."""
    events = [event async for event in reader.history(room, None)]
    if locked := sum(isinstance(event, EncryptedEvent) for event in events):
        log.warning("%d events in %s cannot be decrypted for its archive", locked, room)

    def merge(tx: Tx) -> list[Entry]:
        converter = backfill.converter(tx, room)
        clears = Clears(converter.bot)
        for event in events:
            clears.begins_after(event)
        standing = [event for event in reversed(events) if event.id not in clears.undone]
        said = {entry.id: entry for entry in rebuild(standing, converter)}
        for session in sessions.recent(tx, _MOST_SESSIONS, room):
            said |= {entry.id: entry for entry in transcript.all_messages(tx, session.key)}
        return list(said.values())

    return await db.read(merge)

"""Read every message of a segment room, from all its threads, for its archive."""

import logging

from cornbot.chat.backfill import Backfill
from cornbot.chat.events_to_transcript import Clears, rebuild
from cornbot.core.ids import RoomId
from cornbot.core.session_types import Entry
from cornbot.db import sessions, transcript
from cornbot.db.interface import Database, Tx
from cornbot.matrix.events import EncryptedEvent
from cornbot.matrix.history_reader import HistoryReader

log = logging.getLogger(__name__)
_MOST_SESSIONS = 10_000


async def read_room_transcript(
    db: Database, reader: HistoryReader, backfill: Backfill, room: RoomId
) -> list[Entry]:
    """Merge the server's history with the stored messages.

    Only the server has what came while the daemon was down, and only the database has the text of
    attachments.
    """
    events = [event async for event in reader.history(room, None)]
    if undecrypted := sum(isinstance(event, EncryptedEvent) for event in events):
        log.warning("%d events in %s cannot be decrypted for its archive", undecrypted, room)

    def merge(tx: Tx) -> list[Entry]:
        converter = backfill.converter(tx, room)
        clears = Clears(converter.bot)
        for event in events:
            clears.begins_after(event)
        kept = [event for event in reversed(events) if event.id not in clears.undone]
        entries = {entry.id: entry for entry in rebuild(kept, converter)}
        for session in sessions.recent(tx, _MOST_SESSIONS, room):
            entries |= {entry.id: entry for entry in transcript.all_messages(tx, session.key)}
        return list(entries.values())

    return await db.read(merge)

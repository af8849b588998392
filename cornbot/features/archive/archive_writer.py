"""Writing a transcript to the vault."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cornbot.config.access import room_listed
from cornbot.config.settings import Settings
from cornbot.core.ids import EventId, RoomId, SessionKey, derived_id
from cornbot.core.session import Entry, Session
from cornbot.db import erasures, sessions, transcript
from cornbot.db.database import Database, Tx
from cornbot.features.archive import (
    archive_format,
    cleared_sessions,
    fold_queries,
    rehydration_queries,
    state_queries,
)
from cornbot.features.archive.archive_format import BOT_NAME, QUOTE_SUFFIX, Block, BlockKind
from cornbot.features.archive.paths import archive_path
from cornbot.features.archive.state_events import LIFECYCLE
from cornbot.features.archive.times import iso
from cornbot.features.archive.vault import Vault

ARCHIVED = "fold.archived"


@dataclass(frozen=True, slots=True)
class Archived:
    session: Session
    path: str
    entries: Sequence[Entry]


class ArchiveWriter:
    def __init__(self, db: Database, vault: Vault) -> None:
        self._db = db
        self._vault = vault

    async def archive(self, key: SessionKey) -> Archived | None:
        """None for an empty session. Raises StorageError."""
        session, entries, seed = await self._db.read(
            lambda tx: (
                sessions.get(tx, key),
                transcript.all_messages(tx, key),
                rehydration_queries.find(tx, key),
            )
        )
        if not entries or session.room_id is None:
            return None
        path = archive_path(session.room_id, session.conversation_id, _started(entries))
        more = {
            "thread": session.thread_root,
            "conversation": session.conversation_id,
            "continues": seed[0] if seed and session.framing else None,
        }
        await self.add(path, session.room_id, entries, **more)
        return Archived(session, path, entries)

    async def add(
        self, path: str, room: RoomId, entries: Sequence[Entry], **more: str | None
    ) -> None:
        """Add what the archive lacks, creating it if need be."""
        first = opening(entries)
        fields = {
            "title": archive_format.one_line(first.text, 80) if first.event_id else None,
            "started": iso(_started(entries)),
            "room": room,
            **more,
            "opening": first.event_id,
        }
        blocks = to_blocks(entries)
        await asyncio.to_thread(self._vault.file, path, fields, blocks)
        # A redaction may have been dealt with between reading the transcript and writing it.
        ids = [each for block in blocks for each in block.ids]
        await self._db.write(lambda tx: _erase_again(tx, ids, entries))
        self._db.signals.fire(ARCHIVED)


def _erase_again(tx: Tx, ids: Sequence[str], entries: Sequence[Entry]) -> None:
    written = {entry.event_id: entry.text for entry in entries}
    for event in erasures.filter_erased(tx, ids):
        stored = [copy.text for _, copy in transcript.copies_of(tx, event)]
        # A message that is still stored lost only an edit, and may stand as it now reads.
        if written.get(event) in stored:
            erasures.remove_if_done(tx, event)
        elif event in written or not stored:
            erasures.add(tx, [event])


def end_conversation(
    tx: Tx, settings: Settings, key: SessionKey, command: EventId, archived: Archived | None
) -> None:
    """The part of /clear that commits with its confirmation."""
    if archived and files_segment(tx, settings, archived) and archived.session.room_id:
        operation = derived_id("segment", command)
        first = opening(archived.entries).event_id
        fold_queries.ask_for_segment(tx, operation, archived.session.room_id, archived.path, first)
    cleared_sessions.clear(tx, key, command)


def files_segment(tx: Tx, settings: Settings, archived: Archived) -> bool:
    """A conversation that /undo brought back keeps the segment that it has, until that folds."""
    session = archived.session
    if session.thread_root or not room_listed(session.room_id, settings.fold.segment_rooms):
        return False
    earlier = fold_queries.segments_of(tx, archived.path)
    states = (room and state_queries.find(tx, room, LIFECYCLE) for room in earlier)
    return all(held and held.content.get("state") == "folded" for held in states)


def opening(entries: Sequence[Entry]) -> Entry:
    return next((entry for entry in entries if entry.role == "user"), entries[0])


def _started(entries: Sequence[Entry]) -> float:
    return entries[0].created_at or 0


def to_blocks(entries: Sequence[Entry]) -> list[Block]:
    return [block for entry in entries for block in _blocks(entry)]


def _blocks(entry: Entry) -> Iterator[Block]:
    if entry.role == "assistant":
        speaker, sender, kind = BOT_NAME, None, BlockKind.ASSISTANT
    else:
        speaker = entry.sender_name or entry.sender or "user"
        sender, kind = entry.sender, BlockKind.USER
    ids = tuple(dict.fromkeys(filter(None, (entry.id, entry.event_id))))
    at = entry.created_at or 0
    # Apart from the message, so that redacting the quoted one removes only the quotation.
    if entry.quote and entry.quote_event:
        quoted = "\n".join(f"> {line}" for line in entry.quote.splitlines())
        named = (f"quoted-in-{entry.id}", entry.quote_event, *ids)
        yield Block(named, speaker + QUOTE_SUFFIX, at, quoted, kind=BlockKind.QUOTE)
    yield Block(ids, speaker, at, entry.text, sender, kind)

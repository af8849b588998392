"""Write a session's transcript to the vault."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cornbot.core.ids import RoomId, SessionKey
from cornbot.core.iso_times import iso
from cornbot.core.session_types import Entry, Session
from cornbot.db import erased_events, sessions, transcript
from cornbot.db.interface import Database, Tx
from cornbot.features.archive import archive_format, rehydration_queries
from cornbot.features.archive.archive_format import BOT_NAME, QUOTE_SUFFIX, Block, BlockKind
from cornbot.features.archive.paths import archive_path
from cornbot.features.archive.vault import Vault

ARCHIVED = "fold.archived"
"""Signalled, in this process only, when an archive has been written, changed or deleted."""


@dataclass(frozen=True, slots=True)
class ArchivedConversation:
    session: Session
    path: str
    entries: Sequence[Entry]


class ArchiveWriter:
    """Turns transcripts into archives. Writing the same one twice adds nothing."""

    def __init__(self, db: Database, vault: Vault) -> None:
        self._db = db
        self._vault = vault

    async def archive(self, key: SessionKey) -> ArchivedConversation | None:
        """Archive a session, or return None if it is empty. Raises StorageError."""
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
        extra_fields = {
            "thread": session.thread_root,
            "conversation": session.conversation_id,
            "continues": seed.path if seed and session.archive_excerpt else None,
        }
        await self.add(path, session.room_id, entries, **extra_fields)
        return ArchivedConversation(session, path, entries)

    async def add(
        self, path: str, room: RoomId, entries: Sequence[Entry], **extra_fields: str | None
    ) -> None:
        """Add the entries that are not in the archive yet. Create the archive if it is missing."""
        first = first_question(entries)
        fields = {
            "title": archive_format.one_line(first.text, 80) if first.event_id else None,
            "started": iso(_started(entries)),
            "room": room,
            **extra_fields,
            "opening": first.event_id,
        }
        blocks = to_blocks(entries)
        await asyncio.to_thread(self._vault.write, path, fields, blocks)
        # A message may have been redacted after the transcript was read, so erase it again if so.
        ids = [each for block in blocks for each in block.ids]
        await self._db.write(lambda tx: _repeat_erasures(tx, ids, entries))
        self._db.signals.fire(ARCHIVED)


def _repeat_erasures(tx: Tx, ids: Sequence[str], entries: Sequence[Entry]) -> None:
    written = {entry.event_id: entry.text for entry in entries}
    for event in erased_events.filter_erased(tx, ids):
        stored = [copy.text for _, copy in transcript.copies_of(tx, event)]
        # If the message is still stored, only an edit was redacted, and its present text may stay.
        if written.get(event) in stored:
            erased_events.remove_if_done(tx, event)
        elif event in written or not stored:
            erased_events.add(tx, [event])


def first_question(entries: Sequence[Entry]) -> Entry:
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
    # The quotation gets its own block, so that redacting the quoted message leaves the reply.
    if entry.quote and entry.quote_event:
        quoted = "\n".join(f"> {line}" for line in entry.quote.splitlines())
        quote_ids = (f"quoted-in-{entry.id}", entry.quote_event, *ids)
        yield Block(quote_ids, speaker + QUOTE_SUFFIX, at, quoted, kind=BlockKind.QUOTE)
    yield Block(ids, speaker, at, entry.text, sender, kind)

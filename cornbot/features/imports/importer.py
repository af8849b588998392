"""File the conversations of an export in the vault, as the archives of one room.

A message that the room's archives already have is skipped, so importing again adds nothing. What a
later export adds to a conversation becomes an archive of its own. Each archive thus has one
`imported` time, which decides who may be shown its messages.
"""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, MatrixError
from cornbot.core.ids import RoomId, UserId, derived_id
from cornbot.core.iso_times import iso
from cornbot.db import erased_events
from cornbot.db.cli_connection import has_database, open_for_command
from cornbot.db.interface import Tx
from cornbot.features.archive import archive_format, room_state_queries
from cornbot.features.archive.archive_format import Block, BlockKind
from cornbot.features.archive.paths import archive_path, room_folder
from cornbot.features.archive.vault import NewArchive, Unreadable, Vault
from cornbot.features.archive.vault_listing import list_vault
from cornbot.features.imports.conversation import Conversation

Track = Callable[[Sequence[NewArchive]], Iterable[NewArchive]]
"""Wraps the archives as they are written, to show progress."""


@dataclass(frozen=True, slots=True)
class ImportResult:
    conversations: int
    messages: int
    already_present: int
    erased: int
    """Messages that were redacted or forgotten earlier, and so are not taken again."""
    unreadable: int
    is_joined: bool
    """Whether the bot is in the room, as far as its database knows."""
    owner: UserId | None
    """Who is recorded as the sender of the questions in a ChatGPT or Claude export."""


@dataclass(frozen=True, slots=True)
class _StoredFacts:
    members: Collection[UserId] = ()
    erased: Collection[str] = ()


async def resolve_room(settings: Settings, clock: Clock, room: str) -> RoomId:
    """Return the id of a room. An alias is looked up at the homeserver, which needs no login."""
    if not room.startswith("#"):
        return RoomId(room)
    from cornbot.core.json_access import text_at
    from cornbot.matrix.client import Client
    from cornbot.matrix.homeserver_discovery import discover

    matrix = settings.matrix
    client = Client(matrix.homeserver or await discover(matrix.user_id, clock), clock)
    try:
        found = text_at(
            await client.request("GET", "directory", "room", room, anonymous=True), "room_id"
        )
        if not found.startswith("!"):
            raise MatrixError("The homeserver did not name a room.")
    except MatrixError as error:
        raise ConfigError(
            f"Cannot look up {room}: {error} Check the alias, or give the room's id."
        ) from error
    finally:
        await client.close()
    return RoomId(found)


async def import_conversations(
    settings: Settings,
    clock: Clock,
    room: RoomId,
    conversations: Sequence[Conversation],
    owner: UserId | None = None,
    track: Track = iter,
) -> ImportResult:
    """Write the new messages to the vault: all of them or, if that fails, none.

    `owner` is recorded as the sender of the questions in a ChatGPT or Claude export. It defaults to
    the room's only member besides the bot, if there is just one.
    """
    vault, now = Vault(settings.storage.vault), clock.now()
    ids = {i for each in conversations for b in _blocks(room, each, None, now) for i in b.ids}
    stored = await _read_stored_facts(settings, clock, room, ids)
    people = set(stored.members) - {settings.matrix.user_id}
    owner = owner or (people.pop() if len(people) == 1 else None)
    present = await asyncio.to_thread(_archived_ids, vault, room)
    archives, erased, repeated = [], 0, 0
    for conversation in conversations:
        blocks = []
        for block in _blocks(room, conversation, owner, now):
            if any(each in stored.erased for each in block.ids):
                erased += 1
            elif not present.isdisjoint(block.ids):
                repeated += 1
            else:
                blocks.append(block)
                present.update(block.ids)
        if blocks:
            archives.append(_new_archive(room, conversation, blocks, now))
    if archives:
        # Not in a thread, so that Ctrl-C interrupts the writing and removes the drafts.
        vault.write_all(track(archives))
    return ImportResult(
        conversations=len(archives),
        messages=sum(len(archive.blocks) for archive in archives),
        already_present=repeated,
        erased=erased,
        unreadable=sum(conversation.unreadable for conversation in conversations),
        is_joined=bool(stored.members),
        owner=owner,
    )


async def _read_stored_facts(
    settings: Settings, clock: Clock, room: RoomId, ids: Collection[str]
) -> _StoredFacts:
    storage = settings.storage
    if not has_database(storage):
        return _StoredFacts()

    def read(tx: Tx) -> _StoredFacts:
        members = room_state_queries.members(tx, room, "join", "invite")
        return _StoredFacts(members, set(erased_events.filter_erased(tx, ids)))

    async with open_for_command(storage, clock) as db:
        return await db.read(read)


def _archived_ids(vault: Vault, room: RoomId) -> set[str]:
    ids: set[str] = set()
    for path in list_vault(vault.folder).files:
        if room_folder(room) in path.split("/"):
            with suppress(Unreadable):
                ids.update(archive_format.ids_in(vault.read(path).text))
    return ids


def _blocks(
    room: RoomId, conversation: Conversation, owner: UserId | None, now: float
) -> list[Block]:
    """Convert the messages to archive blocks. A message with no time gets the previous one's."""
    times = (message.at for message in conversation.messages)
    at = conversation.started or next(filter(None, times), now)
    blocks = []
    for message in conversation.messages:
        at = message.at or at
        # Where an export has no ids, only the text tells two conversations apart.
        within = "" if message.event_id else conversation.id or conversation.title + message.text
        own_id = derived_id("import", room, conversation.source, within, message.id)
        ids = (own_id, message.event_id) if message.event_id else (own_id,)
        sender = None if message.is_assistant else message.sender or owner
        kind = BlockKind.ASSISTANT if message.is_assistant else BlockKind.USER
        blocks.append(Block(ids, message.name or sender or "user", at, message.text, sender, kind))
    return blocks


def _new_archive(
    room: RoomId, conversation: Conversation, blocks: Sequence[Block], now: float
) -> NewArchive:
    first = next((block for block in blocks if block.kind is BlockKind.USER), blocks[0])
    fields = {
        "title": archive_format.one_line(conversation.title or first.text, 80),
        "started": iso(blocks[0].at),
        "room": room,
        "source": conversation.source,
        "imported": iso(now),
        # Erasing this message also removes the title.
        "opening": first.ids[0],
    }
    return NewArchive(archive_path(room, blocks[0].ids[0], blocks[0].at), fields, blocks)

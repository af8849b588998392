"""Prepare `cornbot forget`: parse its target, count what is stored, and list what will remain."""

import asyncio
from collections.abc import Iterator

from cornbot.alias_resolved_settings import ALIASES
from cornbot.app_context import AppContext
from cornbot.config import value_types
from cornbot.config.settings import Settings
from cornbot.core.errors import ConfigError
from cornbot.core.ids import RoomId
from cornbot.db import erasure_cutoffs, key_value
from cornbot.feature import EraseRoom, EraseUser
from cornbot.features.archive.feature import Archive
from cornbot.features.personal_data import queries
from cornbot.features.personal_data.data_erasure import Subject, id_of

# Copies of its data that cornbot leaves in the state folder during a migration, a restore or a
# backup.
_OLD_COPIES = ("*.before-*.db", "*.migrated.db", "before-restore-*", "cornbot-*.tar.gz")


async def parse_subject(app: AppContext, text: str) -> Subject:
    """Read a user id, a room id, an alias from the configuration, or a link to one of those."""
    try:
        user = value_types.user_id(text)
    except ValueError:
        pass
    else:
        if user == app.bot:
            raise ConfigError(f"{user} is the bot itself. Name a person.")
        return EraseUser(user)
    try:
        room = value_types.room(text)
    except ValueError:
        raise ConfigError(
            f'"{text}" is not a Matrix id. Write a user as "@name:example.org", and a room as '
            "'!abc:example.org', in single quotes. `cornbot sessions --json` lists room ids."
        ) from None
    if room.startswith("#"):
        aliases = await app.db.read(lambda tx: key_value.get(tx, ALIASES)) or {}
        if room not in aliases:
            raise ConfigError(
                f"cornbot does not know the alias {room}. Give the room's id, which "
                "`cornbot sessions --json` lists."
            )
        room = aliases[room]
    return EraseRoom(RoomId(room))


async def count_stored(app: AppContext, subject: Subject) -> dict[str, int]:
    """Count what would be erased, by kind. Raises ConfigError for an id that cornbot never saw."""
    if isinstance(subject, EraseUser):
        exported = await app.features.export(subject.user)
        counts = {kind: len(rows) for kind, rows in exported.items()}
        # Memberships are exported but not erased, because the bot needs each room's member list.
        is_known = bool(counts.pop("memberships"))
    else:
        room, archive = subject.room_id, app.features.get(Archive)
        counts = {
            "messages": len(await app.db.read(lambda tx: queries.messages_in_room(tx, room))),
            "waiting_messages": len(await app.db.read(lambda tx: queries.queued_in_room(tx, room))),
            "archives": len(await asyncio.to_thread(archive.eraser.paths_filed_under, room)),
        }
        is_known = await app.db.read(lambda tx: queries.is_known_room(tx, room))
    name = id_of(subject)
    if not (is_known or any(counts.values()) or name in await app.db.read(erasure_cutoffs.load)):
        raise unknown_id_error(name)
    return {kind: count for kind, count in counts.items() if count}


def unknown_id_error(name: str) -> ConfigError:
    return ConfigError(f"cornbot has stored nothing about {name}. Check the spelling of the id.")


def out_of_reach(settings: Settings, subject: Subject) -> Iterator[str]:
    """Describe each place that may still hold the subject's words after an erasure."""
    folder = settings.storage.dir
    yield "The homeserver, and the rooms' members. Redact the messages there."
    yield "Backups that were made before now, and any copy of the vault."
    for path in sorted(path for pattern in _OLD_COPIES for path in folder.glob(pattern)):
        yield f"{path}, an old copy of the state. Delete it if you no longer need it."
    if settings.storage.database_url:
        yield "PostgreSQL's own files and replicas, until it has reused the space of deleted rows."
    yield "Whatever the models' providers have kept."
    if settings.workspaces:
        yield "Files that tools wrote in workspaces, and whatever MCP servers have kept."
    if isinstance(subject, EraseUser):
        yield "Other people's messages, and answers to them, that repeat this person's words."
        yield "The person's entry in each room's member list, which the bot needs to take part."
    else:
        yield "The room's name, members and encryption keys, which the bot needs to take part."

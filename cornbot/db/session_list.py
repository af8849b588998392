"""The query behind `cornbot sessions`."""

import os

from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.core.ids import Json
from cornbot.db.cli_connection import open_for_command
from cornbot.db.database import Tx
from cornbot.db.overview import room_name
from cornbot.db.sqlite import FILE_NAME

_COLUMNS = {
    "key": "s.key",
    "room_id": "s.room_id",
    "thread_root": "s.thread_root",
    "conversation_id": "s.conversation_id",
    "messages": "(SELECT COUNT(*) FROM messages m"
    " WHERE m.session_key = s.key AND m.position IS NOT NULL)",
    "model": "s.model",
    "active_run": "s.active_run",
    "seeded_from": "CASE WHEN s.framing IS NOT NULL THEN d.path END",
    "summarised": "s.summary IS NOT NULL",
    "created_at": "s.created_at",
    "updated_at": "s.updated_at",
}


async def list_sessions(settings: Settings, clock: Clock) -> list[Json]:
    """Return every session, the most recently used first."""
    storage = settings.storage
    if not storage.database_url and not os.path.lexists(storage.dir / FILE_NAME):
        if storage.dir.is_dir() and not os.access(storage.dir, os.X_OK):
            raise StorageError(f"Cannot look into {storage.dir}. Run this as cornbot's user.")
        return []
    async with open_for_command(storage, clock) as db:
        return await db.read(lambda tx: _select_sessions(tx, settings.matrix.user_id))


def _select_sessions(tx: Tx, bot: str) -> list[Json]:
    rows = tx.all(
        f"SELECT {', '.join(_COLUMNS.values())} FROM sessions s"
        " LEFT JOIN seeds d ON d.session_key = s.key ORDER BY s.updated_at DESC, s.key"
    )
    found = [dict(zip(_COLUMNS, row, strict=True)) for row in rows]
    names = {room: room_name(tx, room, bot) for room in {s["room_id"] for s in found} if room}
    return [
        {**s, "room_name": names.get(s["room_id"]), "summarised": bool(s["summarised"])}
        for s in found
    ]

"""The query behind `cornbot sessions`."""

from dataclasses import dataclass

from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.db.cli_connection import has_database, open_for_command
from cornbot.db.interface import Tx
from cornbot.db.room_names import room_name

_SESSIONS = """
SELECT s.key, s.room_id, s.thread_root, s.conversation_id, s.model, s.active_run,
    (SELECT COUNT(*) FROM messages m
     WHERE m.session_key = s.key AND m.position IS NOT NULL) AS messages,
    (SELECT SUBSTR(m.text, 1, 200) FROM messages m
     WHERE m.session_key = s.key AND m.role = 'user' AND m.position IS NOT NULL AND m.text <> ''
     ORDER BY m.position LIMIT 1) AS opening_words,
    CASE WHEN s.framing IS NOT NULL THEN d.path END AS seeded_from,
    s.summary IS NOT NULL AS summarised, s.created_at, s.updated_at
FROM sessions s LEFT JOIN seeds d ON d.session_key = s.key
ORDER BY s.updated_at DESC, s.key
"""


@dataclass(frozen=True, slots=True)
class SessionRow:
    key: str
    room_id: str | None
    """None for a conversation of the HTTP API."""
    thread_root: str | None
    conversation_id: str
    messages: int
    model: str | None
    active_run: str | None
    seeded_from: str | None
    summarised: int
    """SQLite gives 0 or 1."""
    created_at: float
    updated_at: float
    opening_words: str | None
    """The start of the first question since the session was last cleared."""


@dataclass(frozen=True, slots=True)
class SessionList:
    sessions: list[SessionRow]
    room_names: dict[str, str]


async def list_sessions(settings: Settings, clock: Clock) -> SessionList:
    """Return every session, the most recently used first."""
    storage = settings.storage
    if not has_database(storage):
        return SessionList([], {})
    async with open_for_command(storage, clock) as db:
        return await db.read(lambda tx: _select_sessions(tx, settings.matrix.user_id))


def _select_sessions(tx: Tx, bot: str) -> SessionList:
    sessions = tx.all_as(SessionRow, _SESSIONS)
    rooms = {session.room_id for session in sessions if session.room_id}
    return SessionList(sessions, {room: room_name(tx, room, bot) for room in rooms})

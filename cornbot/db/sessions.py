"""Queries on sessions."""

from cornbot.core.ids import EventId, RoomId, SessionKey, UserId, new_id
from cornbot.core.session import RehydrationState, Session
from cornbot.db.database import Row, Tx

_COLUMNS = (
    "key, room_id, thread_root, conversation_id, version, active_run, model, system_prompt,"
    " workspace, filled, seeding, seed_after, framing, summary, summary_position, created_at,"
    " updated_at"
)
_SEVERAL = "*"
UNFILLED = "sessions.unfilled"


def _session(row: Row) -> Session:
    fields = dict(zip(_COLUMNS.split(", "), row, strict=True))
    fields.update(filled=bool(fields["filled"]), seeding=RehydrationState(fields["seeding"]))
    return Session(**fields)


def find(tx: Tx, key: SessionKey) -> Session | None:
    row = tx.one(f"SELECT {_COLUMNS} FROM sessions WHERE key = ?", key)
    return _session(row) if row else None


def get(tx: Tx, key: SessionKey) -> Session:
    session = find(tx, key)
    if session is None:
        raise LookupError(f"no session {key!r}")
    return session


def recent(tx: Tx, limit: int, room: RoomId) -> list[Session]:
    sql = f"SELECT {_COLUMNS} FROM sessions WHERE room_id = ? ORDER BY updated_at DESC LIMIT ?"
    return [_session(row) for row in tx.all(sql, room, limit)]


def ensure(
    tx: Tx, key: SessionKey, room: RoomId | None = None, thread_root: EventId | None = None
) -> None:
    """Create the session if it is missing. Without a room there is nothing to backfill."""
    tx.execute(
        "INSERT INTO sessions (key, room_id, thread_root, conversation_id, filled, seeding,"
        " created_at, updated_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        key,
        room,
        thread_root,
        new_id("conv"),
        room is None,
        RehydrationState.OPEN if room else RehydrationState.NOTHING,
        tx.now,
        tx.now,
    )


def set_model(tx: Tx, key: SessionKey, model: str | None) -> None:
    tx.execute("UPDATE sessions SET model = ? WHERE key = ?", model, key)


def set_system_prompt(tx: Tx, key: SessionKey, prompt: str | None) -> None:
    tx.execute("UPDATE sessions SET system_prompt = ? WHERE key = ?", prompt, key)


def set_workspace(tx: Tx, key: SessionKey, workspace: str | None) -> None:
    tx.execute("UPDATE sessions SET workspace = ? WHERE key = ?", workspace, key)


def touch(tx: Tx, key: SessionKey) -> None:
    """Note that the transcript has changed."""
    tx.execute(
        "UPDATE sessions SET version = version + 1, updated_at = ? WHERE key = ?", tx.now, key
    )


def anchor(tx: Tx, key: SessionKey) -> tuple[EventId, int] | None:
    row = tx.one("SELECT anchor_event, anchor_ts FROM sessions WHERE key = ?", key)
    return (row[0], row[1]) if row and row[0] else None


def set_anchor(tx: Tx, key: SessionKey, event: EventId, timestamp: int) -> None:
    tx.execute(
        "UPDATE sessions SET anchor_event = ?, anchor_ts = ?"
        " WHERE key = ? AND anchor_event IS NULL",
        event,
        timestamp,
        key,
    )


def mark_filled(tx: Tx, key: SessionKey, *, cleared: bool = False) -> None:
    tx.execute("UPDATE sessions SET filled = 1 WHERE key = ?", key)
    if cleared:
        tx.execute(
            "UPDATE sessions SET seeding = ?, framing = NULL WHERE key = ?",
            RehydrationState.CLEARED,
            key,
        )
    touch(tx, key)


def mark_new(tx: Tx, key: SessionKey) -> None:
    """For a thread that begins at this moment, and so has no past to look up."""
    sql = "UPDATE sessions SET filled = 1, seeding = ? WHERE key = ? AND filled = 0"
    tx.execute(sql, RehydrationState.NOTHING, key)


def unfilled(tx: Tx, limit: int) -> list[Session]:
    """Sessions known only from history, which nobody is waiting for."""
    rows = tx.all(
        f"SELECT {_COLUMNS} FROM sessions WHERE filled = 0 AND anchor_event IS NULL"
        " ORDER BY updated_at DESC LIMIT ?",
        limit,
    )
    return [_session(row) for row in rows]


def record_speaker(tx: Tx, key: SessionKey, user: UserId) -> None:
    tx.execute(
        "UPDATE sessions SET speaker = CASE WHEN speaker IS NULL THEN ? ELSE ? END"
        " WHERE key = ? AND (speaker IS NULL OR speaker NOT IN (?, ?))",
        user,
        _SEVERAL,
        key,
        user,
        _SEVERAL,
    )


def mark_bot_addressed(tx: Tx, key: SessionKey) -> None:
    tx.execute("UPDATE sessions SET engaged = 1 WHERE key = ? AND engaged = 0", key)


def followed_speaker(tx: Tx, key: SessionKey) -> UserId | None:
    """The one person who writes here, if the bot has been asked here."""
    speaker = tx.value("SELECT speaker FROM sessions WHERE key = ? AND engaged = 1", key)
    return None if speaker in (None, _SEVERAL) else UserId(speaker)


def set_system_prompt_from_event(
    tx: Tx, key: SessionKey, prompt: str | None, event: EventId
) -> None:
    set_system_prompt(tx, key, prompt)
    tx.execute("DELETE FROM prompt_sources WHERE session_key = ?", key)
    tx.execute("INSERT INTO prompt_sources VALUES (?, ?)", key, event)


def copy_prompt_source(tx: Tx, source: SessionKey, target: SessionKey) -> None:
    """Call it before the prompt is copied, so that a redaction reaches the copy too."""
    if get(tx, target).system_prompt is None:
        tx.execute("DELETE FROM prompt_sources WHERE session_key = ?", target)
        tx.execute(
            "INSERT INTO prompt_sources SELECT ?, event_id FROM prompt_sources"
            " WHERE session_key = ?",
            target,
            source,
        )


def erase_system_prompt(tx: Tx, event: EventId) -> None:
    sql = "DELETE FROM prompt_sources WHERE event_id = ? RETURNING session_key"
    for (key,) in tx.all(sql, event):
        set_system_prompt(tx, key, None)

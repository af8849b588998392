"""Queries on sessions."""

from typing import NamedTuple

from cornbot.core.ids import EventId, RoomId, SessionKey, UserId, new_id
from cornbot.core.session_types import RehydrationState, Session, session_key
from cornbot.db.interface import Tx

_COLUMNS = (
    "key, room_id, thread_root, conversation_id, version, active_run, model, system_prompt,"
    " workspace, filled AS backfilled, seeding AS rehydration, seed_after,"
    " framing AS archive_excerpt, summary, summary_position, created_at, updated_at,"
    " persona, persona_set_by, model_set_by, prompt_set_by"
)
_SEVERAL_SPEAKERS = "*"
BACKFILL_TOPIC = "sessions.unfilled"


class Anchor(NamedTuple):
    """A session's first event that arrived live. Backfill reads what came before it."""

    event_id: EventId
    timestamp: int


def find(tx: Tx, key: SessionKey) -> Session | None:
    return tx.one_as(Session, f"SELECT {_COLUMNS} FROM sessions WHERE key = ?", key)


def get(tx: Tx, key: SessionKey) -> Session:
    session = find(tx, key)
    if session is None:
        raise LookupError(f"no session {key!r}")
    return session


def room_of(tx: Tx, key: SessionKey) -> RoomId | None:
    room: RoomId | None = tx.value("SELECT room_id FROM sessions WHERE key = ?", key)
    return room


def recent(tx: Tx, limit: int, room: RoomId) -> list[Session]:
    sql = f"SELECT {_COLUMNS} FROM sessions WHERE room_id = ? ORDER BY updated_at DESC LIMIT ?"
    return tx.all_as(Session, sql, room, limit)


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


def set_model(tx: Tx, key: SessionKey, model: str | None, set_by: UserId | None = None) -> None:
    tx.execute("UPDATE sessions SET model = ?, model_set_by = ? WHERE key = ?", model, set_by, key)


def set_system_prompt(
    tx: Tx, key: SessionKey, prompt: str | None, set_by: UserId | None = None
) -> None:
    sql = "UPDATE sessions SET system_prompt = ?, prompt_set_by = ? WHERE key = ?"
    tx.execute(sql, prompt, set_by, key)


def set_persona(tx: Tx, key: SessionKey, persona: str | None, set_by: UserId | None) -> None:
    sql = "UPDATE sessions SET persona = ?, persona_set_by = ? WHERE key = ?"
    tx.execute(sql, persona, set_by, key)


def copy_choices(tx: Tx, source: Session, target: Session) -> None:
    """Give the target the source's model, prompt and persona, where it has none of its own."""
    if target.model is None:
        set_model(tx, target.key, source.model, source.model_set_by)
    if target.system_prompt is None:
        copy_prompt_source(tx, source.key, target.key)
        set_system_prompt(tx, target.key, source.system_prompt, source.prompt_set_by)
    if target.persona is None:
        set_persona(tx, target.key, source.persona, source.persona_set_by)


def remove_setter(tx: Tx, user: UserId) -> None:
    """Erase the record that this user chose a model, a prompt or a persona."""
    for column in ("model_set_by", "prompt_set_by", "persona_set_by"):
        tx.execute(f"UPDATE sessions SET {column} = NULL WHERE {column} = ?", user)


def set_workspace(tx: Tx, key: SessionKey, workspace: str | None) -> None:
    tx.execute("UPDATE sessions SET workspace = ? WHERE key = ?", workspace, key)


def touch(tx: Tx, key: SessionKey) -> None:
    """Record that the transcript has changed."""
    tx.execute(
        "UPDATE sessions SET version = version + 1, updated_at = ? WHERE key = ?", tx.now, key
    )


def anchor(tx: Tx, key: SessionKey) -> Anchor | None:
    row = tx.one("SELECT anchor_event, anchor_ts FROM sessions WHERE key = ?", key)
    return Anchor(*row) if row and row[0] else None


def set_anchor(tx: Tx, key: SessionKey, event: EventId, timestamp: int) -> None:
    tx.execute(
        "UPDATE sessions SET anchor_event = ?, anchor_ts = ?"
        " WHERE key = ? AND anchor_event IS NULL",
        event,
        timestamp,
        key,
    )


def mark_backfilled(tx: Tx, key: SessionKey, *, cleared: bool = False) -> None:
    """Record that backfill is complete. `cleared` means that it stopped at a `!clear`."""
    tx.execute("UPDATE sessions SET filled = 1 WHERE key = ?", key)
    if cleared:
        tx.execute(
            "UPDATE sessions SET seeding = ?, framing = NULL WHERE key = ?",
            RehydrationState.CLEARED,
            key,
        )
    touch(tx, key)


def mark_new(tx: Tx, key: SessionKey) -> None:
    """Skip backfill and rehydration for a thread that has just begun."""
    sql = "UPDATE sessions SET filled = 1, seeding = ? WHERE key = ? AND filled = 0"
    tx.execute(sql, RehydrationState.NOTHING, key)


def awaiting_backfill(tx: Tx, limit: int) -> list[Session]:
    """Return sessions that still need backfill and have had no live message, newest first."""
    return tx.all_as(
        Session,
        f"SELECT {_COLUMNS} FROM sessions WHERE filled = 0 AND anchor_event IS NULL"
        " ORDER BY updated_at DESC LIMIT ?",
        limit,
    )


def record_speaker(tx: Tx, key: SessionKey, user: UserId) -> None:
    """Track whether one person writes in the session, or several."""
    tx.execute(
        "UPDATE sessions SET speaker = CASE WHEN speaker IS NULL THEN ? ELSE ? END"
        " WHERE key = ? AND (speaker IS NULL OR speaker NOT IN (?, ?))",
        user,
        _SEVERAL_SPEAKERS,
        key,
        user,
        _SEVERAL_SPEAKERS,
    )


def mark_bot_addressed(tx: Tx, key: SessionKey) -> None:
    tx.execute("UPDATE sessions SET engaged = 1 WHERE key = ? AND engaged = 0", key)


def followed_speaker(tx: Tx, key: SessionKey) -> UserId | None:
    """Return the only person who writes in the session, if the bot has been addressed there."""
    speaker = tx.value("SELECT speaker FROM sessions WHERE key = ? AND engaged = 1", key)
    return None if speaker in (None, _SEVERAL_SPEAKERS) else UserId(speaker)


def set_system_prompt_from_event(
    tx: Tx, key: SessionKey, prompt: str | None, event: EventId, set_by: UserId | None = None
) -> None:
    """Set the prompt, and store the event that set it. Redacting that event removes the prompt."""
    set_system_prompt(tx, key, prompt, set_by)
    tx.execute("DELETE FROM prompt_sources WHERE session_key = ?", key)
    tx.execute("INSERT INTO prompt_sources VALUES (?, ?)", key, event)


def copy_prompt_source(tx: Tx, source: SessionKey, target: SessionKey) -> None:
    """Record that the target's prompt was set by the same event as the source's.

    Call this before copying a prompt, so that redacting the event removes the copy too.
    """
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


def main_session(tx: Tx, room: RoomId) -> Session:
    """Return the session of the room's main timeline, creating it if it is missing."""
    ensure(tx, session_key(room), room)
    return get(tx, session_key(room))

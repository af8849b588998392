"""Collect what the core's tables hold about a person, for `cornbot export`."""

import json
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from cornbot.core import run_event_types
from cornbot.core.ids import EventId, Json, MessageId, SessionKey, UserId
from cornbot.core.session_types import room_of
from cornbot.db.interface import Tx
from cornbot.features.personal_data.queries import queued_by_user

_ANSWERS_TO_USER = (
    "SELECT a.reply_id FROM answers a JOIN messages q ON q.id = a.question WHERE q.sender = ?"
    " UNION SELECT message_id FROM runs WHERE user_id = ?"
)


@dataclass(frozen=True, slots=True)
class _ExportedMessage:
    session_key: SessionKey
    id: MessageId
    text: str
    sender_name: str | None
    quote_event: EventId | None
    created_at: float


def export_user(tx: Tx, user: UserId) -> dict[str, Sequence[Json]]:
    """Return the person's rows in the core's tables. Other people's words are left out."""
    prompts = tx.all(
        "SELECT room_id, thread_root, system_prompt FROM sessions"
        " WHERE prompt_set_by = ? AND system_prompt IS NOT NULL",
        user,
    )
    memberships = tx.all(
        "SELECT room_id, content FROM room_state WHERE type = 'm.room.member' AND state_key = ?",
        user,
    )
    zones = tx.all("SELECT time_zone FROM people WHERE user_id = ?", user)
    return {
        "messages": _export_messages(tx, "sender = ?", user),
        "answers": _export_messages(tx, f"id IN ({_ANSWERS_TO_USER})", user, user),
        "waiting_messages": [
            {"room": room_of(item.session), "id": item.event_id, "text": item.text}
            for item in queued_by_user(tx, user)
        ],
        "system_prompts": [
            {"room": room, "thread": thread, "text": text} for room, thread, text in prompts
        ],
        "preferences": [{"time_zone": zone} for (zone,) in zones],
        "memberships": [
            {"room": room, "state": json.loads(content)} for room, content in memberships
        ],
    }


def _export_messages(tx: Tx, condition: str, *params: object) -> list[Json]:
    rows = tx.all_as(
        _ExportedMessage,
        "SELECT session_key, id, text, sender_name, quote_event, created_at FROM messages"
        f" WHERE {condition} ORDER BY created_at, session_key",
        *params,
    )
    exported: dict[MessageId, Json] = {}
    for row in rows:
        # A thread has a copy of its root, which is listed once.
        if row.id not in exported:
            exported[row.id] = _export_message(tx, row)
    return list(exported.values())


def _export_message(tx: Tx, row: _ExportedMessage) -> Json:
    where, place = "WHERE session_key = ? AND message_id = ?", (row.session_key, row.id)
    images = tx.all(f"SELECT media_type, data FROM images {where} ORDER BY number", *place)
    sql = f"SELECT payload FROM records {where} AND event_type = ? ORDER BY seq"
    calls = tx.all(sql, *place, run_event_types.TOOL_CALL)
    thread = row.session_key.split("\r")[1:2]
    fields = {
        "room": room_of(row.session_key),
        "thread": "".join(thread),
        "id": row.id,
        "time": datetime.fromtimestamp(row.created_at, UTC).isoformat(timespec="seconds"),
        "name": row.sender_name,
        "replies_to": row.quote_event,
        "text": row.text,
        "images": [{"type": kind, "base64": b64encode(data).decode()} for kind, data in images],
        "tool_calls": [json.loads(payload) for (payload,) in calls],
    }
    return {name: value for name, value in fields.items() if value}

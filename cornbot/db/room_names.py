"""Find the name by which people know a room, from its stored state."""

import json
from dataclasses import dataclass

from cornbot.db.interface import Tx

_LONGEST_NAME = 200
_MEMBERS_NAMED = 3


@dataclass(frozen=True, slots=True)
class _Member:
    user: str
    content: str


def room_name(tx: Tx, room: str, bot: str) -> str:
    """Return what a client would show: the room's name, its alias, or who is or was in it."""
    sql = "SELECT content FROM room_state WHERE room_id = ? AND type = ? AND state_key = ''"
    for kind, field in (("m.room.name", "name"), ("m.room.canonical_alias", "alias")):
        if name := _text_field(tx.value(sql, room, kind), field):
            return name
    sql = (
        'SELECT state_key AS "user", content FROM room_state WHERE room_id = ?'
        " AND type = 'm.room.member' AND membership = ? AND state_key <> ?"
        " ORDER BY state_key LIMIT ?"
    )
    for membership in ("join", "leave"):
        if members := tx.all_as(_Member, sql, room, membership, bot, _MEMBERS_NAMED):
            return ", ".join(_text_field(m.content, "displayname") or m.user for m in members)
    return room


def _text_field(content: str | None, field: str) -> str:
    """Return a field of a state event, or "" if the field is missing or is not a string."""
    fields = json.loads(content or "{}")
    value = fields.get(field) if isinstance(fields, dict) else None
    return value.strip()[:_LONGEST_NAME] if isinstance(value, str) else ""

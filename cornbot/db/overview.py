"""Queries that the metrics, the console and `cornbot sessions` share: backlogs and room names."""

import json
from dataclasses import dataclass

from cornbot.db.database import Tx

_LONGEST_NAME = 200
_MEMBERS_NAMED = 3


@dataclass(frozen=True, slots=True)
class Depths:
    """How much work is at each stage. The `_since` fields give the time of the oldest item."""

    inbox: int
    inbox_since: float | None
    undecrypted: int
    queue: int
    """Everything in the queue, which keeps a question until its answer is finished."""
    waiting: int
    """The part of `queue` that is not being answered yet."""
    outbox: int
    outbox_since: float | None
    running: int


@dataclass(frozen=True, slots=True)
class _Member:
    user: str
    content: str


def depths(tx: Tx) -> Depths:
    (row,) = tx.all_as(
        Depths,
        "SELECT (SELECT COUNT(*) FROM inbox WHERE parked = 0) AS inbox,"
        " (SELECT MIN(received_at) FROM inbox WHERE parked = 0) AS inbox_since,"
        " (SELECT COUNT(*) FROM inbox WHERE parked > 0) AS undecrypted,"
        " (SELECT COUNT(*) FROM queue) AS queue,"
        " (SELECT COUNT(*) FROM queue WHERE reply_id IS NULL) AS waiting,"
        " (SELECT COUNT(*) FROM outbox WHERE content IS NOT NULL) AS outbox,"
        " (SELECT MIN(created_at) FROM outbox WHERE content IS NOT NULL) AS outbox_since,"
        " (SELECT COUNT(*) FROM sessions WHERE active_run IS NOT NULL) AS running",
    )
    return row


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
    """Return a field of a state event, or "" if its sender made it anything but text."""
    fields = json.loads(content or "{}")
    value = fields.get(field) if isinstance(fields, dict) else None
    return value.strip()[:_LONGEST_NAME] if isinstance(value, str) else ""

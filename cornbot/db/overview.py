"""Queries that show an operator the whole store at a get_state_once. Each row is a JSON object."""

import json
from dataclasses import asdict

from cornbot.core.ids import Json
from cornbot.db import usage
from cornbot.db.database import Tx

_TITLE = (
    "(SELECT SUBSTR(m.text, 1, 160) FROM messages m WHERE m.session_key = s.key"
    " AND m.role = 'user' AND m.position IS NOT NULL ORDER BY m.position LIMIT 1)"
)
_CONTEXT = (
    "CASE WHEN b.snapshot IS NULL AND b.workspace IS NOT NULL AND s.active_run IS NOT NULL"
    " THEN 'waiting' WHEN b.snapshot <> w.snapshot THEN 'dirty'"
    " WHEN b.snapshot IS NOT NULL THEN 'ready' END"
)
_SESSIONS = (
    "sessions s LEFT JOIN bindings b ON b.session_key = s.key"
    " LEFT JOIN workspaces w ON w.name = b.workspace"
)
_SESSION = {
    "key": "s.key",
    "room_id": "s.room_id",
    "thread_root": "s.thread_root",
    "active_run": "s.active_run",
    "updated_at": "s.updated_at",
    "title": _TITLE,
    "workspace": "b.workspace",
    "context": _CONTEXT,
}
_RUN = {
    **{name: f"r.{name}" for name in ("id", "status", "model", "user_id", "error", "created_at")},
    "session": "r.session_key",
    "usage": "r.usage",
    "timings": "r.timings",
    "room_id": "s.room_id",
    "thread_root": "s.thread_root",
    "title": _TITLE,
}


def _select(tx: Tx, columns: dict[str, str], rest: str, *params: object) -> list[Json]:
    rows = tx.all(f"SELECT {', '.join(columns.values())} FROM {rest}", *params)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def depths(tx: Tx) -> Json:
    """How much waits at each stage, and since when the oldest has."""
    columns = {
        "inbox": "(SELECT COUNT(*) FROM inbox WHERE parked = 0)",
        "inbox_since": "(SELECT MIN(received_at) FROM inbox WHERE parked = 0)",
        "undecrypted": "(SELECT COUNT(*) FROM inbox WHERE parked > 0)",
        "queue": "(SELECT COUNT(*) FROM queue)",
        "outbox": "(SELECT COUNT(*) FROM outbox WHERE content IS NOT NULL)",
        "outbox_since": "(SELECT MIN(created_at) FROM outbox WHERE content IS NOT NULL)",
        "running": "(SELECT COUNT(*) FROM sessions WHERE active_run IS NOT NULL)",
    }
    return _select(tx, columns, "(SELECT 1) AS one")[0]


def rooms(tx: Tx, limit: int) -> list[Json]:
    """The joined rooms, the most recently used first."""
    columns = {
        "id": "r.room_id",
        "sessions": "(SELECT COUNT(*) FROM sessions s WHERE s.room_id = r.room_id)",
        "members": "(SELECT COUNT(*) FROM room_state m WHERE m.room_id = r.room_id"
        " AND m.type = 'm.room.member' AND m.membership = 'join')",
        "encrypted": "(SELECT COUNT(*) FROM room_state e WHERE e.room_id = r.room_id"
        " AND e.type = 'm.room.encryption')",
        "updated_at": "COALESCE((SELECT MAX(s.updated_at) FROM sessions s"
        " WHERE s.room_id = r.room_id), 0) AS used",
    }
    rest = "rooms r WHERE r.membership = 'join' ORDER BY used DESC, r.room_id LIMIT ?"
    return _select(tx, columns, rest, limit)


def room_name(tx: Tx, room: str, bot: str) -> str:
    """As a client would show it: its name, its alias, or else who is there."""
    sql = "SELECT content FROM room_state WHERE room_id = ? AND type = ? AND state_key = ''"
    for kind, field in (("m.room.name", "name"), ("m.room.canonical_alias", "alias")):
        if name := _text(tx.value(sql, room, kind), field):
            return name
    members = tx.all(
        "SELECT state_key, content FROM room_state WHERE room_id = ? AND type = 'm.room.member'"
        " AND membership = 'join' AND state_key <> ? ORDER BY state_key LIMIT 3",
        room,
        bot,
    )
    return ", ".join(_text(content, "displayname") or user for user, content in members) or room


def _text(content: str | None, field: str) -> str:
    fields = json.loads(content or "{}")
    value = fields.get(field) if isinstance(fields, dict) else None
    return value.strip()[:200] if isinstance(value, str) else ""


def sessions_in(tx: Tx, room: str | None, limit: int) -> list[Json]:
    """Without a room, the sessions of the HTTP API."""
    where, params = ("= ?", [room]) if room else ("IS NULL", [])
    rest = f"{_SESSIONS} WHERE s.room_id {where} ORDER BY s.updated_at DESC LIMIT ?"
    return _select(tx, _SESSION, rest, *params, limit)


def session(tx: Tx, key: str) -> Json | None:
    return next(iter(_select(tx, _SESSION, f"{_SESSIONS} WHERE s.key = ?", key)), None)


def sessions_bound(tx: Tx, workspace: str, limit: int) -> list[Json]:
    rest = (
        f"{_SESSIONS} WHERE b.workspace = ?"
        " ORDER BY s.active_run IS NULL, s.updated_at DESC LIMIT ?"
    )
    return _select(tx, _SESSION, rest, workspace, limit)


def context_counts(tx: Tx, workspace: str) -> dict[str, int]:
    sql = f"SELECT {_CONTEXT}, COUNT(*) FROM {_SESSIONS} WHERE b.workspace = ? GROUP BY 1"
    return {state: count for state, count in tx.all(sql, workspace) if state}


def latest_runs(tx: Tx, limit: int) -> list[Json]:
    """Those under way, then those that ended last."""
    active = "r.id IN (SELECT active_run FROM sessions WHERE active_run IS NOT NULL)"
    ended = "r.ended_at IS NOT NULL ORDER BY r.ended_at DESC"
    return [*_runs(tx, f"{active} ORDER BY r.created_at DESC", limit), *_runs(tx, ended, limit)]


def runs_in(tx: Tx, key: str, limit: int) -> list[Json]:
    return _runs(tx, "r.session_key = ? ORDER BY r.created_at DESC", limit, key)


def run(tx: Tx, run_id: str) -> Json | None:
    return next(iter(_runs(tx, "r.id = ?", 1, run_id)), None)


def _runs(tx: Tx, condition: str, limit: int, *params: object) -> list[Json]:
    rest = f"runs r JOIN sessions s ON s.key = r.session_key WHERE {condition} LIMIT ?"
    return [
        {**row, "usage": json.loads(row["usage"]), "timings": json.loads(row["timings"])}
        for row in _select(tx, _RUN, rest, *params, limit)
    ]


def usage_by(tx: Tx, column: str, since: str = "") -> list[Json]:
    totals = usage.totals(tx, column, since)
    return [{"name": name, **asdict(spent)} for name, spent in totals.items()]

"""Queries on the warnings that were given, and on the names of the users who have usage."""

import json
from dataclasses import dataclass

from cornbot.core.ids import UserId
from cornbot.db.interface import Tx

LOG = ""
"""Stored in place of an operator's id, to record that a warning was written to the log."""


@dataclass(frozen=True, slots=True)
class WarningKey:
    month: str
    kind: str
    subject: str


@dataclass(frozen=True, slots=True)
class _Recipient:
    operator: str


@dataclass(frozen=True, slots=True)
class _Member:
    user_id: UserId
    content: str


def warned(tx: Tx, key: WarningKey) -> set[str]:
    """Return the operators who were given a warning, and `LOG` if it was logged."""
    sql = "SELECT operator FROM budget_warnings WHERE month = ? AND kind = ? AND subject = ?"
    return {row.operator for row in tx.all_as(_Recipient, sql, key.month, key.kind, key.subject)}


def record_warning(tx: Tx, key: WarningKey, operator: str) -> None:
    tx.execute("DELETE FROM budget_warnings WHERE month < ?", key.month)
    tx.execute(
        "INSERT INTO budget_warnings (month, kind, subject, operator) VALUES (?, ?, ?, ?)",
        key.month,
        key.kind,
        key.subject,
        operator,
    )


def erase_warnings(tx: Tx, user_or_room: str) -> None:
    tx.execute(
        "DELETE FROM budget_warnings WHERE subject = ? OR operator = ?", user_or_room, user_or_room
    )


def warnings_about(tx: Tx, user: UserId) -> list[WarningKey]:
    """Return the warnings about the user's own budget."""
    sql = "SELECT DISTINCT month, kind, subject FROM budget_warnings WHERE subject = ?"
    return tx.all_as(WarningKey, sql, user)


def display_names(tx: Tx) -> dict[str, str]:
    """Return a display name, from any room, for each user who has usage and a name."""
    members = tx.all_as(
        _Member,
        "SELECT state_key AS user_id, content FROM room_state WHERE type = 'm.room.member'"
        " AND state_key IN (SELECT user_id FROM usage) ORDER BY room_id",
    )
    names: dict[str, str] = {}
    for member in members:
        name = json.loads(member.content).get("displayname")
        if isinstance(name, str) and name.strip():
            names.setdefault(member.user_id, " ".join(name.split())[:80])
    return names

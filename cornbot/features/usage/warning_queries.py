"""Queries on the budget warnings that were given."""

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

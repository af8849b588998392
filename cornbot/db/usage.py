"""Queries on the tokens and money used, which are kept by UTC day, user, room and model.

The cost is stored when the tokens are used, so a later change of prices does not rewrite it.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice
from typing import Literal

from cornbot.core.ids import Json, RoomId, UserId
from cornbot.core.token_usage import output_tokens
from cornbot.db.interface import Tx

_UNITS_PER_DOLLAR = 10**9
_FIGURES = ("turns", "prompt_tokens", "completion_tokens", "cost", "priced_tokens")
_SUMS = ", ".join(f"COALESCE(SUM({name}), 0) AS {name}" for name in _FIGURES)
_COLUMNS = f"day, user_id, room_id, model, {', '.join(_FIGURES)}"
_OR_ADD = "ON CONFLICT (day, user_id, room_id, model) DO UPDATE SET " + ", ".join(
    f"{name} = usage.{name} + excluded.{name}" for name in _FIGURES
)


@dataclass(frozen=True, slots=True)
class UsageTotals:
    turns: int
    prompt_tokens: int
    completion_tokens: int
    cost: float | None = 0.0
    """The cost in US dollars of the tokens whose price is known. None if no price is known."""
    unpriced_tokens: int = 0
    """The tokens whose price is unknown. If there are any, the real cost is above `cost`."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass(frozen=True, slots=True)
class _Sums:
    name: str
    turns: int
    prompt_tokens: int
    completion_tokens: int
    cost: int
    priced_tokens: int

    def as_totals(self) -> UsageTotals:
        # PostgreSQL returns a sum of integers as a Decimal.
        prompt, completion = int(self.prompt_tokens), int(self.completion_tokens)
        unpriced = prompt + completion - int(self.priced_tokens)
        cost = None if unpriced and not self.priced_tokens else int(self.cost) / _UNITS_PER_DOLLAR
        return UsageTotals(int(self.turns), prompt, completion, cost, unpriced)


def day_of(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).date().isoformat()


def first_of_days(now: float, days: int) -> str:
    """Return the first of the last `days` days, today included."""
    return day_of(now - (days - 1) * 86400)


def first_of_month(now: float) -> str:
    return day_of(now)[:-2] + "01"


def add(
    tx: Tx,
    user: UserId | None,
    room: RoomId | None,
    model: str,
    usage: Json,
    cost: Decimal | None = None,
) -> None:
    """Count one turn. `cost` is in US dollars, or None if the price is unknown."""
    prompt, completion = int(usage.get("prompt_tokens", 0)), output_tokens(usage)
    tx.execute(
        f"INSERT INTO usage ({_COLUMNS}) VALUES (?, ?, ?, ?, 1, ?, ?, ?, ?) {_OR_ADD}",
        day_of(tx.now),
        user or "",
        room or "",
        model,
        prompt,
        completion,
        round((cost or 0) * _UNITS_PER_DOLLAR),
        0 if cost is None else prompt + completion,
    )


def anonymize(tx: Tx, column: Literal["user_id", "room_id"], value: str) -> None:
    """Remove a user's or a room's id. The tokens and cost still count towards other budgets."""
    kept = "'', room_id" if column == "user_id" else "user_id, ''"
    tx.execute(
        f"INSERT INTO usage ({_COLUMNS}) SELECT day, {kept}, model, {', '.join(_FIGURES)}"
        f" FROM usage WHERE {column} = ? {_OR_ADD}",
        value,
    )
    tx.execute(f"DELETE FROM usage WHERE {column} = ?", value)


def spent(
    tx: Tx,
    *,
    since: str | None = None,
    user: str | None = None,
    room: str | None = None,
    model: str | None = None,
) -> UsageTotals:
    """Sum the usage from the day `since` on, or today's, filtered by the arguments given."""
    given = {k: v for k, v in {"user_id": user, "room_id": room, "model": model}.items() if v}
    (sums,) = tx.all_as(
        _Sums,
        f"SELECT '' AS name, {_SUMS} FROM usage WHERE day >= ?"
        + "".join(f" AND {column} = ?" for column in given),
        day_of(tx.now) if since is None else since,
        *given.values(),
    )
    return sums.as_totals()


def totals(tx: Tx, by: str, since: str, user: UserId | None = None) -> dict[str, UsageTotals]:
    """Sum the usage from the day `since` on, grouped by the column `by`, most tokens first."""
    if by not in ("day", "model", "user_id", "room_id"):
        raise ValueError(by)
    rows = tx.all_as(
        _Sums,
        f"SELECT {by} AS name, {_SUMS} FROM usage"
        f" WHERE day >= ? {'AND user_id = ?' if user else ''}"
        f" GROUP BY {by} ORDER BY SUM(prompt_tokens + completion_tokens) DESC, {by}",
        since,
        *filter(None, [user]),
    )
    return {row.name: row.as_totals() for row in rows}


def largest(tx: Tx, by: str, days: int, user: UserId | None = None) -> dict[str, UsageTotals]:
    """Return the twenty users, rooms or models that used the most tokens."""
    return dict(islice(totals(tx, by, first_of_days(tx.now, days), user).items(), 20))

"""Queries on token usage, which is kept by UTC day."""

from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Literal

from cornbot.core.ids import Json, RoomId, UserId
from cornbot.db.database import Tx


@dataclass(frozen=True, slots=True)
class UsageTotals:
    turns: int
    prompt_tokens: int
    completion_tokens: int

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


def day_of(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).date().isoformat()


def add(tx: Tx, user: UserId | None, room: RoomId | None, model: str, usage: Json) -> None:
    prompt = int(usage.get("prompt_tokens", 0))
    # An executor may report a total alone.
    completion = max(usage.get("completion_tokens", 0), usage.get("total_tokens", 0) - prompt)
    tx.execute(
        "INSERT INTO usage VALUES (?, ?, ?, ?, 1, ?, ?)"
        " ON CONFLICT (day, user_id, room_id, model) DO UPDATE SET turns = usage.turns + 1,"
        " prompt_tokens = usage.prompt_tokens + excluded.prompt_tokens,"
        " completion_tokens = usage.completion_tokens + excluded.completion_tokens",
        day_of(tx.now),
        user or "",
        room or "",
        model,
        prompt,
        int(completion),
    )


def anonymize(tx: Tx, column: Literal["user_id", "room_id"], value: str) -> None:
    """Remove a user's or a room's id. The tokens still count towards the other budgets."""
    kept = "'', room_id" if column == "user_id" else "user_id, ''"
    tx.execute(
        "INSERT INTO usage (day, user_id, room_id, model, turns, prompt_tokens, completion_tokens)"
        f" SELECT day, {kept}, model, turns, prompt_tokens, completion_tokens"
        f" FROM usage WHERE {column} = ?"
        " ON CONFLICT (day, user_id, room_id, model) DO UPDATE SET"
        " turns = usage.turns + excluded.turns,"
        " prompt_tokens = usage.prompt_tokens + excluded.prompt_tokens,"
        " completion_tokens = usage.completion_tokens + excluded.completion_tokens",
        value,
    )
    tx.execute(f"DELETE FROM usage WHERE {column} = ?", value)


def spent(
    tx: Tx,
    *,
    days: int = 1,
    user: UserId | None = None,
    room: RoomId | None = None,
    model: str | None = None,
) -> UsageTotals:
    """Return the usage of the last `days` days, today included, filtered by the arguments given."""
    given = {k: v for k, v in {"user_id": user, "room_id": room, "model": model}.items() if v}
    (row,) = tx.all(
        "SELECT SUM(turns), SUM(prompt_tokens), SUM(completion_tokens) FROM usage WHERE day >= ?"
        + "".join(f" AND {column} = ?" for column in given),
        day_of(tx.now - (days - 1) * 86400),
        *given.values(),
    )
    return UsageTotals(*(int(figure or 0) for figure in row))


def totals(tx: Tx, by: str, since: str, user: UserId | None = None) -> dict[str, UsageTotals]:
    """Sum the usage from the day `since` on, grouped by the column `by`, largest first."""
    if by not in ("day", "model", "user_id", "room_id"):
        raise ValueError(by)
    rows = tx.all(
        f"SELECT {by}, SUM(turns), SUM(prompt_tokens), SUM(completion_tokens) FROM usage"
        f" WHERE day >= ? {'AND user_id = ?' if user else ''}"
        f" GROUP BY {by} ORDER BY SUM(prompt_tokens + completion_tokens) DESC, {by}",
        since,
        *filter(None, [user]),
    )
    return {row[0]: UsageTotals(*map(int, row[1:])) for row in rows}


def largest(tx: Tx, by: str, days: int, user: UserId | None = None) -> dict[str, UsageTotals]:
    """Return the twenty users, rooms or models that used the most."""
    return dict(islice(totals(tx, by, day_of(tx.now - (days - 1) * 86400), user).items(), 20))

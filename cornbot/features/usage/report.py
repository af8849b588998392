"""Build usage reports by day, user, room and model, and format their names and amounts."""

import json
from collections import Counter
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Literal, get_args

from cornbot.config.http_token_users import is_token_user
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.ids import Json, RoomId, UserId, localpart_of
from cornbot.db import usage
from cornbot.db.cli_connection import has_database, open_for_command
from cornbot.db.interface import Tx
from cornbot.db.usage import UsageTotals
from cornbot.matrix.room_state_view import Room

Grouping = Literal["day", "user", "room", "model"]

_COLUMNS = {"day": "day", "user": "user_id", "room": "room_id", "model": "model"}
_NAMED_MEMBERS = 3


@dataclass(frozen=True, slots=True)
class ReportRow:
    id: str
    """The day, the user's id, the room's id or the model's label. Empty for no user or room."""
    name: str
    spent: UsageTotals


@dataclass(frozen=True, slots=True)
class Report:
    """What `cornbot usage` shows."""

    since: str
    total: UsageTotals
    groups: dict[Grouping, list[ReportRow]]

    def as_json(self) -> Json:
        groups = {
            f"by_{by}": [{"id": r.id or None, "name": r.name, **asdict(r.spent)} for r in rows]
            for by, rows in self.groups.items()
        }
        return {"since": self.since, "currency": "USD", "total": asdict(self.total), **groups}


async def read_report(settings: Settings, clock: Clock, days: int) -> Report:
    """Open the database and report on the last `days` days. Raises StorageError."""
    storage, bot = settings.storage, settings.matrix.user_id
    since = usage.first_of_days(clock.now(), days)
    if not has_database(storage):
        return Report(since, UsageTotals(0, 0, 0), {by: [] for by in get_args(Grouping)})

    def read(tx: Tx) -> Report:
        groups = {by: report_rows(tx, bot, by, since) for by in get_args(Grouping)}
        return Report(since, usage.spent(tx, since=since), groups)

    async with open_for_command(storage, clock) as db:
        return await db.read(read)


def report_rows(
    tx: Tx, bot: UserId, by: Grouping, since: str, limit: int | None = None
) -> list[ReportRow]:
    """Return the report's rows: in date order if grouped by day, otherwise by highest cost."""
    totals = usage.totals(tx, _COLUMNS[by], since)
    # The sort is stable, so equal costs stay ordered by tokens.
    ids = sorted(totals) if by == "day" else sorted(totals, key=lambda k: -(totals[k].cost or 0))
    return [ReportRow(k, name, totals[k]) for k, name in _names(tx, bot, by, ids[:limit]).items()]


def _names(tx: Tx, bot: UserId, by: Grouping, ids: Collection[str]) -> dict[str, str]:
    if by == "user":
        known = display_names(tx)
        names = {each: known.get(each) or fallback_user_name(UserId(each)) for each in ids}
    elif by == "room":
        names = {each: describe_room(tx, bot, RoomId(each)) for each in ids}
    else:
        return {each: each for each in ids}
    # People choose their own names, so two can be the same.
    uses = Counter(names.values())
    return {k: f"{name} ({k})" if k and uses[name] > 1 else name for k, name in names.items()}


def fallback_user_name(user: UserId) -> str:
    """Return what to call a user who has no display name."""
    if not user:
        return "No user"
    return f"HTTP token {localpart_of(user)}" if is_token_user(user) else user


def describe_room(tx: Tx, bot: UserId, room_id: RoomId) -> str:
    """Return the room's name, or else say who is in it."""
    if not room_id:
        return "No room"
    room = Room(tx, room_id)
    if room.name:
        return room.name
    people = [room.display_name(user) for user in room.people(bot, _NAMED_MEMBERS + 1)]
    if not people:
        return "An empty room"
    others = " and others" if len(people) > _NAMED_MEMBERS else ""
    return f"Chat with {', '.join(people[:_NAMED_MEMBERS])}{others}"


def format_dollars(amount: float) -> str:
    """Show cents, or more digits where a small amount would otherwise look like zero."""
    if 0 < amount < 0.0001:
        return "under $0.0001"
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def format_cost(spent: UsageTotals) -> str:
    if spent.cost is None:
        return "unknown"
    return format_dollars(spent.cost) + (" + unknown" if spent.unpriced_tokens else "")


@dataclass(frozen=True, slots=True)
class _Member:
    user_id: UserId
    content: str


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

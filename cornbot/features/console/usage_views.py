"""The data of the console's usage page: tokens and cost by day, model, person and room."""

from collections.abc import Collection
from dataclasses import asdict

from cornbot.app_context import AppContext
from cornbot.core.ids import Json
from cornbot.db import room_names, usage
from cornbot.db.interface import Tx
from cornbot.db.usage import UsageTotals
from cornbot.features.console.pagination import requested_page
from cornbot.route_types import ApiRequest

_PERIODS = {"7": 7, "30": 30, "90": 90}
_DEFAULT_DAYS = 30
_ROWS_PER_PAGE = 12


class UsageViews:
    def __init__(self, app: AppContext) -> None:
        self._app = app

    async def totals(self, call: ApiRequest) -> Json:
        days = _PERIODS.get(call.request.query.get("days", ""), _DEFAULT_DAYS)

        def read(tx: Tx) -> Json:
            since = usage.first_of_days(tx.now, days)
            return {
                "total": asdict(usage.spent(tx, since=since)),
                "days": usage_by_day(tx, days),
                "models": self._breakdown(tx, call, "model", since),
                "users": self._breakdown(tx, call, "user_id", since),
                "rooms": self._breakdown(tx, call, "room_id", since),
            }

        return await self._app.db.read(read)

    def _breakdown(self, tx: Tx, call: ApiRequest, column: str, since: str) -> Json:
        """Return a page of rows and the sum of all others, which together make the total."""
        totals = usage.totals(tx, column, since)
        page = requested_page(call, len(totals), _ROWS_PER_PAGE, parameter=f"page-{column}")
        shown, rows = page.of(list(totals)), []
        for key in shown:
            is_room = column == "room_id" and key
            name = room_names.room_name(tx, key, self._app.bot) if is_room else key
            rows.append({"name": name, **asdict(totals[key])})
        others = [each for key, each in totals.items() if key not in shown]
        return {
            "rows": rows,
            "others": {"count": len(others), **asdict(_sum(others))} if others else None,
            "page": asdict(page),
        }


def usage_by_day(tx: Tx, count: int) -> list[Json]:
    """Return the last days in order, including those without any use."""
    days = [usage.first_of_days(tx.now, back) for back in range(count, 0, -1)]
    totals = usage.totals(tx, "day", days[0])
    return [{"name": day, **asdict(totals.get(day, UsageTotals(0, 0, 0)))} for day in days]


def _sum(totals: Collection[UsageTotals]) -> UsageTotals:
    known = [each.cost for each in totals if each.cost is not None and each.tokens]
    unpriced = sum(each.unpriced_tokens for each in totals)
    return UsageTotals(
        turns=sum(each.turns for each in totals),
        prompt_tokens=sum(each.prompt_tokens for each in totals),
        completion_tokens=sum(each.completion_tokens for each in totals),
        cost=None if unpriced and not known else sum(known),
        unpriced_tokens=unpriced,
    )

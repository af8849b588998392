"""Connect the usage reports and the budget warnings to the core."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial

from cornbot.app_context import AppContext
from cornbot.command_types import Command
from cornbot.core.ids import Json, UserId
from cornbot.core.run_types import Run
from cornbot.core.supervisor import Job
from cornbot.db import usage
from cornbot.db.interface import Tx
from cornbot.feature import EraseRoom, EraseUser, Erasure, Feature, MessageRef
from cornbot.features.usage import budget_warnings, warning_queries
from cornbot.features.usage.commands import COMMANDS
from cornbot.runtime.budgets import monthly_budgets

log = logging.getLogger(__name__)

_CHECK_TOPIC = "usage.check_budgets"
# Budgets are checked after each run, and also on this timer: summaries and pictures cost money
# without ending a run, and an operator may have opened a direct chat since the last check.
_CHECK_EVERY_S = 300


class Usage(Feature):
    """Provides `!usage` and budget warnings. The runtime counts usage and enforces the budgets."""

    def __init__(self, app: AppContext) -> None:
        self._app = app

    def commands(self) -> Sequence[Command]:
        return COMMANDS

    def matrix_jobs(self) -> Sequence[Job]:
        return (self._watch_budgets,)

    async def on_reload(self) -> None:
        self._app.db.signals.fire(_CHECK_TOPIC)

    def on_run_end(self, tx: Tx, run: Run) -> None:
        if monthly_budgets(self._app.settings.current):
            tx.signal(_CHECK_TOPIC)

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        if isinstance(what, EraseUser):
            usage.anonymize(tx, "user_id", what.user)
            warning_queries.erase_warnings(tx, what.user)
        elif isinstance(what, EraseRoom):
            usage.anonymize(tx, "room_id", what.room_id)
            warning_queries.erase_warnings(tx, what.room_id)
        return ()

    async def export(self, user: UserId) -> Mapping[str, Sequence[Json]]:
        days = await self._app.db.read(lambda tx: usage.totals(tx, "day", "", user))
        warnings = await self._app.db.read(lambda tx: warning_queries.warnings_about(tx, user))
        return {
            "days_of_usage": [{"day": day, **asdict(days[day])} for day in sorted(days)],
            "budget_warnings": [{"month": key.month[:7]} for key in warnings],
        }

    async def send_warnings(self, *, retry: bool = True) -> None:
        """Send new budget warnings. With `retry`, also send those that were only logged so far."""
        db, settings = self._app.db, self._app.settings.current
        if not monthly_budgets(settings):
            return
        unsent = await db.read(
            lambda tx: budget_warnings.unsent_warnings(tx, settings, logged_too=retry)
        )
        for warning in unsent:
            if await db.write(partial(budget_warnings.send, settings=settings, warning=warning)):
                log.warning("%s", warning.text)

    async def _watch_budgets(self) -> None:
        clock = self._app.clock
        next_retry = clock.monotonic()
        with self._app.db.signals.listen(_CHECK_TOPIC) as woken:
            while True:
                woken.clear()
                # Finding the operators' rooms reads every room, which is too slow for each turn.
                if retry := clock.monotonic() >= next_retry:
                    next_retry = clock.monotonic() + _CHECK_EVERY_S
                await self.send_warnings(retry=retry)
                await clock.wait(woken, max(next_retry - clock.monotonic(), 0))

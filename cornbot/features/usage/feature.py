"""Connect the usage reports to the core."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from cornbot.commands import Command
from cornbot.context import AppContext
from cornbot.core.ids import Json, UserId
from cornbot.db import usage
from cornbot.db.database import Tx
from cornbot.feature import EraseRoom, EraseUser, Erasure, Feature, MessageRef
from cornbot.features.usage.commands import COMMANDS


class Usage(Feature):
    """`!usage`. The runtime itself counts the tokens, because budgets depend on them."""

    def __init__(self, app: AppContext) -> None:
        self._app = app

    def commands(self) -> Sequence[Command]:
        return COMMANDS

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        if isinstance(what, EraseUser):
            usage.anonymize(tx, "user_id", what.user)
        elif isinstance(what, EraseRoom):
            usage.anonymize(tx, "room_id", what.room_id)
        return ()

    async def export(self, user: UserId) -> Mapping[str, Sequence[Json]]:
        days = await self._app.db.read(lambda tx: usage.totals(tx, "day", "", user))
        return {"days_of_usage": [{"day": day, **asdict(days[day])} for day in sorted(days)]}

"""Connect the usage reports to the core."""

from collections.abc import Sequence

from cornbot.commands import Command
from cornbot.context import AppContext
from cornbot.feature import Feature
from cornbot.features.usage.commands import COMMANDS


class Usage(Feature):
    """`!usage`. The runtime itself counts the tokens, because budgets depend on them."""

    def __init__(self, app: AppContext) -> None:
        self._app = app

    def commands(self) -> Sequence[Command]:
        return COMMANDS

"""Connect the summaries to the core."""

from collections.abc import Sequence

from cornbot.context import AppContext
from cornbot.core.supervisor import Job
from cornbot.feature import Feature
from cornbot.features.summaries.summariser import Summariser


class Summaries(Feature):
    """A background job that summarises a conversation when it nears its model's limit."""

    def __init__(self, app: AppContext) -> None:
        self._app = app

    def matrix_jobs(self) -> Sequence[Job]:
        return [Summariser(self._app.env).run]

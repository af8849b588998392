"""Connect the OpenAI-compatible routes to the core."""

from collections.abc import Sequence

from cornbot.app_context import AppContext
from cornbot.core.run_types import Run
from cornbot.core.supervisor import Job
from cornbot.db import transcript
from cornbot.db.interface import Tx
from cornbot.feature import Feature
from cornbot.features.openai_api import temporary_sessions
from cornbot.route_types import Route

_KEPT_S = 600


class OpenAiApi(Feature):
    """`/v1/models` and `/v1/chat/completions`.

    The client sends the whole conversation each time, so each request gets a temporary session.
    Its messages are deleted when its run ends. The run's log, from which the answer is streamed,
    is deleted some minutes later.
    """

    def __init__(self, app: AppContext) -> None:
        self._app = app

    def routes(self) -> Sequence[Route]:
        from cornbot.features.openai_api.routes import routes

        return routes(self._app)

    def jobs(self) -> Sequence[Job]:
        return [self._prune] if self._app.settings.current.http else []

    def on_run_end(self, tx: Tx, run: Run) -> None:
        if temporary_sessions.is_temporary(run.session):
            transcript.reset(tx, run.session)

    async def _prune(self) -> None:
        while True:
            await self._app.db.write(lambda tx: temporary_sessions.prune(tx, tx.now - _KEPT_S))
            await self._app.clock.sleep(_KEPT_S)

"""Connect webhooks to the HTTP API."""

from collections.abc import Sequence

from cornbot.app_context import AppContext
from cornbot.feature import Feature
from cornbot.route_types import Route


class Webhooks(Feature):
    """`POST /rooms/{room}/messages`. It stores only hashes, so it has nothing to erase."""

    def __init__(self, app: AppContext) -> None:
        self._app = app

    def routes(self) -> Sequence[Route]:
        from cornbot.features.webhooks.routes import routes

        return routes(self._app)

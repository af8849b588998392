"""Connect the web console to the HTTP API."""

from collections.abc import Sequence

from cornbot.context import AppContext
from cornbot.feature import Feature
from cornbot.features.archive.feature import Archive
from cornbot.features.memory.feature import Memory
from cornbot.routes import Route


class Console(Feature):
    """The console's page, and the routes that give it its data."""

    def __init__(self, app: AppContext) -> None:
        self._app = app

    def routes(self) -> Sequence[Route]:
        from cornbot.features.console import page
        from cornbot.features.console.views import Views

        app = self._app
        vault, search = app.features.get(Archive).vault, app.features.get(Memory).search
        views = Views(app.settings, app.db, app.clock, app.health, vault, search)
        return [page.route(), *views.routes()]

"""Connect the web console to the HTTP API."""

from collections.abc import Sequence

from cornbot.app_context import AppContext
from cornbot.feature import Feature
from cornbot.features.archive.feature import Archive
from cornbot.features.memory.feature import Memory
from cornbot.route_types import Route

_SUMMARY = "For the console alone; its form may change in any release"


class Console(Feature):
    """The console's page, and the routes that it calls. It stores nothing of its own."""

    def __init__(self, app: AppContext) -> None:
        self._app = app

    def routes(self) -> Sequence[Route]:
        from cornbot.features.console import index_page_route
        from cornbot.features.console.activity_views import ActivityViews
        from cornbot.features.console.approval_views import ApprovalViews
        from cornbot.features.console.memory_views import MemoryViews
        from cornbot.features.console.usage_views import UsageViews
        from cornbot.features.console.vault_views import VaultViews
        from cornbot.features.console.workspace_views import WorkspaceViews

        app = self._app
        search = app.features.get(Memory).search
        views, usage, approvals = ActivityViews(app), UsageViews(app), ApprovalViews(app)
        vault = VaultViews(app, app.features.get(Archive).vault, search)
        memory = MemoryViews(app, search)
        handlers = (
            ("GET", "ping", views.ping),
            ("GET", "overview", views.overview),
            ("GET", "rooms", views.rooms),
            ("GET", "session", views.session),
            ("GET", "run", views.run),
            ("GET", "workspaces", WorkspaceViews(app).workspaces),
            ("GET", "usage", usage.totals),
            ("GET", "vault", vault.archives),
            ("GET", "archive", vault.archive),
            ("GET", "memory", memory.search),
            ("GET", "given", memory.given),
            ("POST", "forget", memory.forget),
            ("POST", "decide", approvals.decide),
        )
        # These routes have no `scope`, so only the operator's token opens them.
        return [
            index_page_route.route(),
            *(
                Route(method, f"/console/{name}", handler, _SUMMARY, versioned=False)
                for method, name, handler in handlers
            ),
        ]

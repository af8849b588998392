"""The data of the console's page about workspaces."""

from dataclasses import asdict

from cornbot.app_context import AppContext
from cornbot.core.ids import Json
from cornbot.db.interface import Tx
from cornbot.features.console import queries
from cornbot.features.console.pagination import requested_page
from cornbot.features.console.queries import with_room_names
from cornbot.features.workspaces import workspace_state_queries as workspace_queries
from cornbot.features.workspaces.snapshots import Snapshot
from cornbot.route_types import ApiRequest

_SESSIONS_PER_PAGE = 12


class WorkspaceViews:
    def __init__(self, app: AppContext) -> None:
        self._app = app

    async def workspaces(self, call: ApiRequest) -> Json:
        def describe(tx: Tx, name: str) -> Json:
            status = workspace_queries.status(tx, name)
            stored = (
                workspace_queries.snapshot_resources(tx, status.snapshot)
                if status.snapshot
                else "[]"
            )
            counts = queries.count_sessions_by_state(tx, name)
            total = sum(counts.values())
            page = requested_page(call, total, _SESSIONS_PER_PAGE, parameter=f"page-{name}")
            sessions = queries.sessions_of_workspace(tx, name, page)
            return {
                "name": name,
                "state": status.state,
                "generation": status.generation,
                "error": status.error,
                "reported": status.snapshot is not None,
                "resources": [
                    {
                        "kind": resource.kind,
                        "name": resource.name,
                        "tools": len(resource.tools),
                        "error": resource.error,
                        "note": resource.note,
                    }
                    for resource in Snapshot.loads(stored).resources
                ],
                "counts": counts,
                "sessions": with_room_names(tx, self._app.bot, sessions),
                "page": asdict(page),
            }

        names = list(self._app.settings.current.workspaces)
        return {"workspaces": await self._app.db.read(lambda tx: [describe(tx, n) for n in names])}

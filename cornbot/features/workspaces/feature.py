"""Give each session its workspace's instructions and tools, and start and stop workspaces."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from cornbot.app_context import AppContext
from cornbot.command_types import Command
from cornbot.config.settings import WorkspaceSettings
from cornbot.core import run_event_types
from cornbot.core.ids import RunId, SessionKey
from cornbot.core.run_types import Run
from cornbot.core.session_types import Session
from cornbot.core.supervisor import Job
from cornbot.db import run_log
from cornbot.db.interface import Tx
from cornbot.feature import EraseRoom, Erasure, Feature, MessageRef, Workspace
from cornbot.features.workspaces import (
    commands,
    outdated_snapshot_notice,
    snapshot_pin_queries,
    wait_notice,
)

if TYPE_CHECKING:
    from cornbot.features.workspaces.readiness_gate import WorkspaceGate
    from cornbot.features.workspaces.workspace_supervisor import WorkspaceSupervisor


class Workspaces(Feature):
    """Gives a session the instructions and tools of a folder, and runs its MCP servers.

    The code that hosts workspaces is imported only once one is configured, which a reload may do.
    """

    def __init__(self, app: AppContext) -> None:
        self._app = app
        self._host: WorkspaceSupervisor | None = None
        self._gate: WorkspaceGate | None = None
        self._host_created = asyncio.Event()

    async def start(self) -> None:
        # A command that runs beside the daemon must not start a new generation, because the daemon
        # would then restart its workspaces.
        if not self._app.beside_daemon:
            await self.on_reload()

    async def on_reload(self) -> None:
        app, settings = self._app, self._app.settings.current
        # The HTTP API needs the gate even with no workspaces configured, because one of its threads
        # may name a workspace that has since been removed.
        if self._host is None and (settings.workspaces or settings.http):
            from cornbot.features.workspaces.readiness_gate import WorkspaceGate
            from cornbot.features.workspaces.workspace_supervisor import WorkspaceSupervisor

            self._host = WorkspaceSupervisor(
                app.db, app.clock, app.settings, app.decoders, self._is_hosted_here
            )
            self._gate = WorkspaceGate(app.db, app.clock, app.settings, app.event_bus, self._host)
        if self._host:
            await self._host.reconcile()
            self._host_created.set()

    def jobs(self) -> Sequence[Job]:
        return [self._run_host]

    def matrix_jobs(self) -> Sequence[Job]:
        return [partial(outdated_snapshot_notice.announce_changes, self._app.db, self._app.clock)]

    def commands(self) -> Sequence[Command]:
        return commands.commands(self._app.clock, self._app.event_bus)

    async def resolve_workspace(self, session: Session) -> Workspace | None:
        return await self._gate.resolve(session) if self._gate else None

    def is_waiting(self, tx: Tx, run_id: RunId) -> bool:
        return run_log.last_event_type(tx, run_id) == run_event_types.CONTEXT_WAITING

    def on_run_end(self, tx: Tx, run: Run) -> None:
        if self._app.settings.current.workspaces:
            wait_notice.close_after_run(tx, run)

    def status_lines(self, tx: Tx, session: Session) -> Sequence[str]:
        line = commands.status_line(tx, self._app.settings.current, session)
        return [line] if line else []

    def on_session_cleared(self, tx: Tx, key: SessionKey) -> None:
        snapshot_pin_queries.unbind(tx, key)

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        # A binding holds no personal data, and the folder's files belong to the operator. So only
        # erasing a room has any effect here.
        if isinstance(what, EraseRoom):
            snapshot_pin_queries.unbind_room(tx, what.room_id)
        return ()

    def _is_hosted_here(self, workspace: WorkspaceSettings) -> bool:
        if self._app.settings.current.storage.database_url is None:
            return True
        return self._app.worker_name is not None and workspace.worker == self._app.worker_name

    async def _run_host(self) -> None:
        await self._host_created.wait()
        assert self._host
        await self._host.run()

"""Start and stop the workspaces that this process hosts.

The database says which generation (numbered start) of each workspace should be running. A command
on the gateway changes the workspace's row. The process that hosts the workspace, which may be a
worker, then starts or stops the workspace to match.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import WorkspaceSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.core.log_context import log_context
from cornbot.core.supervisor import supervise
from cornbot.db.interface import Database, Tx
from cornbot.features.workspaces import workspace_state_queries
from cornbot.features.workspaces.running_instance import Generation
from cornbot.features.workspaces.sandbox import Sandbox
from cornbot.features.workspaces.workspace_state_queries import WorkspaceState
from cornbot.media.decoding import DecodingBudget

log = logging.getLogger(__name__)

_POLL_S = 10


@dataclass(slots=True)
class HostedWorkspace:
    """The live state of one workspace in this process. It lasts across generations."""

    sandbox: Sandbox
    generation: Generation | None = None
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)
    calls: set[asyncio.Task[object]] = field(default_factory=set)
    """The calls with side effects that are running now."""


class WorkspaceSupervisor:
    """Runs one `Generation` for each workspace for which `hosted` is true."""

    def __init__(
        self,
        db: Database,
        clock: Clock,
        live: LiveSettings,
        decoders: DecodingBudget,
        hosted: Callable[[WorkspaceSettings], bool] = lambda _: True,
    ) -> None:
        self._db, self._clock, self._live, self._is_hosted = db, clock, live, hosted
        self._decoders = decoders
        self._workspaces: dict[str, HostedWorkspace] = defaultdict(
            lambda: HostedWorkspace(Sandbox(clock))
        )
        self._start_settings: dict[str, object] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._ending: dict[str, asyncio.Task[None]] = {}

    def hosted_workspace(self, name: str) -> HostedWorkspace:
        return self._workspaces[name]

    async def reconcile(self) -> None:
        """Request a start of each workspace that is new, or whose start-up settings changed."""
        start_settings: dict[str, object] = {
            name: (workspace.path, workspace.startup, workspace.connect_timeout_s)
            for name, workspace in self._live.current.workspaces.items()
            if self._is_hosted(workspace)
        }
        changed = [
            name
            for name in start_settings
            if start_settings[name] != self._start_settings.get(name)
        ]

        def request(tx: Tx) -> None:
            for name in changed:
                # A workspace that an operator stopped stays stopped until an operator starts it.
                if workspace_state_queries.status(tx, name).state != WorkspaceState.STOPPED:
                    workspace_state_queries.request_start(tx, name)

        if changed:
            await self._db.write(request)
        self._start_settings = start_settings
        self._db.signals.fire(workspace_state_queries.TOPIC)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            # The polling loop is restarted inside the task group, so that the workspaces keep
            # running when the loop fails.
            await supervise(partial(self._follow_all, tasks), self._clock)

    async def _follow_all(self, tasks: asyncio.TaskGroup) -> None:
        with self._db.signals.listen(workspace_state_queries.TOPIC) as wake:
            while True:
                wake.clear()
                for name in {*self._start_settings, *self._tasks}:
                    self._follow(name, await self._status(name), tasks)
                await self._clock.wait(wake, _POLL_S)

    async def _status(self, name: str) -> workspace_state_queries.WorkspaceStatus:
        status = await self._db.read(partial(workspace_state_queries.status, name=name))
        wanted = name in self._start_settings and name in self._live.current.workspaces
        return (
            status
            if wanted
            else workspace_state_queries.WorkspaceStatus(state=WorkspaceState.STOPPED)
        )

    def _follow(
        self,
        name: str,
        status: workspace_state_queries.WorkspaceStatus,
        tasks: asyncio.TaskGroup,
    ) -> None:
        workspace = self._workspaces[name]
        wanted = None if status.state == WorkspaceState.STOPPED else status.generation
        if workspace.generation and workspace.generation.number != wanted:
            workspace.generation = None
            self._ending[name] = self._tasks.pop(name)
            for task in (self._ending[name], *workspace.calls):
                task.cancel()
        if workspace.generation is None and wanted is not None:
            workspace.generation = Generation(
                name, wanted, self._live.current, self._db, self._clock, self._decoders
            )
            before = [*workspace.calls, *([self._ending.pop(name)] if name in self._ending else [])]
            self._tasks[name] = tasks.create_task(
                self._run_generation(workspace.generation, before)
            )
        if workspace.generation:
            workspace.generation.request_scan(status.scans_asked)

    async def _run_generation(
        self, generation: Generation, before: list[asyncio.Task[object]]
    ) -> None:
        with log_context(workspace=generation.name):
            if before:
                # The last generation's servers may hold ports and locks that this one needs.
                await asyncio.wait(before)
            try:
                await generation.run()
            except Exception:
                # A failure in one workspace must not stop the daemon.
                log.exception("The workspace %r failed unexpectedly.", generation.name)
                with suppress(StorageError):
                    await generation.record(
                        WorkspaceState.FAILED,
                        "An unexpected error occurred. The log has the details.",
                    )

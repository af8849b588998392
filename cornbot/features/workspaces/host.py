"""Runs the generations that the store asks for, for the workspaces that this process hosts."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from cornbot.config.live import LiveSettings
from cornbot.config.settings import WorkspaceSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.core.logs import log_context
from cornbot.core.supervisor import supervise
from cornbot.db.database import Database, Tx
from cornbot.features.workspaces import queries
from cornbot.features.workspaces.generation import Generation
from cornbot.features.workspaces.queries import WorkspaceState
from cornbot.features.workspaces.sandbox import Sandbox

log = logging.getLogger(__name__)

_POLL_S = 10


@dataclass(slots=True)
class Site:
    """What a hosted workspace has in this process. It outlives generations."""

    sandbox: Sandbox
    generation: Generation | None = None
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)
    calls: set[asyncio.Task[object]] = field(default_factory=set)
    """Those with side effects that are running now."""


class Host:
    def __init__(
        self,
        db: Database,
        clock: Clock,
        live: LiveSettings,
        hosted: Callable[[WorkspaceSettings], bool] = lambda _: True,
    ) -> None:
        self._db, self._clock, self._live, self._hosted = db, clock, live, hosted
        self._sites: dict[str, Site] = defaultdict(lambda: Site(Sandbox(clock)))
        self._recipes: dict[str, object] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._ending: dict[str, asyncio.Task[None]] = {}

    def site(self, name: str) -> Site:
        return self._sites[name]

    async def reconcile(self) -> None:
        """Ask for a start of each workspace that is new here, or whose way of starting changed."""
        recipes: dict[str, object] = {
            name: (workspace.path, workspace.startup, workspace.connect_timeout_s)
            for name, workspace in self._live.current.workspaces.items()
            if self._hosted(workspace)
        }
        changed = [name for name in recipes if recipes[name] != self._recipes.get(name)]

        def request(tx: Tx) -> None:
            for name in changed:
                # An operator's stop holds until an operator's start.
                if queries.status(tx, name).state != WorkspaceState.STOPPED:
                    queries.request_start(tx, name)

        if changed:
            await self._db.write(request)
        self._recipes = recipes
        self._db.signals.fire(queries.TOPIC)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            # Supervised inside the group, so that a failure leaves the workspaces running.
            await supervise(partial(self._follow_all, tasks), self._clock)

    async def _follow_all(self, tasks: asyncio.TaskGroup) -> None:
        with self._db.signals.listen(queries.TOPIC) as news:
            while True:
                news.clear()
                for name in {*self._recipes, *self._tasks}:
                    self._follow(name, await self._status(name), tasks)
                await self._clock.wait(news, _POLL_S)

    async def _status(self, name: str) -> queries.WorkspaceStatus:
        status = await self._db.read(partial(queries.status, name=name))
        wanted = name in self._recipes and name in self._live.current.workspaces
        return status if wanted else queries.WorkspaceStatus(state=WorkspaceState.STOPPED)

    def _follow(self, name: str, status: queries.WorkspaceStatus, tasks: asyncio.TaskGroup) -> None:
        site = self._sites[name]
        wanted = None if status.state == WorkspaceState.STOPPED else status.generation
        if site.generation and site.generation.number != wanted:
            site.generation = None
            self._ending[name] = self._tasks.pop(name)
            for task in (self._ending[name], *site.calls):
                task.cancel()
        if site.generation is None and wanted is not None:
            site.generation = Generation(name, wanted, self._live.current, self._db, self._clock)
            before = [*site.calls, *([self._ending.pop(name)] if name in self._ending else [])]
            self._tasks[name] = tasks.create_task(self._live_out(site.generation, before))
        if site.generation:
            site.generation.ask_scan(status.scans_asked)

    async def _live_out(self, generation: Generation, before: list[asyncio.Task[object]]) -> None:
        with log_context(workspace=generation.name):
            if before:
                # The last generation's servers may hold ports and locks that this one needs.
                await asyncio.wait(before)
            try:
                await generation.run()
            except Exception:
                # One workspace must not take the daemon with it.
                log.exception("The workspace %r broke down.", generation.name)
                with suppress(StorageError):
                    await generation.record(
                        WorkspaceState.FAILED, "It broke down. The log has the details."
                    )

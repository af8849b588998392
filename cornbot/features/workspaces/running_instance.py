"""Run a started workspace: its startup commands, its MCP servers, and the scans of its folder."""

import asyncio
import logging
import os
from dataclasses import replace
from functools import partial

from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.db.interface import Database, Tx
from cornbot.features.workspaces import (
    protected_paths,
    sandbox,
    snapshot_pin_queries,
    workspace_state_queries,
)
from cornbot.features.workspaces.confined_files import WorkspaceFolder
from cornbot.features.workspaces.errors import WorkspaceError
from cornbot.features.workspaces.folder_scan import Scan, scan
from cornbot.features.workspaces.mcp.config import ServerHome
from cornbot.features.workspaces.mcp.server_supervisor import Server, load_sdk
from cornbot.features.workspaces.mcp.tool_schemas import MAX_TOOLS
from cornbot.features.workspaces.snapshots import PROTOCOL, Resource, Snapshot
from cornbot.features.workspaces.startup_commands import run_startup
from cornbot.features.workspaces.workspace_state_queries import WorkspaceState
from cornbot.media.decoding import DecodingBudget

log = logging.getLogger(__name__)

_WATCH_S = 2.0
# A session that was used within this time is told of a change at once. Other sessions are told at
# their next turn.
_IN_USE_S = 900
_MAX_NOTICES_AT_ONCE = 5


class Generation:
    """One start of a workspace. It stores a new snapshot whenever a file or a server changes."""

    def __init__(
        self,
        name: str,
        number: int,
        settings: Settings,
        db: Database,
        clock: Clock,
        decoders: DecodingBudget,
    ) -> None:
        self.name, self.number, self.settings = name, number, settings
        self.scan: Scan | None = None
        """None until the startup commands have run."""
        self.servers: dict[str, Server] = {}
        self._db, self._clock, self._decoders = db, clock, decoders
        self._connections: dict[str, asyncio.Task[None]] = {}
        self._wake = asyncio.Event()
        self._scans_asked = 0

    def request_scan(self, asked: int) -> None:
        if asked > self._scans_asked:
            self._scans_asked = asked
            self._wake.set()

    async def run(self) -> None:
        """Run until cancelled. Return early if the workspace fails to start."""
        log.info("The workspace %r is starting, as generation %d.", self.name, self.number)
        await self.record(WorkspaceState.STARTING)
        try:
            folder = await asyncio.to_thread(self._prepare)
            await run_startup(self.settings, self.name, self._clock)
        except WorkspaceError as error:
            log.error("The workspace %r failed to start: %s", self.name, error)
            await self.record(WorkspaceState.FAILED, str(error))
            return
        await self.record(WorkspaceState.STARTED)
        shell = Resource("shell", "the shell", error=await sandbox.sandbox_problem(self._clock))
        async with asyncio.TaskGroup() as tasks:
            await self._watch(folder, shell, tasks)

    async def record(self, state: WorkspaceState, error: str | None = None) -> None:
        await self._db.write(
            lambda tx: workspace_state_queries.record_progress(
                tx, self.name, self.number, state, PROTOCOL, error
            )
        )

    def _prepare(self) -> WorkspaceFolder:
        folder = protected_paths.readable_folder(self.settings, self.name)
        try:
            folder.root.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise WorkspaceError(
                f"Cannot make the folder {folder.root}: {error.strerror}. "
                f"Check workspaces.{self.name}.path."
            ) from None
        before = scan(folder, os.environ)
        sandbox.clear_placeholders(
            protected_paths.writable_folder(self.settings, self.name, before)
        )
        return folder

    async def _watch(
        self, folder: WorkspaceFolder, shell: Resource, tasks: asyncio.TaskGroup
    ) -> None:
        reported: Snapshot | None = None
        scanned = served = 0
        while True:
            self._wake.clear()
            asked = self._scans_asked
            if self.scan is None or asked > scanned or await asyncio.to_thread(self.scan.is_stale):
                # Work out the hidden paths again, since `.mcp.json` may now link to another file.
                folder = await asyncio.to_thread(self._readable, folder)
                self.scan, scanned = await asyncio.to_thread(scan, folder, os.environ), asked
                await self._connect(self.scan, folder, tasks)
            states = [server.resource for server in self.servers.values() if server.resource]
            if len(states) == len(self.servers):
                snapshot = Snapshot.of([shell, *self.scan.resources, *_within_limit(states)])
                if snapshot != reported or scanned > served:
                    await self._db.write(partial(self._report, snapshot=snapshot, asked=scanned))
                    if snapshot != reported:
                        log.info("The workspace %r has reported its context.", self.name)
                    reported, served = snapshot, scanned
            # Watching a large folder costs more, so it is done less often.
            await self._clock.wait(self._wake, _WATCH_S + len(self.scan.stamps) / 500)

    def _readable(self, known: WorkspaceFolder) -> WorkspaceFolder:
        try:
            return protected_paths.readable_folder(self.settings, self.name)
        except WorkspaceError:
            return known

    async def _connect(
        self, found: Scan, folder: WorkspaceFolder, tasks: asyncio.TaskGroup
    ) -> None:
        wanted = {entry.name: entry for entry in found.servers}
        stale = [name for name, server in self.servers.items() if wanted.get(name) != server.entry]
        ending = [self._connections.pop(name) for name in stale]
        for name, task in zip(stale, ending, strict=True):
            del self.servers[name]
            task.cancel()
        if ending:
            await asyncio.wait(ending)
        window = self.settings.workspaces[self.name].connect_timeout_s
        home = ServerHome(self.name, folder.root, self.settings.storage.dir, self._decoders)
        for name in wanted.keys() - self.servers.keys():
            await load_sdk()
            self.servers[name] = Server(wanted[name], home, self._clock, self._wake.set)
            self._connections[name] = tasks.create_task(self.servers[name].run(window))

    def _report(self, tx: Tx, snapshot: Snapshot, asked: int) -> None:
        newest = snapshot.hash
        if workspace_state_queries.store_snapshot(
            tx, self.name, self.number, newest, PROTOCOL, snapshot.dumps()
        ):
            since = tx.now - _IN_USE_S
            for key in snapshot_pin_queries.newly_outdated(
                tx, self.name, newest, since, _MAX_NOTICES_AT_ONCE
            ):
                snapshot_pin_queries.request_notice(tx, key)
        workspace_state_queries.mark_scanned(tx, self.name, self.number, asked)


def _within_limit(servers: list[Resource]) -> list[Resource]:
    """Cut the servers' tool lists to `MAX_TOOLS` in total.

    Servers with few tools are served first, so that one huge server cannot use up the limit.
    """
    left, kept = MAX_TOOLS, []
    for server in sorted(servers, key=lambda server: (len(server.tools), server.name)):
        if len(server.tools) > left:
            note = f"only {left} of its tools fit, since a workspace offers {MAX_TOOLS} at most"
            server = replace(server, tools=server.tools[:left], note=note)
        left -= len(server.tools)
        kept.append(server)
    return kept

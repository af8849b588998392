"""Make a turn wait until its workspace is ready, and then give it instructions and tools.

There are three outcomes. If the session has a pinned snapshot, or the workspace has reported one,
the turn goes on with it. If the workspace can never report, because it is stopped or failed to
start, the turn fails at once. Otherwise the turn waits, with a notice, for at most 15 minutes.
"""

from dataclasses import dataclass
from functools import partial

from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import TurnError
from cornbot.core.ids import SessionKey
from cornbot.core.operator_event_bus import EventBus
from cornbot.core.run_event_types import CONTEXT_READY, CONTEXT_WAITING
from cornbot.core.session_types import Session
from cornbot.db.interface import Database, Tx
from cornbot.feature import ContextState, PromptPart, TurnAdditions, TurnContext
from cornbot.features.workspaces import (
    prompt,
    snapshot_pin_queries,
    wait_notice,
    workspace_state_queries,
)
from cornbot.features.workspaces.session_snapshot import (
    BindingStatus,
    announce_pin,
    binding_status,
    load_snapshot,
    pin,
    refresh,
)
from cornbot.features.workspaces.snapshots import Snapshot
from cornbot.features.workspaces.tools import WorkspaceTools
from cornbot.features.workspaces.workspace_supervisor import WorkspaceSupervisor
from cornbot.sessions.preferences import workspace_of

MAX_WAIT_S = 15 * 60
_CHECK_S = 1
_CACHED_SNAPSHOTS = 16


class WorkspaceGate:
    """Finds each session's workspace, and makes its turns wait until there is a snapshot."""

    def __init__(
        self,
        db: Database,
        clock: Clock,
        live: LiveSettings,
        event_bus: EventBus,
        host: WorkspaceSupervisor,
    ) -> None:
        self._db, self._clock, self._live = db, clock, live
        self._event_bus, self._host = event_bus, host
        self._snapshots: dict[str, Snapshot] = {}

    async def resolve(self, session: Session) -> "SessionWorkspace | None":
        name = workspace_of(self._live.current, session)
        if name is None:
            return None
        found, snapshot = await self._db.read(
            partial(self._read_status, key=session.key, name=name)
        )
        workspace = SessionWorkspace(self, name)
        workspace.update(found, snapshot)
        return workspace

    async def refresh(self, session: Session, name: str) -> None:
        await refresh(self._db, self._clock, self._event_bus, session.key, name)

    async def wait_until_ready(
        self, turn: TurnContext, workspace: "SessionWorkspace"
    ) -> TurnAdditions:
        name, deadline = workspace.name, self._clock.monotonic() + MAX_WAIT_S
        waited = False
        with self._db.signals.listen(workspace_state_queries.TOPIC) as wake:
            while True:
                wake.clear()
                found, snapshot = await self._pin_if_reported(turn, name)
                workspace.update(found, snapshot)
                if found.pinned:
                    break
                if found.problem:
                    raise TurnError(found.problem)
                if self._clock.monotonic() >= deadline:
                    raise TurnError(
                        f"The workspace {name} did not start in {MAX_WAIT_S // 60} minutes. "
                        "An operator can try !workspace restart. Then ask again."
                    )
                if not waited:
                    turn.log(CONTEXT_WAITING, {"workspace": name})
                    await self._db.write(lambda tx: wait_notice.show(tx, turn, name))
                    waited = True
                await self._clock.wait(wake, _CHECK_S)
        if waited:
            turn.log(CONTEXT_READY, {"workspace": name, "hash": found.pinned})
            await self._db.write(lambda tx: wait_notice.close(tx, turn.session, turn.message_id))
        tools = WorkspaceTools(
            name, turn, self._host.hosted_workspace(name), self._db, self._clock, self._live
        )
        return TurnAdditions(
            [PromptPart(prompt.instructions(name, snapshot))], tools.tools(snapshot)
        )

    async def _pin_if_reported(
        self, turn: TurnContext, name: str
    ) -> tuple[BindingStatus, Snapshot]:
        if name not in self._live.current.workspaces:
            raise TurnError(
                f"The workspace {name} is no longer configured. "
                f"An operator can put [workspaces.{name}] back."
            )
        key = turn.session.key
        # Most turns find their pin in place, and so need no write.
        before, snapshot = await self._db.read(partial(self._read_status, key=key, name=name))
        if before.binding and before.pinned == before.snapshot and not _needs_notice(before):
            return before, snapshot

        def pin_snapshot(tx: Tx) -> tuple[BindingStatus, Snapshot]:
            if _needs_notice(pin(tx, key, name)) and turn.session.room_id:
                snapshot_pin_queries.request_notice(tx, key)
            return self._read_status(tx, key, name)

        found, snapshot = await self._db.write(pin_snapshot)
        if found.pinned:
            self._cache(found.pinned, snapshot)
            if found.binding != before.binding:
                announce_pin(self._event_bus, key, found)
        return found, snapshot

    def _read_status(self, tx: Tx, key: SessionKey, name: str) -> tuple[BindingStatus, Snapshot]:
        found = binding_status(tx, key, name)
        if found.snapshot is None:
            return found, Snapshot(())
        return found, self._snapshots.get(found.snapshot) or load_snapshot(tx, found.snapshot)

    def _cache(self, pinned: str, snapshot: Snapshot) -> None:
        self._snapshots[pinned] = snapshot
        if len(self._snapshots) > _CACHED_SNAPSHOTS:
            del self._snapshots[next(iter(self._snapshots))]


@dataclass(slots=True)
class SessionWorkspace:
    """The `Workspace` that the core is given for one session."""

    gate: WorkspaceGate
    name: str
    generation: int = 0
    sandbox: str = "unknown"
    state: ContextState = "waiting"
    pinned: str | None = None
    dirty: bool = False

    def update(self, found: BindingStatus, snapshot: Snapshot) -> None:
        self.generation = found.status.generation
        self.state, self.pinned, self.dirty = found.state, found.pinned, found.dirty
        if found.snapshot:
            self.sandbox = "bubblewrap" if snapshot.working("shell") else "off"

    async def wait_until_ready(self, turn: TurnContext) -> TurnAdditions:
        return await self.gate.wait_until_ready(turn, self)

    async def refresh(self, session: Session) -> None:
        await self.gate.refresh(session, self.name)


def _needs_notice(found: BindingStatus) -> bool:
    return (
        found.dirty
        and found.binding is not None
        and found.binding.notified_of != found.status.snapshot
    )

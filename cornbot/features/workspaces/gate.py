"""Holds a turn until its workspace has reported."""

from dataclasses import dataclass
from functools import partial

from cornbot.config.live import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import TurnError
from cornbot.core.event_bus import EventBus
from cornbot.core.event_types import CONTEXT_READY, CONTEXT_WAITING
from cornbot.core.ids import SessionKey
from cornbot.core.session import Session
from cornbot.db.database import Database, Tx
from cornbot.feature import (
    ContextState,
    PromptPart,
    TurnAdditions,
    TurnContext,
)
from cornbot.features.workspaces import binding_queries, prompt, queries, wait_notice
from cornbot.features.workspaces.binding_status import (
    BindingStatus,
    announce_pin,
    binding_status,
    load,
    pin,
    refresh,
)
from cornbot.features.workspaces.host import Host
from cornbot.features.workspaces.snapshot import Snapshot
from cornbot.features.workspaces.tools import WorkspaceTools
from cornbot.sessions.preferences import workspace_of

CEILING_S = 15 * 60
_CHECK_S = 1
_CACHED_SNAPSHOTS = 16


class Gates:
    """Finds each session's workspace, and holds its turns until that has reported."""

    def __init__(
        self,
        db: Database,
        clock: Clock,
        live: LiveSettings,
        event_bus: EventBus,
        host: Host,
    ) -> None:
        self._db, self._clock, self._live = db, clock, live
        self._event_bus, self._host = event_bus, host
        self._snapshots: dict[str, Snapshot] = {}

    async def resolve(self, session: Session) -> "Gate | None":
        name = workspace_of(self._live.current, session)
        if name is None:
            return None
        found, snapshot = await self._db.read(partial(self._look, key=session.key, name=name))
        gate = Gate(self, name)
        gate.note(found, snapshot)
        return gate

    async def refresh(self, session: Session, name: str) -> None:
        await refresh(self._db, self._clock, self._event_bus, session.key, name)

    async def enter(self, scope: TurnContext, gate: "Gate") -> TurnAdditions:
        name, deadline = gate.name, self._clock.monotonic() + CEILING_S
        waited = False
        with self._db.signals.listen(queries.TOPIC) as news:
            while True:
                news.clear()
                found, snapshot = await self._check(scope, name)
                gate.note(found, snapshot)
                if found.pinned:
                    break
                if found.obstacle:
                    raise TurnError(found.obstacle)
                if self._clock.monotonic() >= deadline:
                    raise TurnError(
                        f"The workspace {name} has not reported its context in "
                        f"{CEILING_S // 60} minutes. An operator can look with /workspace, and "
                        "use /workspace restart. Then ask again."
                    )
                if not waited:
                    scope.log(CONTEXT_WAITING, {"workspace": name})
                    await self._db.write(lambda tx: wait_notice.show(tx, scope, name))
                    waited = True
                await self._clock.wait(news, _CHECK_S)
        if waited:
            scope.log(CONTEXT_READY, {"workspace": name, "hash": found.pinned})
            await self._db.write(lambda tx: wait_notice.close(tx, scope.session, scope.message_id))
        toolbox = WorkspaceTools(
            name, scope, self._host.site(name), self._db, self._clock, self._live
        )
        return TurnAdditions(
            [PromptPart(prompt.instructions(name, snapshot))], toolbox.tools(snapshot)
        )

    async def _check(self, scope: TurnContext, name: str) -> tuple[BindingStatus, Snapshot]:
        if name not in self._live.current.workspaces:
            raise TurnError(
                f"The workspace {name} is no longer configured. "
                f"An operator can put [workspaces.{name}] back."
            )
        key = scope.session.key
        # Most turns find their pin in place, and so need no write.
        before, snapshot = await self._db.read(partial(self._look, key=key, name=name))
        if before.binding and before.pinned == before.snapshot and not _untold(before):
            return before, snapshot

        def settle(tx: Tx) -> tuple[BindingStatus, Snapshot]:
            if _untold(pin(tx, key, name)) and scope.session.room_id:
                binding_queries.owe_notice(tx, key)
            return self._look(tx, key, name)

        found, snapshot = await self._db.write(settle)
        if found.pinned:
            self._remember(found.pinned, snapshot)
            if found.binding != before.binding:
                announce_pin(self._event_bus, key, found)
        return found, snapshot

    def _look(self, tx: Tx, key: SessionKey, name: str) -> tuple[BindingStatus, Snapshot]:
        found = binding_status(tx, key, name)
        if found.snapshot is None:
            return found, Snapshot(())
        return found, self._snapshots.get(found.snapshot) or load(tx, found.snapshot)

    def _remember(self, pinned: str, snapshot: Snapshot) -> None:
        self._snapshots[pinned] = snapshot
        if len(self._snapshots) > _CACHED_SNAPSHOTS:
            del self._snapshots[next(iter(self._snapshots))]


@dataclass(slots=True)
class Gate:
    gates: Gates
    name: str
    generation: int = 0
    sandbox: str = "unknown"
    state: ContextState = "waiting"
    pinned: str | None = None
    dirty: bool = False

    def note(self, found: BindingStatus, snapshot: Snapshot) -> None:
        self.generation = found.status.generation
        self.state, self.pinned, self.dirty = found.state, found.pinned, found.dirty
        if found.snapshot:
            self.sandbox = "bubblewrap" if snapshot.working("shell") else "off"

    async def wait_until_ready(self, turn: TurnContext) -> TurnAdditions:
        return await self.gates.enter(turn, self)

    async def refresh(self, session: Session) -> None:
        await self.gates.refresh(session, self.name)


def _untold(found: BindingStatus) -> bool:
    return found.dirty and found.binding is not None and found.binding.told != found.status.snapshot

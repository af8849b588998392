"""Work out which snapshot of its workspace a session uses, and pin or refresh that snapshot."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from cornbot.core.clock import Clock
from cornbot.core.ids import SessionKey
from cornbot.core.operator_event_bus import EventBus
from cornbot.db.interface import Database, Tx
from cornbot.features.workspaces import snapshot_pin_queries, workspace_state_queries
from cornbot.features.workspaces.snapshot_pin_queries import Binding
from cornbot.features.workspaces.snapshots import OLDEST_PROTOCOL, Snapshot
from cornbot.features.workspaces.workspace_state_queries import WorkspaceState, WorkspaceStatus

_SCAN_WAIT_S = 5


@dataclass(frozen=True, slots=True)
class BindingStatus:
    """A workspace's state together with one session's binding to it."""

    name: str
    status: WorkspaceStatus
    binding: Binding | None
    """The session's stored binding. None if it has none for this workspace's newest generation."""

    @property
    def pinned(self) -> str | None:
        return self.binding.snapshot if self.binding else None

    @property
    def outdated(self) -> bool:
        return self.status.protocol is not None and self.status.protocol < OLDEST_PROTOCOL

    @property
    def snapshot(self) -> str | None:
        """The hash of the snapshot that a turn would run with."""
        return self.pinned or (None if self.outdated else self.status.snapshot)

    @property
    def dirty(self) -> bool:
        """Whether the workspace has changed since the pinned snapshot."""
        return self.pinned is not None and self.pinned != self.status.snapshot

    @property
    def problem(self) -> str | None:
        """Why the workspace cannot produce a snapshot, and the fix. None if it can."""
        it = f"The workspace {self.name}"
        if self.status.state == WorkspaceState.STOPPED:
            return f"{it} is stopped. An operator can start it with !workspace start."
        if self.status.state == WorkspaceState.FAILED:
            return (
                f"{it} failed to start. {self.status.error} "
                "Once that is fixed, an operator can use !workspace restart."
            )
        if self.outdated:
            return (
                f"{it} runs on a worker whose cornbot is too old. Upgrade that worker and "
                "restart it."
            )
        return None

    @property
    def state(self) -> Literal["ready", "failed", "waiting"]:
        return "ready" if self.snapshot else "failed" if self.problem else "waiting"


def binding_status(tx: Tx, key: SessionKey, name: str) -> BindingStatus:
    status, binding = (
        workspace_state_queries.status(tx, name),
        snapshot_pin_queries.get(tx, key),
    )
    current = binding and (binding.workspace, binding.generation) == (name, status.generation)
    return BindingStatus(name, status, binding if current else None)


def pin(tx: Tx, key: SessionKey, name: str, *, newest: bool = False) -> BindingStatus:
    """Bind the session to the workspace's newest generation, and pin a snapshot if one exists.

    A snapshot that is already pinned in that generation stays, unless `newest` is true.
    """
    found = binding_status(tx, key, name)
    snapshot = found.status.snapshot if newest and found.dirty else found.snapshot
    if found.binding is None or snapshot != found.pinned:
        snapshot_pin_queries.bind(tx, key, name, found.status.generation, snapshot)
    return binding_status(tx, key, name)


def load_snapshot(tx: Tx, snapshot: str) -> Snapshot:
    return Snapshot.loads(workspace_state_queries.snapshot_resources(tx, snapshot))


def announce_pin(event_bus: EventBus, key: SessionKey, found: BindingStatus) -> None:
    fields = {"workspace": found.name, "generation": found.status.generation, "hash": found.pinned}
    event_bus.emit("context_ready", {"session": key, **fields})


async def refresh(
    db: Database, clock: Clock, event_bus: EventBus, key: SessionKey, name: str
) -> None:
    """Pin the newest snapshot, if there is one."""
    await _rescan(db, clock, name)
    found = await db.write(partial(pin, key=key, name=name, newest=True))
    if found.pinned:
        announce_pin(event_bus, key, found)


async def _rescan(db: Database, clock: Clock, name: str) -> None:
    """Ask for a scan of the folder and wait for it, so that a file saved just now is included."""
    deadline = clock.monotonic() + _SCAN_WAIT_S
    with db.signals.listen(workspace_state_queries.TOPIC) as wake:
        asked = await db.write(partial(workspace_state_queries.request_scan, name=name))
        while (left := deadline - clock.monotonic()) > 0:
            wake.clear()
            status = await db.read(partial(workspace_state_queries.status, name=name))
            if (
                status.state != WorkspaceState.STARTED
                or not status.snapshot
                or status.scans_done >= asked
            ):
                return
            await clock.wait(wake, min(left, 1))

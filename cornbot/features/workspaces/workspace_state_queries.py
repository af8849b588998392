"""Read and write each workspace's status, and the snapshots of its folder, in the database."""

from dataclasses import dataclass
from enum import StrEnum

from cornbot.db.interface import Tx

TOPIC = "workspaces"


class WorkspaceState(StrEnum):
    REQUESTED = "requested"  # no host has taken the generation up yet
    STARTING = "starting"  # its startup commands are running
    STARTED = "started"
    FAILED = "failed"
    STOPPED = "stopped"


@dataclass(frozen=True, slots=True)
class WorkspaceStatus:
    """The stored state of a workspace's newest generation."""

    generation: int = 0
    state: WorkspaceState = WorkspaceState.REQUESTED
    error: str | None = None
    protocol: int | None = None
    snapshot: str | None = None
    """The hash of the generation's newest snapshot, or None if it has not stored one yet."""
    scans_asked: int = 0
    scans_done: int = 0


def status(tx: Tx, name: str) -> WorkspaceStatus:
    found = tx.one_as(
        WorkspaceStatus,
        "SELECT generation, state, error, protocol, snapshot, scans_asked, scans_done"
        " FROM workspaces WHERE name = ?",
        name,
    )
    return found or WorkspaceStatus()


def request_start(tx: Tx, name: str) -> int:
    """Open a new generation, and return its number."""
    generation = status(tx, name).generation + 1
    tx.execute("DELETE FROM workspaces WHERE name = ?", name)
    tx.execute(
        "INSERT INTO workspaces (name, generation, state) VALUES (?, ?, ?)",
        name,
        generation,
        WorkspaceState.REQUESTED,
    )
    tx.signal(TOPIC)
    return generation


def request_stop(tx: Tx, name: str) -> None:
    tx.execute(
        "INSERT INTO workspaces (name, generation, state) VALUES (?, 0, ?)"
        " ON CONFLICT (name) DO UPDATE SET state = excluded.state, error = NULL",
        name,
        WorkspaceState.STOPPED,
    )
    tx.signal(TOPIC)


def record_progress(
    tx: Tx,
    name: str,
    generation: int,
    state: WorkspaceState,
    protocol: int,
    error: str | None = None,
) -> None:
    """Record a host's progress, unless the generation has been stopped or replaced."""
    tx.execute(
        "UPDATE workspaces SET state = ?, protocol = ?, error = ?"
        " WHERE name = ? AND generation = ? AND state <> ?",
        state,
        protocol,
        error,
        name,
        generation,
        WorkspaceState.STOPPED,
    )
    tx.signal(TOPIC)


def store_snapshot(
    tx: Tx, name: str, generation: int, snapshot: str, protocol: int, resources: str
) -> bool:
    """Store a snapshot. Return False if it is unchanged, or its generation is not running."""
    if not tx.execute(
        "UPDATE workspaces SET snapshot = ?, protocol = ? WHERE name = ? AND generation = ?"
        " AND state = ? AND (snapshot IS NULL OR snapshot <> ?)",
        snapshot,
        protocol,
        name,
        generation,
        WorkspaceState.STARTED,
        snapshot,
    ):
        return False
    tx.execute(
        "INSERT INTO snapshots VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        snapshot,
        protocol,
        resources,
    )
    # Delete the bindings to older generations. They are no longer used, and would keep their
    # snapshots from being deleted below.
    tx.execute("DELETE FROM bindings WHERE workspace = ? AND generation < ?", name, generation)
    tx.execute(
        "DELETE FROM snapshots"
        " WHERE NOT EXISTS (SELECT 1 FROM workspaces WHERE snapshot = snapshots.hash)"
        " AND NOT EXISTS (SELECT 1 FROM bindings WHERE snapshot = snapshots.hash)"
    )
    tx.signal(TOPIC)
    return True


def snapshot_resources(tx: Tx, snapshot: str) -> str:
    return str(tx.value("SELECT resources FROM snapshots WHERE hash = ?", snapshot))


def request_scan(tx: Tx, name: str) -> int:
    """Ask the host to read the folder again. Return the value that `scans_done` will reach."""
    tx.execute("UPDATE workspaces SET scans_asked = scans_asked + 1 WHERE name = ?", name)
    tx.signal(TOPIC)
    return status(tx, name).scans_asked


def mark_scanned(tx: Tx, name: str, generation: int, asked: int) -> None:
    if tx.execute(
        "UPDATE workspaces SET scans_done = ? WHERE name = ? AND generation = ? AND scans_done < ?",
        asked,
        name,
        generation,
        asked,
    ):
        tx.signal(TOPIC)

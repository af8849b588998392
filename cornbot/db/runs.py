"""Queries that start, update, end and delete runs.

A session has at most one active run. A run claims the session for a limited time, the lease, and
renews that with every write. Each claim increases the session's epoch, so a run that was replaced
while it was frozen fails at its next write.
"""

from dataclasses import dataclass

from cornbot.core import run_event_types
from cornbot.core.errors import LeaseLost
from cornbot.core.ids import Json, MessageId, RunId, SessionKey
from cornbot.core.run_types import Run, RunRequest, RunStatus
from cornbot.db import run_log
from cornbot.db.interface import Tx, to_json

_COLUMNS = (
    'id, session_key AS session, message_id, user_id AS "user", status, model, output, error,'
    " usage, timings, created_at, ended_at"
)
INTERRUPTED = "The run was cut off, because the process that ran it stopped."


@dataclass(frozen=True, slots=True)
class Lease:
    """Proof that a run holds its session."""

    session: SessionKey
    run_id: RunId
    epoch: int
    version: int
    """The transcript's version when the claim was won."""


def cancel_topic(run_id: RunId) -> str:
    return f"cancel:{run_id}"


def release_topic(session: SessionKey) -> str:
    return f"released:{session}"


def find(tx: Tx, run_id: RunId) -> Run | None:
    return tx.one_as(Run, f"SELECT {_COLUMNS} FROM runs WHERE id = ?", run_id)


def recent(tx: Tx, limit: int, session: SessionKey) -> list[Run]:
    sql = f"SELECT {_COLUMNS} FROM runs WHERE session_key = ? ORDER BY created_at DESC LIMIT ?"
    return tx.all_as(Run, sql, session, limit)


def attempts(tx: Tx, session: SessionKey, message: MessageId) -> int:
    """Count the runs that have worked on one answer."""
    sql = "SELECT COUNT(*) FROM runs WHERE session_key = ? AND message_id = ?"
    return int(tx.value(sql, session, message))


def status(tx: Tx, run_id: RunId) -> RunStatus | None:
    stored = tx.value("SELECT status FROM runs WHERE id = ?", run_id)
    return RunStatus(stored) if stored else None


def claim(tx: Tx, request: RunRequest, message: MessageId, lease_s: float) -> Lease | None:
    """Make this the session's active run and open its log. Return None if another run holds it.

    Calling it again for the same run returns the same lease.
    """
    key, run_id = request.session, request.run_id
    row = tx.one("SELECT active_run, lease_until, epoch, version FROM sessions WHERE key = ?", key)
    if row is None:
        raise LookupError(f"no session {key!r}")
    holder, lease_until, epoch, version = row
    if holder == run_id:
        return Lease(key, run_id, epoch, version)
    if (holder and lease_until > tx.now) or status(tx, run_id):
        return None
    if holder:
        interrupt(tx, holder)
    won = tx.execute(
        "UPDATE sessions SET active_run = ?, epoch = epoch + 1, lease_until = ?"
        " WHERE key = ? AND active_run IS NULL AND epoch = ?",
        run_id,
        tx.now + lease_s,
        key,
        epoch,
    )
    if not won:
        return None
    tx.execute(
        "INSERT INTO runs (id, session_key, message_id, user_id, status, created_at)"
        " VALUES (?, ?, ?, ?, ?, ?)",
        run_id,
        key,
        message,
        request.user,
        RunStatus.QUEUED,
        tx.now,
    )
    run_log.append_runtime_chunk(
        tx, run_id, run_event_types.START, {"messageId": message, "runId": run_id}
    )
    return Lease(key, run_id, epoch + 1, version)


def renew(tx: Tx, lease: Lease, lease_s: float) -> None:
    """Extend the lease, or raise LeaseLost. Every write of a run begins with this."""
    held = tx.execute(
        "UPDATE sessions SET lease_until = ? WHERE key = ? AND epoch = ? AND active_run = ?",
        tx.now + lease_s,
        lease.session,
        lease.epoch,
        lease.run_id,
    )
    if not held:
        raise LeaseLost(f"Run {lease.run_id} no longer holds its session.")


def change_status(tx: Tx, run_id: RunId, wanted: RunStatus) -> RunStatus | None:
    """Ask for a change to the status `wanted`, and return the status that the run then has.

    Return None for an unknown run.
    """
    before = status(tx, run_id)
    after = before.after(wanted) if before else None
    if after != before:
        tx.execute("UPDATE runs SET status = ? WHERE id = ?", after, run_id)
    return after


def request_cancel(tx: Tx, run_id: RunId) -> RunStatus | None:
    """Ask a run to stop, and return its new status.

    That is `cancelling`, or the final status if the run has ended, or None if the run is unknown.
    """
    tx.signal(cancel_topic(run_id))
    return change_status(tx, run_id, RunStatus.CANCELLING)


def set_details(tx: Tx, run_id: RunId, model: str | None, usage: Json, timings: Json) -> None:
    sql = "UPDATE runs SET model = ?, usage = ?, timings = ? WHERE id = ?"
    tx.execute(sql, model, to_json(usage), to_json(timings), run_id)


def end(tx: Tx, run_id: RunId, wanted: RunStatus, output: str, error: str | None) -> Run:
    """Store the final state, close the log and release the session."""
    before = status(tx, run_id)
    final = before.after(wanted) if before else None
    sql = "UPDATE runs SET status = ?, output = ?, error = ?, ended_at = ? WHERE id = ?"
    (run,) = tx.all_as(Run, f"{sql} RETURNING {_COLUMNS}", final, output, error, tx.now, run_id)
    done = {"status": final, **({"error": error} if error else {})}
    run_log.append_runtime_chunk(tx, run_id, run_event_types.DONE, done)
    sql = "UPDATE sessions SET active_run = NULL WHERE key = ? AND active_run = ?"
    tx.execute(sql, run.session, run_id)
    tx.signal(release_topic(run.session))
    return run


def interrupt(tx: Tx, run_id: RunId) -> None:
    """End a run whose process is gone."""
    if status(tx, run_id) is RunStatus.CANCELLING:
        end(tx, run_id, RunStatus.CANCELLED, "", None)
    else:
        end(tx, run_id, RunStatus.FAILED, "", INTERRUPTED)


def interrupt_expired(tx: Tx, *, every: bool = False) -> int:
    """End the runs whose lease has expired, and return how many there were.

    With `every`, end all active runs. That is for a caller that knows it is the only process.
    """
    claimed = tx.all("SELECT active_run, lease_until FROM sessions WHERE active_run IS NOT NULL")
    expired = [run_id for run_id, lease_until in claimed if every or lease_until <= tx.now]
    for run_id in expired:
        interrupt(tx, run_id)
    return len(expired)


def prune(tx: Tx, ended_before: float, limit: int) -> int:
    """Delete up to `limit` old runs with their logs, and return how many there were."""
    old = tx.all("SELECT id FROM runs WHERE ended_at < ? LIMIT ?", ended_before, limit)
    for (run_id,) in old:
        _delete(tx, run_id)
    return len(old)


def forget(tx: Tx, session: SessionKey, message: MessageId) -> None:
    """Delete the ended runs that wrote an answer, with their logs."""
    sql = "SELECT id FROM runs WHERE session_key = ? AND message_id = ? AND ended_at IS NOT NULL"
    for (run_id,) in tx.all(sql, session, message):
        _delete(tx, run_id)


def _delete(tx: Tx, run_id: RunId) -> None:
    tx.execute("DELETE FROM chunks WHERE run_id = ?", run_id)
    tx.execute("DELETE FROM runs WHERE id = ?", run_id)


def active_ids(tx: Tx) -> list[RunId]:
    """Return the runs that hold a session, in any process."""
    return [
        run for (run,) in tx.all("SELECT active_run FROM sessions WHERE active_run IS NOT NULL")
    ]

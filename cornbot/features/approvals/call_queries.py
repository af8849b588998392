"""The ledger of tool calls that have side effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from cornbot.core.ids import MessageId, RunId, SessionKey, UserId
from cornbot.db.database import Row, Tx, marks

TOPIC = "tool_calls"
_COLUMNS = (
    "id, session_key, message_id, run_id, workspace, user_id, tool, arguments, state,"
    " expires_at, asked_in, result, is_error, verdict, shown_at"
)


class CallState(StrEnum):
    ASKING = "asking"
    APPROVED = "approved"
    RUNNING = "running"  # found by a repeat of the call, this means that its outcome is unknown
    DONE = "done"  # it has a result, which may be a refusal


@dataclass(frozen=True, slots=True)
class StoredCall:
    id: str
    session_key: SessionKey
    message_id: MessageId
    run_id: RunId
    workspace: str
    user: UserId | None
    tool: str
    arguments: str
    """JSON, with sorted keys."""
    state: CallState = CallState.ASKING
    expires_at: float | None = None
    asked_in: SessionKey | None = None
    result: str | None = None
    is_error: bool = False
    verdict: str | None = None
    shown_at: int | None = None


def _call(row: Row) -> StoredCall:
    call = StoredCall(*row)
    return replace(call, state=CallState(call.state), is_error=bool(call.is_error))


def get(tx: Tx, call_id: str) -> StoredCall | None:
    row = tx.one(f"SELECT {_COLUMNS} FROM tool_calls WHERE id = ?", call_id)
    return _call(row) if row else None


def awaiting_approval(tx: Tx) -> list[StoredCall]:
    rows = tx.all(f"SELECT {_COLUMNS} FROM tool_calls WHERE state = 'asking' ORDER BY created_at")
    return [_call(row) for row in rows]


def add(tx: Tx, call: StoredCall) -> None:
    tx.execute(
        "INSERT INTO tool_calls (id, session_key, message_id, run_id, workspace, user_id, tool,"
        " arguments, state, expires_at, created_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        call.id,
        call.session_key,
        call.message_id,
        call.run_id,
        call.workspace,
        call.user,
        call.tool,
        call.arguments,
        call.state,
        call.expires_at,
        tx.now,
    )
    tx.signal(TOPIC)


def resume(tx: Tx, call_id: str, run_id: RunId, expires_at: float) -> None:
    tx.execute(
        "UPDATE tool_calls SET run_id = ?, expires_at = ? WHERE id = ?", run_id, expires_at, call_id
    )


def decided_but_shown_open(tx: Tx) -> list[StoredCall]:
    """Calls that no longer wait, though their question still looks open."""
    sql = f"SELECT {_COLUMNS} FROM tool_calls WHERE asked_in IS NOT NULL AND state <> 'asking'"
    return [_call(row) for row in tx.all(sql)]


def mark_asked(tx: Tx, call_id: str, where: SessionKey | None) -> None:
    tx.execute("UPDATE tool_calls SET asked_in = ? WHERE id = ?", where, call_id)


def mark_shown(tx: Tx, call_id: str, timestamp: int) -> None:
    tx.execute("UPDATE tool_calls SET shown_at = ? WHERE id = ?", timestamp, call_id)


def set_verdict(tx: Tx, call_id: str, verdict: str) -> None:
    tx.execute("UPDATE tool_calls SET verdict = ? WHERE id = ?", verdict, call_id)


def change_state(
    tx: Tx,
    call_id: str,
    old: CallState,
    new: CallState,
    result: str | None = None,
    is_error: bool = False,
) -> bool:
    """Compare and set, so that of an answer and a timeout, or of two runs, exactly one wins."""
    tx.signal(TOPIC)
    return bool(
        tx.execute(
            "UPDATE tool_calls SET state = ?, result = ?, is_error = ? WHERE id = ? AND state = ?",
            new,
            result,
            is_error,
            call_id,
            old,
        )
    )


def has_interrupted_duplicate(tx: Tx, call: StoredCall, ignoring: Sequence[str]) -> bool:
    """Whether the same answer began this very call before, and the model has no result of it.

    Either the call was cut, or a correction has dropped the run that made it.
    """
    rows = tx.all(
        "SELECT id FROM tool_calls WHERE session_key = ? AND message_id = ? AND tool = ?"
        " AND arguments = ? AND (state = 'running' OR state = 'done' AND is_error = 0"
        " AND run_id <> ? AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = run_id))",
        call.session_key,
        call.message_id,
        call.tool,
        call.arguments,
        call.run_id,
    )
    return any(twin not in ignoring for (twin,) in rows)


def grant(tx: Tx, call: StoredCall) -> None:
    tx.execute(
        "INSERT INTO tool_grants VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        call.session_key,
        call.workspace,
        call.tool,
    )


def granted(tx: Tx, key: SessionKey, workspace: str) -> list[str]:
    rows = tx.all(
        "SELECT tool FROM tool_grants WHERE session_key = ? AND workspace = ? ORDER BY tool",
        key,
        workspace,
    )
    return [tool for (tool,) in rows]


def prune(tx: Tx, before: float) -> None:
    """Drop what no turn can repeat: its answer is not owed, and its runs have been pruned."""
    for table in ("tool_calls", "posts"):
        tx.execute(
            f"DELETE FROM {table} WHERE created_at < ?"
            f" AND NOT EXISTS (SELECT 1 FROM replies WHERE replies.id = {table}.message_id)"
            f" AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.session_key = {table}.session_key"
            f" AND runs.message_id = {table}.message_id)",
            before,
        )


def delete(tx: Tx, key: SessionKey, message_ids: Sequence[str] | None = None) -> None:
    """Drop what those answers' calls left. Without ids: the session's, with its grants."""
    which = "" if message_ids is None else f" AND message_id IN ({marks(message_ids)})"
    for table in ("tool_calls", "posts"):
        tx.execute(f"DELETE FROM {table} WHERE session_key = ?{which}", key, *message_ids or ())
    if message_ids is None:
        tx.execute("DELETE FROM tool_grants WHERE session_key = ?", key)
    tx.signal(TOPIC)


def only_awaits_approval(tx: Tx, run_id: RunId) -> bool:
    """Whether a call of the run waits for an operator, and none is running."""
    sql = "SELECT DISTINCT state FROM tool_calls WHERE run_id = ? AND state IN (?, ?)"
    states = [state for (state,) in tx.all(sql, run_id, CallState.ASKING, CallState.RUNNING)]
    return states == [CallState.ASKING]

"""Queries on tool calls that have side effects, and on the tools that are always allowed.

Each such call is stored before it is asked about or run. Its state only moves forward:
asking, approved, running, done. A denied call goes from asking straight to done.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from cornbot.core.ids import MessageId, RoomId, RunId, SessionKey, UserId
from cornbot.db.interface import Tx, placeholders

TOPIC = "tool_calls"
_COLUMNS = (
    'id, session_key, message_id, run_id, workspace, user_id AS "user", tool, arguments, state,'
    " expires_at, asked_in, result, is_error, verdict, shown_at, diff"
)
# Matches a room's sessions by their keys, because their rows in `sessions` may have been deleted.
_IN_ROOM = "({0} = ? OR substr({0}, 1, CAST(? AS INTEGER)) = ?)"


class CallState(StrEnum):
    ASKING = "asking"
    APPROVED = "approved"
    RUNNING = "running"  # a call that is found in this state after a crash has no known outcome
    DONE = "done"  # it has a result, which may be a refusal


@dataclass(frozen=True, slots=True)
class StoredCall:
    """One tool call with side effects."""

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
    """The session in which the request was posted. It is reset to None when the request closes."""
    result: str | None = None
    is_error: bool = False
    verdict: str | None = None
    """Who answered the request and how, as the room is told."""
    shown_at: int | None = None
    """The request's timestamp on the homeserver, once sync has brought it back."""
    diff: str | None = None
    """The change that the call would make to a file. It is stored only if approval is needed."""


def _select(tx: Tx, condition: str, *params: object) -> list[StoredCall]:
    return tx.all_as(StoredCall, f"SELECT {_COLUMNS} FROM tool_calls WHERE {condition}", *params)


def get(tx: Tx, call_id: str) -> StoredCall | None:
    return next(iter(_select(tx, "id = ?", call_id)), None)


def awaiting_approval(tx: Tx) -> list[StoredCall]:
    return _select(tx, "state = 'asking' ORDER BY created_at")


def asked_over_http(tx: Tx, *, or_recent_result: str) -> list[StoredCall]:
    """Return the calls of HTTP threads that needed approval and have not started.

    Also return the calls whose result is `or_recent_result`, until their `expires_at` has passed.
    """
    return _select(
        tx,
        "expires_at IS NOT NULL AND (state IN ('asking', 'approved') OR result = ? AND"
        " expires_at > ?) AND EXISTS (SELECT 1 FROM sessions WHERE sessions.key = session_key"
        " AND room_id IS NULL)",
        or_recent_result,
        tx.now,
    )


def add(tx: Tx, call: StoredCall) -> None:
    tx.execute(
        "INSERT INTO tool_calls (id, session_key, message_id, run_id, workspace, user_id, tool,"
        " arguments, state, expires_at, diff, created_at)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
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
        call.diff,
        tx.now,
    )
    tx.signal(TOPIC)


def resume(tx: Tx, call_id: str, run_id: RunId, expires_at: float) -> None:
    """Hand a call to the run that took over its answer after a restart."""
    tx.execute(
        "UPDATE tool_calls SET run_id = ?, expires_at = ? WHERE id = ?", run_id, expires_at, call_id
    )


def decided_but_shown_open(tx: Tx) -> list[StoredCall]:
    """Return the decided calls whose request message still has to be edited to show that."""
    return _select(tx, "asked_in IS NOT NULL AND state <> 'asking'")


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
    """Move a call from the state `old` to `new`. Return False if it is not in the state `old`.

    So if two callers try to change the same call, only the first succeeds.
    """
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
    """Whether the same answer began an identical call, whose result the model never saw.

    Either a crash interrupted that call, or the question was edited and the answer started over.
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
    return any(other not in ignoring for (other,) in rows)


def grant(tx: Tx, call: StoredCall) -> None:
    """Always allow the call's tool in its session."""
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
    """Delete old calls and uploads whose answer is finished and whose runs have been pruned."""
    for table in ("tool_calls", "posts"):
        tx.execute(
            f"DELETE FROM {table} WHERE created_at < ?"
            f" AND NOT EXISTS (SELECT 1 FROM replies WHERE replies.id = {table}.message_id)"
            f" AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.session_key = {table}.session_key"
            f" AND runs.message_id = {table}.message_id)",
            before,
        )


def delete(tx: Tx, key: SessionKey, message_ids: Sequence[str] | None = None) -> None:
    """Delete the calls and uploads of some answers, or else all of a session's, with its grants."""
    which = "" if message_ids is None else f" AND message_id IN ({placeholders(message_ids)})"
    for table in ("tool_calls", "posts"):
        tx.execute(f"DELETE FROM {table} WHERE session_key = ?{which}", key, *message_ids or ())
    if message_ids is None:
        tx.execute("DELETE FROM tool_grants WHERE session_key = ?", key)
    tx.signal(TOPIC)


def of_answer(tx: Tx, key: SessionKey, answer: MessageId) -> list[StoredCall]:
    return _select(tx, "session_key = ? AND message_id = ?", key, answer)


def of_user(tx: Tx, user: UserId) -> list[StoredCall]:
    return _select(tx, "user_id = ?", user)


def of_room(tx: Tx, room: RoomId) -> list[StoredCall]:
    return _select(tx, _IN_ROOM.format("session_key"), *_room_parameters(room))


def delete_room(tx: Tx, room: RoomId) -> None:
    """Delete a room's calls, uploads and grants, and forget the requests that were posted there."""
    parameters = _room_parameters(room)
    for table in ("tool_calls", "posts", "tool_grants"):
        tx.execute(f"DELETE FROM {table} WHERE {_IN_ROOM.format('session_key')}", *parameters)
    sql = f"UPDATE tool_calls SET asked_in = NULL WHERE {_IN_ROOM.format('asked_in')}"
    tx.execute(sql, *parameters)
    tx.signal(TOPIC)


def _room_parameters(room: RoomId) -> tuple[str, int, str]:
    prefix = f"{room}\r"
    return room, len(prefix), prefix


def clear_verdicts(tx: Tx, verdicts: Sequence[str]) -> None:
    sql = f"UPDATE tool_calls SET verdict = NULL WHERE verdict IN ({placeholders(verdicts)})"
    tx.execute(sql, *verdicts)


def only_awaits_approval(tx: Tx, run_id: RunId) -> bool:
    """Whether a call of the run waits for an operator, and none is running."""
    sql = "SELECT DISTINCT state FROM tool_calls WHERE run_id = ? AND state IN (?, ?)"
    states = [state for (state,) in tx.all(sql, run_id, CallState.ASKING, CallState.RUNNING)]
    return states == [CallState.ASKING]

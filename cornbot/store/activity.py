"""What turns are doing with their tools, read from their logs."""

import json

from cornbot.core import event_types
from cornbot.core.ids import Json, MessageId, SessionKey
from cornbot.store.database import Tx


def of_answer(tx: Tx, key: SessionKey, message: MessageId) -> list[tuple[str, Json]]:
    """The type and payload of each call and result, in all the runs of an answer."""
    rows = tx.all(
        "SELECT event_type, body FROM runs JOIN chunks ON chunks.run_id = runs.id"
        " WHERE session_key = ? AND message_id = ? AND event_type IN (?, ?)"
        " ORDER BY created_at, run_id, chunk_index",
        key,
        message,
        event_types.TOOL_CALL,
        event_types.TOOL_RESULT,
    )
    return [(event_type, json.loads(body)[1]) for event_type, body in rows]


def only_waiting(tx: Tx) -> bool:
    """Whether there are runs, and each just waits for an operator or for its workspace."""
    rows = tx.all(
        "SELECT (SELECT event_type FROM chunks WHERE run_id = active_run"
        " ORDER BY chunk_index DESC LIMIT 1),"
        " (SELECT MAX(state) FROM tool_calls WHERE session_key = sessions.key"
        " AND run_id = active_run AND state IN ('asking', 'running'))"
        " FROM sessions WHERE active_run IS NOT NULL"
    )
    # "running" sorts after "asking", so one running call keeps its run from counting.
    return bool(rows) and all(
        newest == event_types.CONTEXT_WAITING or calls == "asking" for newest, calls in rows
    )

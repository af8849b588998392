"""Continue the HTTP runs that a restart cut off while a call waited for approval.

In a room, the queue starts a new run for an unfinished answer. Nothing queues an HTTP run, so this
job does the same for those that were waiting: it starts a new run for the same answer. That run
repeats the call, which finds its stored record and goes on waiting, or runs if it has been
approved meanwhile.
"""

import logging
from functools import partial

from cornbot.core.clock import Clock
from cornbot.core.ids import MessageId, SessionKey
from cornbot.core.run_types import Run, RunRequest
from cornbot.db import runs
from cornbot.db.interface import Database, Tx
from cornbot.features.approvals import tool_approval, tool_call_queries
from cornbot.features.approvals.tool_call_queries import CallState, StoredCall
from cornbot.runtime.runtime import Runtime

log = logging.getLogger(__name__)

_IDLE_S = 30
# Poll this often while a call waits, because no signal is sent when a dead worker's lease expires.
_WATCH_S = 2


def live_run(tx: Tx, key: SessionKey, answer: MessageId) -> Run | None:
    """Return the answer's newest run, if that is under way or was cut off by a restart.

    Return None if the answer has ended in any other way, or the thread has moved on.
    """
    newest = next(iter(runs.recent(tx, 1, key)), None)
    if newest is None or newest.message_id != answer:
        return None
    return newest if not newest.status.ended or newest.error == runs.INTERRUPTED else None


async def resume_http_runs(db: Database, clock: Clock, runtime: Runtime) -> None:
    """Start a new run for each answer that was cut off while waiting, until cancelled."""
    with db.signals.listen(tool_call_queries.TOPIC) as changed:
        while True:
            changed.clear()
            calls = await db.read(_unfinished_calls)
            for call in calls:
                run = await db.read(partial(live_run, key=call.session_key, answer=call.message_id))
                if run is None and call.state == CallState.ASKING:
                    reason = tool_approval.WITHDRAWN
                    await db.write(partial(tool_approval.refuse, call=call, reason=reason))
                elif run and run.status.ended:
                    request = RunRequest(run.session, assistant_id=run.message_id, user=run.user)
                    log.info("Run %s continues the interrupted run %s", request.run_id, run.id)
                    await runtime.start(request).claimed()
            is_waiting = any(call.state == CallState.ASKING for call in calls)
            await clock.wait(changed, _WATCH_S if is_waiting else _IDLE_S)


def _unfinished_calls(tx: Tx) -> list[StoredCall]:
    # A call may be denied after the restart, but before its new run has started.
    return tool_call_queries.asked_over_http(tx, or_recent_result=tool_approval.DENIED)

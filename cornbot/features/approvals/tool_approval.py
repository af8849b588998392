"""Run a tool call that has side effects: only if it is approved, and only once.

A call is stored under an id that is derived from its answer, its tool and its arguments. When a
turn is repeated after a crash, the call finds that record: it goes on waiting, returns its stored
result, or reports that its outcome is unknown. This module posts nothing. `request_poster.py` sees
the stored call and asks an operator, and `decisions.py` or `routes.py` records the answer.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal

from cornbot.config.settings import WorkspaceSettings
from cornbot.core.clock import Clock
from cornbot.core.executor_types import ToolCall, ToolResult
from cornbot.core.ids import derived_id
from cornbot.core.run_event_types import TOOL_APPROVAL
from cornbot.core.run_types import Run
from cornbot.db.interface import Database, Tx
from cornbot.feature import TurnContext
from cornbot.features.approvals import tool_call_queries
from cornbot.features.approvals.tool_call_queries import CallState, StoredCall

Decision = Literal["allow", "always", "deny"]

DENIED = "An operator denied this call, so it did not run."
EXPIRED = "No operator approved this call in time, so it was denied and did not run."
WITHDRAWN = "The turn ended before an operator answered, so this call did not run."
NOT_SHOWN = (
    "This call is too long for a message and its file could not be posted, so it did not run."
)
UNKNOWN = (
    "This call was started, but cornbot was interrupted before it ended, so its outcome is "
    "unknown. It has not been run again. Check whether it took effect before you repeat it."
)
_CLEARED = "The conversation was cleared, so this call did not run."
_POLL_S = 2
# After a restart, a waiting call gets this long before it expires, or its own timeout if that is
# shorter. An answer that was given while the daemon was down may still be on its way.
_CATCH_UP_S = 30


def decide(tx: Tx, call: StoredCall, decision: Decision) -> bool:
    """Record an operator's answer. Returns False if the question is no longer open."""
    if decision == "deny":
        return refuse(tx, call, DENIED)
    approved = tool_call_queries.change_state(tx, call.id, CallState.ASKING, CallState.APPROVED)
    if approved and decision == "always":
        tool_call_queries.grant(tx, call)
    return approved


def refuse(tx: Tx, call: StoredCall, reason: str) -> bool:
    return tool_call_queries.change_state(
        tx, call.id, CallState.ASKING, CallState.DONE, reason, True
    )


def withdraw(tx: Tx, run: Run) -> None:
    """Withdraw the open approval requests of a run that has ended."""
    for call in tool_call_queries.awaiting_approval(tx):
        if (call.session_key, call.message_id) == (run.session, run.message_id):
            refuse(tx, call, WITHDRAWN)
    tx.signal(tool_call_queries.TOPIC)


def _find(tx: Tx, entry: StoredCall) -> tuple[StoredCall, StoredCall | None]:
    """Return the call and its record, if any. A withdrawn call that is made again gets a new id."""
    while (stored := tool_call_queries.get(tx, entry.id)) and stored.result == WITHDRAWN:
        entry = replace(entry, id=derived_id("call", entry.id))
    return entry, stored


class ToolApproval:
    """Gets approval for the tool calls of one run, and runs each of them at most once."""

    def __init__(self, workspace: str, turn: TurnContext, db: Database, clock: Clock) -> None:
        self._workspace, self._turn, self._db, self._clock = workspace, turn, db, clock
        # One question at a time, so that a bare "yes" can mean only one thing.
        self._asking = asyncio.Lock()
        self._running: set[str] = set()

    def describe(self, call: ToolCall) -> StoredCall:
        """Return the record that a call would be stored as."""
        arguments = json.dumps(call.arguments, sort_keys=True, ensure_ascii=False)
        turn, key = self._turn, self._turn.session.key
        # The id covers all of these, so that an approval cannot be used for a different call.
        what = self._workspace, call.id, call.name, arguments
        call_id = derived_id("call", key, turn.message_id, *what)
        return StoredCall(
            call_id,
            key,
            turn.message_id,
            turn.run_id,
            self._workspace,
            turn.user,
            call.name,
            arguments,
        )

    async def run_once(
        self,
        call: ToolCall,
        settings: WorkspaceSettings,
        check: Callable[[], Awaitable[str | None]],
        act: Callable[[], Awaitable[ToolResult]],
    ) -> ToolResult:
        """Get approval if it is needed, then await `act`, unless this call has already run.

        `check` raises if the call cannot work, which spares the operator a question. It returns a
        diff for the operator, if the call changes a file.
        """
        entry = self.describe(call)
        async with self._asking:
            _, stored = await self._db.read(partial(_find, entry=entry))
            if stored is None:
                entry = replace(entry, diff=await check())
            entry = await self._db.write(partial(self._record, entry=entry, settings=settings))
            if entry.state == CallState.ASKING:
                entry = await self._wait_for_decision(call, entry)
            if entry.state == CallState.DONE:
                return ToolResult(entry.result or "", entry.is_error)
            begin = partial(
                tool_call_queries.change_state,
                call_id=entry.id,
                old=CallState.APPROVED,
                new=CallState.RUNNING,
            )
            if not await self._db.write(begin, flush=True):
                return ToolResult(UNKNOWN, is_error=True)
            self._running.add(entry.id)
        result = await act()
        await self._db.write(
            lambda tx: tool_call_queries.change_state(
                tx, entry.id, CallState.RUNNING, CallState.DONE, result.text, result.is_error
            )
        )
        return result

    def _record(self, tx: Tx, entry: StoredCall, settings: WorkspaceSettings) -> StoredCall:
        """Store a new call as approved or as awaiting approval.

        If the call was stored before a restart, attach it to this run instead.
        """
        timeout = settings.approval_timeout_s
        entry, stored = _find(tx, entry)
        if stored:
            expires_at = max(stored.expires_at or 0, tx.now + min(timeout, _CATCH_UP_S))
            tool_call_queries.resume(tx, entry.id, entry.run_id, expires_at)
            return replace(stored, expires_at=expires_at)
        allowed = entry.tool in tool_call_queries.granted(
            tx, entry.session_key, entry.workspace
        ) or any(fnmatchcase(entry.tool, pattern) for pattern in settings.allow)
        # Ask even about an allowed tool if the same call was interrupted earlier. A model that is
        # told "outcome unknown" often just repeats the call.
        if allowed and not tool_call_queries.has_interrupted_duplicate(
            tx, entry, list(self._running)
        ):
            entry = replace(entry, state=CallState.APPROVED, diff=None)
        else:
            entry = replace(entry, expires_at=tx.now + timeout)
        tool_call_queries.add(tx, entry)
        return entry

    async def _wait_for_decision(self, call: ToolCall, entry: StoredCall) -> StoredCall:
        expires_at = entry.expires_at or 0
        self._turn.log(
            TOOL_APPROVAL,
            {
                "id": entry.id,
                "call_id": call.id,
                "name": call.name,
                "arguments": call.arguments,
                "expires_at": expires_at,
            },
        )
        with self._db.signals.listen(tool_call_queries.TOPIC) as changed:
            while True:
                changed.clear()
                stored = await self._db.read(partial(tool_call_queries.get, call_id=entry.id))
                if stored is None:
                    return replace(entry, state=CallState.DONE, result=_CLEARED, is_error=True)
                if stored.state != CallState.ASKING:
                    return stored
                if (left := expires_at - self._clock.now()) > 0:
                    await self._clock.wait(changed, min(left, _POLL_S))
                else:
                    await self._db.write(partial(refuse, call=entry, reason=EXPIRED))

"""List the tool calls that wait for approval, and allow or deny one."""

import json
import logging
from dataclasses import dataclass

from pydantic import BaseModel

from cornbot.app_context import AppContext
from cornbot.core.ids import Json, RoomId, RunId, UserId
from cornbot.db import sessions
from cornbot.db.interface import Tx
from cornbot.features.approvals import tool_call_queries, visible_arguments
from cornbot.features.approvals.decisions import decide_in_console
from cornbot.features.approvals.http_run_recovery import live_run
from cornbot.features.approvals.tool_approval import Decision
from cornbot.features.approvals.tool_call_queries import StoredCall
from cornbot.features.approvals.visible_arguments import VisibleArgument
from cornbot.features.console import queries
from cornbot.route_types import ApiError, ApiRequest

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class WaitingCall:
    id: str
    run_id: RunId
    room_id: RoomId | None
    user_id: UserId | None
    workspace: str
    tool: str
    arguments: list[VisibleArgument]
    diff: str | None
    expires_at: float | None
    was_started_before: bool


class Decide(BaseModel):
    id: str
    decision: Decision


class ApprovalViews:
    def __init__(self, app: AppContext) -> None:
        self._db = app.db

    async def decide(self, request: ApiRequest) -> Json:
        body = await request.body(Decide)

        def decide(tx: Tx) -> StoredCall:
            call = next((call for call in _open_calls(tx) if call.id == body.id), None)
            if call is None or not decide_in_console(tx, call, body.decision):
                message = "That call no longer waits: it was answered, timed out, or its run ended."
                raise ApiError(409, "approval_closed", message)
            return call

        call = await self._db.write(decide)
        log.info("The console answered %r to %s (%s)", body.decision, call.tool, call.id)
        return body.model_dump()


def waiting_calls(tx: Tx, bot: UserId, run_id: RunId | None = None) -> list[Json]:
    """Describe the calls that wait in one run or in all, oldest first."""
    calls = (call for call in _open_calls(tx) if run_id in (None, call.run_id))
    return queries.with_room_names(tx, bot, [_describe(tx, call) for call in calls])


def _open_calls(tx: Tx) -> list[StoredCall]:
    calls = tool_call_queries.awaiting_approval(tx)
    return [call for call in calls if live_run(tx, call.session_key, call.message_id)]


def _describe(tx: Tx, call: StoredCall) -> WaitingCall:
    diff_lines = call.diff.split("\n") if call.diff else []
    return WaitingCall(
        id=call.id,
        run_id=call.run_id,
        room_id=sessions.get(tx, call.session_key).room_id,
        user_id=call.user,
        workspace=call.workspace,
        tool=call.tool,
        arguments=visible_arguments.visible_arguments(json.loads(call.arguments)),
        diff="\n".join(map(visible_arguments.visible_diff_line, diff_lines)) or None,
        expires_at=call.expires_at,
        was_started_before=tool_call_queries.has_interrupted_duplicate(tx, call, ()),
    )

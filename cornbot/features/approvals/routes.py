"""The routes that list and answer the tool calls waiting in an HTTP run."""

import json
from functools import partial

from pydantic import BaseModel, Field

from cornbot.api import runs, schemas
from cornbot.core.ids import Json, RunId
from cornbot.core.run_types import Run
from cornbot.db import runs as run_queries
from cornbot.db import sessions
from cornbot.db.interface import Database, Tx
from cornbot.features.approvals import tool_approval, tool_call_queries
from cornbot.features.approvals.http_run_recovery import live_run
from cornbot.route_types import ApiError, ApiRequest, Route

_RUNS_SEARCHED = 100


class Approval(BaseModel):
    id: str
    name: str = Field(description="The tool.")
    arguments: Json
    expires_at: float | None = Field(description="When it is denied, in seconds since the epoch.")


class Approvals(BaseModel):
    approvals: list[Approval]
    run_id: str = Field(description="The newest run of this answer. A restart starts a new one.")


class Answer(schemas.RequestBody):
    decision: tool_approval.Decision = Field(
        description="`always` covers the tool for this thread."
    )


def routes(db: Database) -> list[Route]:
    return [
        Route(
            "GET",
            "/runs/{id}/approvals",
            partial(_list, db),
            "List the tool calls that wait for approval",
            answer=Approvals,
        ),
        Route(
            "POST",
            "/runs/{id}/approvals/{approval}",
            partial(_answer, db),
            "Allow or deny a tool call",
            body=Answer,
            answer=Answer,
        ),
    ]


def _find_run(tx: Tx, run_id: str) -> Run:
    run = runs.find(tx, RunId(run_id))
    if sessions.get(tx, run.session).room_id is not None:
        # Such a call must be approved in the room, so that its members see who approved it.
        message = "This run belongs to a Matrix room. If a call waits, approve it in the room."
        raise ApiError(404, "thread_not_found", message)
    return run


def _waiting(tx: Tx, run: Run) -> list[tool_call_queries.StoredCall]:
    """Return the calls that await approval for this run's answer.

    After a restart, they may belong to a newer run of the same answer.
    """
    if live_run(tx, run.session, run.message_id) is None:
        return []
    calls = tool_call_queries.of_answer(tx, run.session, run.message_id)
    return [call for call in calls if call.state == tool_call_queries.CallState.ASKING]


async def _list(db: Database, request: ApiRequest) -> Approvals:
    def read(tx: Tx) -> Approvals:
        run = _find_run(tx, request.param("id"))
        recent = run_queries.recent(tx, _RUNS_SEARCHED, run.session)
        newest = next((each for each in recent if each.message_id == run.message_id), run)
        approvals = [
            Approval(
                id=call.id,
                name=call.tool,
                arguments=json.loads(call.arguments),
                expires_at=call.expires_at,
            )
            for call in _waiting(tx, run)
        ]
        return Approvals(approvals=approvals, run_id=newest.id)

    return await db.read(read)


async def _answer(db: Database, request: ApiRequest) -> Answer:
    answer, wanted = await request.body(Answer), request.param("approval")

    def decide(tx: Tx) -> None:
        run, call = _find_run(tx, request.param("id")), tool_call_queries.get(tx, wanted)
        if call is None or (call.session_key, call.message_id) != (run.session, run.message_id):
            message = f"This run has no approval {wanted[:80]!r}. GET its /approvals for the ids."
            raise ApiError(404, "approval_not_found", message)
        if call not in _waiting(tx, run) or not tool_approval.decide(tx, call, answer.decision):
            message = "That call no longer waits: it was answered, timed out, or its run ended."
            raise ApiError(409, "approval_closed", message)

    await db.write(decide)
    return answer

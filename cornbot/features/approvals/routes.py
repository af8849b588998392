"""The routes that list and answer the tool calls waiting in an HTTP run."""

import json
from functools import partial

from pydantic import BaseModel, Field

from cornbot.api import runs, schemas
from cornbot.core.ids import Json, RunId
from cornbot.db import sessions
from cornbot.db.database import Database, Tx
from cornbot.features.approvals import call_queries, tool_approval
from cornbot.routes import ApiError, ApiRequest, Route


class Approval(BaseModel):
    id: str
    name: str = Field(description="The tool.")
    arguments: Json
    expires_at: float | None = Field(description="When it is denied, in seconds since the epoch.")


class Approvals(BaseModel):
    approvals: list[Approval]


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


def _waiting(tx: Tx, run_id: str) -> list[call_queries.StoredCall]:
    run = runs.find(tx, RunId(run_id))
    if sessions.get(tx, run.session).room_id is not None:
        # There its members see who approved the call.
        message = "This run belongs to a Matrix room. If a call waits, approve it in the room."
        raise ApiError(404, "thread_not_found", message)
    return (
        []
        if run.status.ended
        else [c for c in call_queries.awaiting_approval(tx) if c.run_id == run.id]
    )


async def _list(db: Database, call: ApiRequest) -> Approvals:
    waiting = await db.read(lambda tx: _waiting(tx, call.param("id")))
    return Approvals(
        approvals=[
            Approval(
                id=c.id, name=c.tool, arguments=json.loads(c.arguments), expires_at=c.expires_at
            )
            for c in waiting
        ]
    )


async def _answer(db: Database, call: ApiRequest) -> Answer:
    answer, run_id, wanted = await call.body(Answer), call.param("id"), call.param("approval")

    def decide(tx: Tx) -> None:
        waiting = {asked.id for asked in _waiting(tx, run_id)}
        asked = call_queries.get(tx, wanted)
        if asked is None or asked.run_id != run_id:
            message = f"This run has no approval {wanted[:80]!r}. GET its /approvals for the ids."
            raise ApiError(404, "approval_not_found", message)
        if wanted not in waiting or not tool_approval.decide(tx, asked, answer.decision):
            message = "That call no longer waits: it was answered, timed out, or its run ended."
            raise ApiError(409, "approval_closed", message)

    await db.write(decide)
    return answer

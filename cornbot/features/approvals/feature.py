"""Ask an operator before a tool acts: the feature's hooks, jobs and routes."""

from collections.abc import Mapping, Sequence
from functools import partial

from cornbot.app_context import AppContext
from cornbot.core.ids import Json, RunId, SessionKey, UserId
from cornbot.core.run_types import Run
from cornbot.core.supervisor import Job
from cornbot.db.interface import Tx
from cornbot.feature import EraseMessages, EraseRoom, EraseUser, Erasure, Feature, MessageRef
from cornbot.features.approvals import request_message, tool_approval, tool_call_queries
from cornbot.features.approvals.decisions import DecisionListener, erase_verdicts_of
from cornbot.features.approvals.http_run_recovery import resume_http_runs
from cornbot.features.approvals.request_poster import RequestPoster
from cornbot.matrix.inbox import IncomingEvent
from cornbot.route_types import Route


class Approvals(Feature):
    """Asks an operator before a tool with side effects runs, in a room or over HTTP."""

    def __init__(self, app: AppContext) -> None:
        self._app = app
        self._decisions = DecisionListener(app.settings, app.bot)

    def matrix_jobs(self) -> Sequence[Job]:
        app, matrix = self._app, self._app.matrix
        service = RequestPoster(
            app.settings, app.db, app.clock, matrix.client, matrix.outbox.rate_estimator
        )
        return [service.run, partial(resume_http_runs, app.db, app.clock, app.runtime)]

    def routes(self) -> Sequence[Route]:
        from cornbot.features.approvals.routes import routes

        return routes(self._app.db)

    def is_waiting(self, tx: Tx, run_id: RunId) -> bool:
        return tool_call_queries.only_awaits_approval(tx, run_id)

    def on_run_end(self, tx: Tx, run: Run) -> None:
        if self._app.settings.current.workspaces:
            tool_approval.withdraw(tx, run)

    def on_event(self, tx: Tx, incoming: IncomingEvent) -> bool:
        return self._decisions(tx, incoming)

    def on_session_cleared(self, tx: Tx, key: SessionKey) -> None:
        tool_call_queries.delete(tx, key)

    def erase(self, tx: Tx, what: Erasure) -> Sequence[MessageRef]:
        match what:
            case EraseMessages():
                for key, message in what.messages:
                    for call in tool_call_queries.of_answer(tx, key, message):
                        request_message.close(tx, call, hide_call=True)
                    tool_call_queries.delete(tx, key, [message])
            case EraseUser():
                for call in tool_call_queries.of_user(tx, what.user):
                    request_message.close(tx, call, hide_call=True)
                    tool_call_queries.delete(tx, call.session_key, [call.message_id])
                erase_verdicts_of(tx, what.user)
            case EraseRoom():
                for call in tool_call_queries.of_room(tx, what.room_id):
                    request_message.close(tx, call, hide_call=True)
                tool_call_queries.delete_room(tx, what.room_id)
        return ()

    async def export(self, user: UserId) -> Mapping[str, Sequence[Json]]:
        calls = await self._app.db.read(lambda tx: tool_call_queries.of_user(tx, user))
        rows = [
            {
                "answer": call.message_id,
                "workspace": call.workspace,
                "tool": call.tool,
                "arguments": call.arguments,
                "state": call.state,
                "result": call.result,
            }
            for call in calls
        ]
        return {"approvals": rows}

"""Run the turn of a run that won its claim: build the prompt, call the model, log its output."""

import asyncio
from contextlib import aclosing
from functools import partial

from cornbot.core import run_event_types
from cornbot.core.errors import ModelError
from cornbot.core.executor_types import ReadyModel, Turn
from cornbot.core.run_types import AnswerText, RunRequest
from cornbot.db.run_log import PendingChunk
from cornbot.feature import TurnAdditions
from cornbot.runtime.executor_calls import model_attempts, stream_executor
from cornbot.runtime.model_silence_watchdog import Watchdog
from cornbot.runtime.prompt_fitting import fit_prompt
from cornbot.runtime.run_dependencies import Environment
from cornbot.runtime.run_writer import RunWriter
from cornbot.runtime.stopwatch import Stopwatch
from cornbot.runtime.turn_preparation import Startup
from cornbot.sessions import history_window

_MAX_UNFLUSHED_LINES = 500


class TurnRunner:
    """Takes one turn from the results of `Startup` to the executor's last message."""

    def __init__(
        self,
        env: Environment,
        request: RunRequest,
        startup: Startup,
        writer: RunWriter,
        stopwatch: Stopwatch,
    ) -> None:
        self._env = env
        self._request = request
        self._startup = startup
        self._writer = writer
        self._stopwatch = stopwatch
        self._limits = env.settings.current.limits
        self._history: history_window.HistoryWindow | None = None
        self._executor_has_session = False
        self.watchdog = Watchdog(env.clock)

    @property
    def needs_commit(self) -> bool:
        """Whether stopping now would leave the executor with a session it cannot resume."""
        return self._executor_has_session and not self._writer.committed.is_set()

    async def run(self) -> None:
        """Run the turn, with retries and fallbacks. Raises a CornbotError if no model answered."""
        startup, writer = self._startup, self._writer
        if failures := await startup.failures():
            raise failures[0]
        stored, choice = startup.history.result(), startup.model.result()
        # The startup tasks ran concurrently with the claim, so what they read may be out of date.
        if writer.lease and writer.lease.version > stored.session.version:
            stored = await startup.read_history(stored.tokens)
        if stored.session.model != choice.session_model:
            choice = await startup.resolve_model()
        self._history = stored
        interrupted = next(
            (entry for entry in stored.entries if entry.id == writer.message_id), None
        )
        writer.output = AnswerText(interrupted.text if interrupted else "")
        try:
            additions = await self._collect_additions()
        finally:
            self._emit_resolved(choice.labels[0])

        async for attempt in model_attempts(self._env.models, self._env.clock, choice.labels):
            if not attempt.is_first:
                writer.append_event(run_event_types.RETRY, {})
                self._history = None
            with attempt.catching_errors:
                model = await self._env.models.ready(attempt.label)
                turn = await self._build_turn(model, choice.system_prompt, additions)
                await self._call_model(model, turn)
        if not writer.output.text.strip():
            raise ModelError("The model gave an empty answer. Try !retry, or other words.")
        if writer.model and writer.model != choice.labels[0]:
            writer.append(_fallback_notice(choice.labels[0], writer.model))

    async def _collect_additions(self) -> TurnAdditions:
        """Wait for the workspace, and combine its prompt parts and tools with the features'."""
        startup, limit = self._startup, self._limits.tool_output_bytes
        additions = startup.additions.result()
        if workspace := startup.workspace.result():
            wait = partial(workspace.wait_until_ready, startup.turn.result())
            additions = await self._stopwatch.span("gate", wait) + additions
        # Each call is flushed to the database before its tool runs, so a crash cannot hide it.
        tools = [
            self.watchdog.wrap_tool(tool, self._writer.flush, limit) for tool in additions.tools
        ]
        return TurnAdditions(additions.parts, tools)

    def _emit_resolved(self, label: str) -> None:
        workspace = self._startup.workspace.result()
        model = self._env.settings.current.models.get(label)
        self._env.event_bus.emit(
            "workflow.runtime.resolved",
            {
                "session": self._request.session,
                "run_id": self._request.run_id,
                "provider": model.provider if model else None,
                "model": model.name if model else None,
                "workspace": workspace.name if workspace else None,
                "generation": workspace.generation if workspace else None,
                "sandbox": workspace.sandbox if workspace else None,
                "time_to_claim_ms": self._stopwatch.timings.get("claimed"),
            },
        )

    async def _call_model(self, model: ReadyModel, turn: Turn) -> None:
        writer, label = self._writer, model.model.label
        on_wait = partial(writer.append_event, run_event_types.QUEUED, {})
        permit = self._env.models.permit(label, self._request.user or "", on_wait)
        async with permit:
            writer.set_model(label)
            if model.commits_at_once:
                writer.committed.set()
            self._executor_has_session = not model.commits_at_once
            self._stopwatch.mark("model_called")
            with self.watchdog.watching(permit, self._env.models.server_queue(model.model)):
                async with aclosing(stream_executor(model, turn)) as lines:
                    async for line in lines:
                        await self._record(line)

    async def _build_turn(self, model: ReadyModel, prompt: str, additions: TurnAdditions) -> Turn:
        stored, inputs = self._history, self._request.inputs
        if stored is None:
            # The steps that a failed attempt completed are stored, so they are not repeated.
            await self._writer.flush()
        if stored is None or (not stored.complete and stored.tokens < model.context_tokens):
            stored = await self._startup.read_history(model.context_tokens)
        entries = history_window.with_inputs(stored.entries, inputs, self._writer.message_id)
        if model.model.vision is False:
            entries = [history_window.without_images(entry) for entry in entries]
        resuming = bool(entries) and entries[-1].id == self._writer.message_id
        asked = max(sum(entry.role == "user" for entry in inputs), 1) + resuming
        fitted = fit_prompt(
            model, prompt, additions, history_window.head(stored.session), entries, asked
        )
        return Turn(
            history=tuple(map(history_window.as_message, fitted.entries)),
            system_prompt=fitted.system,
            tools=tuple(fitted.tools),
            conversation_id=stored.session.conversation_id,
            is_resume=stored.is_resume,
            model=model.model,
            max_tool_calls=self._limits.tool_calls,
            oversized_tools=fitted.oversized_tools,
            on_activity=self.watchdog.record_output,
            on_usage=self._writer.add_usage,
        )

    async def _record(self, line: PendingChunk) -> None:
        writer = self._writer
        self.watchdog.record_output(ends_request=line.durable)
        self._stopwatch.mark("first_chunk")
        writer.append(line)
        # An executor that keeps its own session must not continue until its durable message is
        # stored, or a crash would leave it with a history that cornbot lacks.
        if (line.durable and self._executor_has_session) or writer.backlog > _MAX_UNFLUSHED_LINES:
            await writer.flush()
        # Lets the cancel take effect, even if the executor never waits for anything.
        if writer.cancelling.is_set() and not self.needs_commit:
            await asyncio.sleep(0)


def _fallback_notice(wanted: str, used: str) -> PendingChunk:
    text = f'*(The model "{wanted}" was not available, so "{used}" answered.)*'
    fields = {"persistence": "durable", "conversational": False, "text": text}
    return PendingChunk(run_event_types.NOTICE, "{}", fields=fields)

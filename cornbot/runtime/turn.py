"""The winner's work: from the results of startup to the executor's last message."""

import asyncio
from functools import partial

from cornbot.core import event_types
from cornbot.core.errors import ModelError
from cornbot.core.run import AnswerText, RunRequest
from cornbot.core.turn import ReadyModel, Turn
from cornbot.db.run_log import Line
from cornbot.feature import TurnAdditions
from cornbot.runtime.environment import Environment
from cornbot.runtime.executor_calls import drive, fallback_notice, with_retries
from cornbot.runtime.prompt import fit_prompt
from cornbot.runtime.run_writer import RunWriter
from cornbot.runtime.startup import Startup, Stopwatch
from cornbot.runtime.watchdog import Watchdog
from cornbot.sessions import history

_LARGEST_BACKLOG = 500


class TurnWork:
    def __init__(
        self,
        env: Environment,
        request: RunRequest,
        startup: Startup,
        writer: RunWriter,
        watch: Stopwatch,
    ) -> None:
        self._env = env
        self._request = request
        self._startup = startup
        self._writer = writer
        self._watch = watch
        self._limits = env.settings.current.limits
        self._stored: history.HistoryWindow | None = None
        self._holds_session = False
        self.watchdog = Watchdog(env.clock)

    @property
    def owes_commit(self) -> bool:
        """Whether stopping now would leave the executor with a session it cannot resume."""
        return self._holds_session and not self._writer.committed.is_set()

    async def perform(self) -> None:
        startup, writer = self._startup, self._writer
        if failures := await startup.failures():
            raise failures[0]
        stored, choice = startup.history.result(), startup.model.result()
        if writer.lease and writer.lease.version > stored.session.version:
            stored = await startup.read_history(stored.tokens)
        if stored.session.model != choice.session_model:
            choice = await startup.resolve_model()
        self._stored = stored
        cut = next((entry for entry in stored.entries if entry.id == writer.message_id), None)
        writer.output = AnswerText(cut.text if cut else "")
        try:
            additions = await self._collect_additions()
        finally:
            self._announce(choice.labels[0])

        await with_retries(
            self._env.models,
            self._env.clock,
            choice.labels,
            lambda model: self._attempt(model, choice.system_prompt, additions),
            self._forget_attempt,
        )
        if not writer.output.text.strip():
            raise ModelError("The model gave an empty answer. Ask again, or try /retry.")
        if writer.model and writer.model != choice.labels[0]:
            writer.append(fallback_notice(choice.labels[0], writer.model))

    async def _collect_additions(self) -> TurnAdditions:
        """Wait for the workspace, and add what it gives to what the features gave."""
        startup, limit = self._startup, self._limits.tool_output_bytes
        additions = startup.additions.result()
        if workspace := startup.workspace.result():
            wait = partial(workspace.wait_until_ready, startup.turn.result())
            additions = await self._watch.span("gate", wait) + additions
        # A call is in the database before its tool acts, so a crash cannot hide it.
        tools = [
            self.watchdog.wrap_tool(tool, self._writer.flush, limit) for tool in additions.tools
        ]
        return TurnAdditions(additions.parts, tools)

    def _announce(self, label: str) -> None:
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
                "time_to_claim_ms": self._watch.timings.get("claimed"),
            },
        )

    def _forget_attempt(self) -> None:
        self._writer.note(event_types.RETRY, {})
        self._stored = None

    async def _attempt(self, model: ReadyModel, prompt: str, additions: TurnAdditions) -> None:
        writer, label = self._writer, model.model.label
        turn = await self._build_turn(model, prompt, additions)
        owner = self._request.user or ""
        permit = self._env.models.permit(label, owner, lambda: writer.note(event_types.QUEUED, {}))
        async with permit:
            writer.begin(label)
            if model.commits_at_once:
                writer.committed.set()
            self._holds_session = not model.commits_at_once
            self._watch.mark("model_called")
            with self.watchdog.watching(permit, self._env.models.server_queue(model.model)):
                await drive(model, turn, self._receive)

    async def _build_turn(self, model: ReadyModel, prompt: str, additions: TurnAdditions) -> Turn:
        stored, inputs = self._stored, self._request.inputs
        if stored is None:
            # What the failed attempt completed is history now, and is not done again.
            await self._writer.flush()
        if stored is None or (not stored.complete and stored.tokens < model.context_tokens):
            stored = await self._startup.read_history(model.context_tokens)
        entries = history.with_inputs(stored.entries, inputs, self._writer.message_id)
        if model.model.vision is False:
            entries = [history.without_images(entry) for entry in entries]
        begun = bool(entries) and entries[-1].id == self._writer.message_id
        asked = max(sum(entry.role == "user" for entry in inputs), 1) + begun
        fitted = fit_prompt(model, prompt, additions, history.head(stored.session), entries, asked)
        return Turn(
            history=tuple(map(history.as_message, fitted.entries)),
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

    async def _receive(self, line: Line) -> None:
        writer = self._writer
        self.watchdog.record_output(ends_request=line.durable)
        self._watch.mark("first_chunk")
        writer.append(line)
        # An executor with a session of its own must not get ahead of what is stored.
        if (line.durable and self._holds_session) or writer.backlog > _LARGEST_BACKLOG:
            await writer.flush()
        if writer.cancelling.is_set() and not self.owes_commit:
            await asyncio.sleep(0)

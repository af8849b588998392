"""The winner's work: from the results of startup to the executor's last message."""

import asyncio

from cornbot.core import event_types
from cornbot.core.errors import ModelError
from cornbot.core.protocols import Context, ReadyModel, TurnContext
from cornbot.core.run import AnswerText, RunRequest
from cornbot.core.tokens import calibration, oversized_tools, text_tokens, tool_tokens
from cornbot.core.turn import Turn
from cornbot.db.run_log import Line
from cornbot.runtime.environment import Environment
from cornbot.runtime.executor_calls import drive, fallback_notice, with_retries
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
            context = await self._gather_context(stored)
        finally:
            self._announce(choice.labels[0])
        prompt = "\n\n".join(filter(None, (choice.system_prompt, context.instructions)))

        await with_retries(
            self._env.models,
            self._env.clock,
            choice.labels,
            lambda model: self._attempt(model, prompt, context),
            self._forget_attempt,
        )
        if not writer.output.text.strip():
            raise ModelError("The model gave an empty answer. Ask again, or try /retry.")
        if writer.model and writer.model != choice.labels[0]:
            writer.append(fallback_notice(choice.labels[0], writer.model))

    async def _gather_context(self, stored: history.HistoryWindow) -> Context:
        request, writer = self._request, self._writer
        scope = TurnContext(
            request.run_id, writer.message_id, stored.session, request.user, writer.note
        )
        found = []
        if workspace := self._startup.workspace.result():
            found.append(await self._watch.span("gate", lambda: workspace.gate(scope)))
        found += [await source(scope) for source in self._env.contexts]
        # A call is in the database before its tool acts, so a crash cannot hide it.
        tools = [
            self.watchdog.wrap_tool(tool, writer.flush, self._limits.tool_output_bytes)
            for context in found
            for tool in context.tools
        ]
        return Context("\n\n".join(each.instructions for each in found if each.instructions), tools)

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

    async def _attempt(self, model: ReadyModel, prompt: str, context: Context) -> None:
        writer, label = self._writer, model.model.label
        turn = await self._build_turn(model, prompt, context)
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

    async def _build_turn(self, model: ReadyModel, prompt: str, context: Context) -> Turn:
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
        factor = calibration(entries, model.model)
        room = int((model.context_tokens - model.output_tokens) / factor) - text_tokens(prompt)
        # Tools that the turn can do without must not crowd a small model's context.
        spare = tool_tokens(tool for tool in context.tools if not tool.essential) * 4 < room
        wanted = [tool for tool in context.tools if tool.essential or spare]
        oversized = oversized_tools(wanted, room)
        tools = tuple(tool for tool in wanted if tool.name not in oversized)
        fitted = history.fit(
            history.head(stored.session), entries, asked, room - tool_tokens(tools), factor
        )
        return Turn(
            history=tuple(map(history.as_message, fitted)),
            system_prompt=prompt,
            tools=tools,
            conversation_id=stored.session.conversation_id,
            is_resume=stored.is_resume,
            model=model.model,
            max_tool_calls=self._limits.tool_calls,
            oversized_tools=oversized,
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

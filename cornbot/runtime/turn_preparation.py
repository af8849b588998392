"""The tasks that prepare a turn while its claim is being made.

Reading the history, saving the input, and resolving the model and the workspace all start at once,
so a run waits for the slowest of them and not for their sum. They also run for a run that loses
its claim, so they return values and never write to the run's log.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from cornbot.config.http_token_users import is_restricted
from cornbot.config.settings import Settings
from cornbot.core.errors import ModelError
from cornbot.core.executor_types import ReadyModel
from cornbot.core.ids import Json, MessageId
from cornbot.core.run_types import RunRequest
from cornbot.db import sessions, transcript
from cornbot.db.interface import Tx
from cornbot.feature import ResolvedTurn, TurnAdditions, TurnContext, Workspace
from cornbot.runtime.allowed_models import allowed_models
from cornbot.runtime.run_dependencies import Environment, RunExtensions
from cornbot.runtime.stopwatch import Stopwatch
from cornbot.sessions import history_window, preferences


@dataclass(frozen=True, slots=True)
class ModelChoice:
    """The models that may answer a turn, and their system prompt."""

    labels: list[str]
    """The model, then its fallbacks."""
    system_prompt: str
    session_model: str | None
    """The session's `model` when the choice was made. Restoring from an archive may change it."""
    model: ReadyModel | None = None
    """The first of `labels`. None if its server cannot be reached just now."""


class Startup:
    """The startup tasks of one run. Creating it starts them."""

    def __init__(
        self,
        env: Environment,
        request: RunRequest,
        extensions: RunExtensions,
        stopwatch: Stopwatch,
        message_id: MessageId,
        log: Callable[[str, Json], None],
    ) -> None:
        self._extensions = extensions
        self._env = env
        self._request = request
        self.turn = asyncio.create_task(
            read_turn_context(env, request, message_id, self._resolved, log)
        )
        self.history = asyncio.create_task(stopwatch.span("history", self._build_history))
        self.saved = asyncio.create_task(stopwatch.span("save_input", self._save_input))
        self.model = asyncio.create_task(stopwatch.span("model", self.resolve_model))
        self.workspace = asyncio.create_task(stopwatch.span("workspace", self._resolve_workspace))
        self.additions = asyncio.create_task(self._ask_features())
        self._tasks: list[asyncio.Task[Any]] = [
            self.turn,
            self.history,
            self.saved,
            self.model,
            self.workspace,
            self.additions,
        ]

    async def failures(self) -> list[BaseException]:
        """Wait for all tasks, and return what they raised."""
        if waiting := [task for task in self._tasks if not task.done()]:
            await asyncio.wait(waiting)
        raised = (task.exception() for task in self._tasks if not task.cancelled())
        return [error for error in raised if error]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.failures()

    async def read_history(self, tokens: int) -> history_window.HistoryWindow:
        return await self._env.db.read(
            lambda tx: history_window.read(tx, self._request.session, tokens)
        )

    async def _build_history(self) -> history_window.HistoryWindow:
        tokens = self._env.models.largest_context
        stored = await self.read_history(tokens)
        if not stored.session.needs_preparing:
            return stored
        await self._extensions.prepare_history(stored.session)
        return await self.read_history(tokens)

    async def _save_input(self) -> None:
        request = self._request
        if request.inputs and not request.input_saved:
            await self._env.db.write(
                lambda tx: transcript.save(tx, request.session, request.inputs)
            )

    async def resolve_model(self) -> ModelChoice:
        return await _resolve_model(self._env, self._request)

    async def _resolve_workspace(self) -> Workspace | None:
        turn = await self.turn
        return None if turn.restricted else await self._env.features.resolve_workspace(turn.session)

    async def _ask_features(self) -> TurnAdditions:
        return await self._extensions.turn_additions(await self.turn)

    async def _resolved(self) -> ResolvedTurn:
        # Shielded, so that a feature which gives up waiting does not cancel these tasks.
        stored, choice = await asyncio.shield(self.history), await asyncio.shield(self.model)
        if stored.session.model != choice.session_model:
            choice = await self.resolve_model()
        return ResolvedTurn(choice.labels, choice.model, stored.entries)


async def read_turn_context(
    env: Environment,
    request: RunRequest,
    message_id: MessageId,
    resolved: Callable[[], Awaitable[ResolvedTurn]],
    log: Callable[[str, Json], None],
) -> TurnContext:
    session = await env.db.read(lambda tx: sessions.get(tx, request.session))
    return TurnContext(
        env.db,
        request.run_id,
        message_id,
        session,
        request.user,
        request.inputs,
        resolved,
        log,
        is_restricted(env.settings.current, request.user),
    )


async def resolve_turn(env: Environment, request: RunRequest) -> ResolvedTurn:
    """Read the model and the history on a gateway, where no `Startup` runs."""
    choice = await _resolve_model(env, request)
    tokens = env.models.largest_context
    stored = await env.db.read(lambda tx: history_window.read(tx, request.session, tokens))
    return ResolvedTurn(choice.labels, choice.model, stored.entries)


async def _resolve_model(env: Environment, request: RunRequest) -> ModelChoice:
    choice = await env.db.read(partial(_choose_model, env.settings.current, request))
    try:
        return replace(choice, model=await env.models.ready(choice.labels[0]))
    except ModelError:
        # The turn tries the server again, and then uses the fallback.
        return choice


def _choose_model(settings: Settings, request: RunRequest, tx: Tx) -> ModelChoice:
    session = sessions.get(tx, request.session)
    label = preferences.model_label(tx, settings, session, request.user)
    labels = allowed_models(tx, settings, label, request.user, session.room_id)
    prompt = preferences.system_prompt(tx, settings, session, request.user)
    return ModelChoice(labels, prompt, session.model)

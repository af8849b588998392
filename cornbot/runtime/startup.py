"""The four tasks that run beside the claim."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from cornbot.core.errors import ModelError
from cornbot.core.ids import Json
from cornbot.core.protocols import Workspace
from cornbot.core.run import RunRequest
from cornbot.db import sessions, transcript
from cornbot.db.database import Tx
from cornbot.runtime.environment import Environment
from cornbot.runtime.models import allowed_models
from cornbot.sessions import history, preferences

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Choice:
    labels: list[str]
    """The model, then its fallbacks."""
    system_prompt: str
    session_model: str | None
    """The session's own setting when this was chosen. Rehydration may change it."""


class Stopwatch:
    """A run's timings, in milliseconds from its request."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._zero = now()
        self.timings: Json = {}

    def elapsed(self) -> float:
        return round((self._now() - self._zero) * 1000, 2)

    def mark(self, name: str) -> None:
        if name not in self.timings:
            self.timings[name] = self.elapsed()

    async def span(self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        begin = self.elapsed()
        try:
            return await work()
        finally:
            self.timings[name] = [begin, self.elapsed()]


class Startup:
    """Building one starts the tasks. They return values, and never write to the run's log."""

    def __init__(self, env: Environment, request: RunRequest, watch: Stopwatch) -> None:
        self._env = env
        self._request = request
        self.history = asyncio.create_task(watch.span("history", self._build_history))
        self.saved = asyncio.create_task(watch.span("save_input", self._save_input))
        self.model = asyncio.create_task(watch.span("model", self.resolve_model))
        self.workspace = asyncio.create_task(watch.span("workspace", self._resolve_workspace))
        self._tasks: list[asyncio.Task[Any]] = [
            self.history,
            self.saved,
            self.model,
            self.workspace,
        ]

    async def failures(self) -> list[BaseException]:
        """Wait for all four, and collect what they raised."""
        if waiting := [task for task in self._tasks if not task.done()]:
            await asyncio.wait(waiting)
        raised = (task.exception() for task in self._tasks if not task.cancelled())
        return [error for error in raised if error]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.failures()

    async def read_history(self, tokens: int) -> history.HistoryWindow:
        return await self._env.db.read(lambda tx: history.read(tx, self._request.session, tokens))

    async def _build_history(self) -> history.HistoryWindow:
        tokens = self._env.models.largest_context
        stored = await self.read_history(tokens)
        if not stored.session.needs_preparing:
            return stored
        await self._env.prepare_history(stored.session)
        return await self.read_history(tokens)

    async def _save_input(self) -> None:
        request = self._request
        if request.inputs and not request.input_saved:
            await self._env.db.write(
                lambda tx: transcript.save(tx, request.session, request.inputs)
            )

    async def resolve_model(self) -> Choice:
        choice = await self._env.db.read(self._choose)
        # A server that fails is for the retries to deal with.
        with suppress(ModelError):
            await self._env.models.ready(choice.labels[0])
        return choice

    def _choose(self, tx: Tx) -> Choice:
        settings, user = self._env.settings.current, self._request.user
        session = sessions.get(tx, self._request.session)
        label = preferences.model_label(tx, settings, session, user)
        labels = allowed_models(tx, settings, label, user, session.room_id)
        return Choice(labels, preferences.system_prompt(tx, settings, session), session.model)

    async def _resolve_workspace(self) -> Workspace | None:
        if self._env.workspaces is None:
            return None
        session = await self._env.db.read(lambda tx: sessions.get(tx, self._request.session))
        return await self._env.workspaces.resolve(session)

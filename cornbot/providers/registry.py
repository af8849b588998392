"""Create and cache the executor of each configured model."""

import asyncio
import importlib
import logging
import math
from collections.abc import Callable
from dataclasses import replace

from cornbot.config.live_settings import LiveSettings
from cornbot.config.settings import ModelSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import ModelError
from cornbot.core.executor_types import Executor, Model, ReadyModel
from cornbot.providers import api_keys, plugins
from cornbot.providers.interface import Abilities, Provider
from cornbot.providers.prompt_size import output_reserve
from cornbot.providers.settings_check import PROVIDERS, provider_problem
from cornbot.providers.tool_loop import ToolLoop

log = logging.getLogger(__name__)

_ASK_AGAIN_AFTER_S = 60.0


class ExecutorRegistry:
    def __init__(self, settings: LiveSettings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._models: dict[str, tuple[ModelSettings, asyncio.Task[ReadyModel]]] = {}
        # When to ask again for the limits of a model whose server failed to give them.
        self._expires_at: dict[str, float] = {}
        self._preparing: set[asyncio.Task[ReadyModel]] = set()
        # Connections stay open until `close`, since a turn may still be using a connection that a
        # configuration reload has replaced.
        self._connections: dict[tuple[str, str | None, str | None], Provider] = {}
        self._plugins: dict[str, Executor] = {}
        self._loading = asyncio.Lock()

    async def ready(self, label: str) -> ReadyModel:
        models = self._settings.current.models
        if label not in models:
            raise ModelError(
                f'There is no model "{label}" in the configuration.'
                f" Choose one of these with !model: {', '.join(models)}."
            )
        settings, task = self._models.get(label, (None, None))
        expired = self._clock.monotonic() > self._expires_at.get(label, math.inf)
        if task is None or settings != models[label] or _failed(task) or expired:
            self._expires_at.pop(label, None)
            task = asyncio.create_task(self._prepare(label, models[label]))
            self._models[label] = models[label], task
            self._preparing.add(task)
            task.add_done_callback(self._prepared)
        # All waiting turns share this task, so stopping one of them must not cancel it.
        ready = await asyncio.shield(task)
        # Most servers say that a model has no tools only by refusing a request that offers some.
        if isinstance(ready.executor, ToolLoop) and not ready.executor.takes_tools:
            return replace(ready, takes_tools=False)
        return ready

    async def warm(self) -> None:
        """Get every model ready, so that no turn waits for an import."""

        async def attempt(label: str) -> None:
            try:
                await self.ready(label)
            except ModelError as error:
                log.warning("The model %s is not ready yet: %s", label, error)

        await asyncio.gather(*map(attempt, self._settings.current.models))

    async def close(self) -> None:
        for task in self._preparing:
            task.cancel()
        await asyncio.gather(*self._preparing, return_exceptions=True)
        self._models.clear()
        while self._connections:
            await self._connections.popitem()[1].close()

    def _prepared(self, task: asyncio.Task[ReadyModel]) -> None:
        self._preparing.discard(task)
        _failed(task)  # Retrieves the exception, in case nobody awaits the task any more.

    async def _prepare(self, label: str, settings: ModelSettings) -> ReadyModel:
        if problem := provider_problem(label, settings):
            raise ModelError(problem)
        model = settings.as_model(label)
        built_in = model.provider in PROVIDERS
        executor: Executor
        if built_in:
            model = replace(model, api_key=api_keys.api_key(model))
            connection = await self._connection(model)
            abilities = await connection.describe(model)
            if abilities.ask_again:
                self._expires_at[label] = self._clock.monotonic() + _ASK_AGAIN_AFTER_S
            executor = ToolLoop(connection, self._clock, takes_tools=abilities.tools)
        else:
            abilities = Abilities(model.context_tokens or 128_000, vision=False)
            executor = await self._plugin(model.provider)
        model = replace(
            model,
            context_tokens=abilities.context_tokens,
            max_output_tokens=model.max_output_tokens or abilities.max_output_tokens,
            vision=abilities.vision if model.vision is None else model.vision,
        )
        return ReadyModel(
            model, executor, abilities.context_tokens, output_reserve(model), built_in
        )

    async def _connection(self, model: Model) -> Provider:
        key = model.provider, model.base_url, model.api_key
        async with self._loading:
            if key not in self._connections:
                self._connections[key] = await asyncio.to_thread(_connect, model, self._clock)
        return self._connections[key]

    async def _plugin(self, name: str) -> Executor:
        async with self._loading:
            if name not in self._plugins:
                self._plugins[name] = await asyncio.to_thread(plugins.load, name)
        return self._plugins[name]


def _failed(task: asyncio.Task[ReadyModel]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)


def _connect(model: Model, clock: Clock) -> Provider:
    module = importlib.import_module(f"cornbot.providers.{model.provider}")
    connect: Callable[[Model, Clock], Provider] = module.Connection
    try:
        return connect(model, clock)
    except Exception as error:
        raise ModelError(
            f'The client for the model "{model.label}" could not be set up'
            f" ({type(error).__name__}). An operator can check models.{model.label}.base_url, and"
            " the proxy and certificate variables in cornbot's environment."
        ) from None

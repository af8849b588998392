"""Hold what all turns share of each configured model: its executor, its slots and its queue."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

from cornbot.config.live_settings import LiveSettings
from cornbot.core.executor_types import Model, ReadyModel
from cornbot.core.fair_semaphore import FairSemaphore
from cornbot.runtime.concurrency_permit import ConcurrencyPermit
from cornbot.runtime.model_silence_watchdog import ServerQueue


class Executors(Protocol):
    async def ready(self, label: str) -> ReadyModel:
        """Return the model, ready to call. The result is cached. Raises ModelError."""

    async def warm(self) -> None:
        """Get every model ready."""


class Models:
    """The configured models, with the state that all turns share."""

    def __init__(self, settings: LiveSettings, executors: Executors) -> None:
        self._settings = settings
        self._executors = executors
        self._slots: defaultdict[str, FairSemaphore] = defaultdict(FairSemaphore)
        self._queues: defaultdict[tuple[str, str | None], ServerQueue] = defaultdict(list)
        self.largest_context = 4096
        """How many tokens of history to read while the model of a turn is still unknown."""

    async def warm(self) -> None:
        await self._executors.warm()

    async def ready(self, label: str) -> ReadyModel:
        model = await self._executors.ready(label)
        self.largest_context = max(self.largest_context, model.context_tokens)
        return model

    def permit(
        self, label: str, owner: str, on_wait: Callable[[], None] = lambda: None
    ) -> ConcurrencyPermit:
        """Return a permit under `max_concurrent`. It calls `on_wait` if it has to wait."""
        model = self._settings.current.models.get(label)
        self._slots[label].total = (model and model.max_concurrent) or math.inf
        return ConcurrencyPermit(self._slots[label], owner, on_wait)

    def server_queue(self, model: Model) -> ServerQueue:
        """Return the open requests to the model's server, which other models may share."""
        return self._queues[model.provider, model.base_url]

    def retries(self, label: str) -> int:
        model = self._settings.current.models.get(label)
        return model.retries if model else 0

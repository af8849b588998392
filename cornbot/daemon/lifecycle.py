"""What the daemon and a worker share: one life, which a stop or a failure ends."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any

from cornbot.config.settings import Settings
from cornbot.context import AppContext
from cornbot.core.clock import Clock
from cornbot.core.errors import main_cause
from cornbot.core.health import Health
from cornbot.db import runs
from cornbot.db.database import Tx

log = logging.getLogger(__name__)
FINISH_TURNS_S = 20
_CHECK_TURNS_S = 0.25
_FIXED_AT_START = ("matrix", "storage", "http")


class Service(ABC):
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._stop = asyncio.Event()
        self._building = False
        self._serving = asyncio.Event()
        self.ready = asyncio.Event()
        """Set once it serves, or stands by: a service manager need wait no longer."""
        self.health = Health(clock)

    def stop(self) -> None:
        self.health.stopping = True
        self._stop.set()

    async def run(self) -> None:
        """Returns after a stop. Raises CornbotError for whatever else ends it."""
        try:
            async with asyncio.TaskGroup() as tasks:
                life = tasks.create_task(self._live())
                await self._stop.wait()
                # Before it serves there is nothing to finish, and it may be waiting for ever.
                if not self._serving.is_set():
                    life.cancel()
        except ExceptionGroup as group:
            raise main_cause(group) from None

    async def reload(self, settings: Settings) -> None:
        if self._building:
            await self._serving.wait()
            await self._apply(self._applicable(settings))
        else:
            self._settings = self._applicable(settings)

    @abstractmethod
    async def _live(self) -> None: ...

    @abstractmethod
    async def _apply(self, settings: Settings) -> None: ...

    def _begin_building(self) -> Settings:
        """The settings to build with, which a reload may have changed during a standby."""
        self._building = True
        return self._settings

    def _begin_serving(self) -> None:
        self._serving.set()
        self.ready.set()

    def _applicable(self, settings: Settings) -> Settings:
        """Reloaded settings, but with the old values where a change takes a restart."""
        kept = {table: getattr(self._settings, table) for table in _FIXED_AT_START}
        for table, old in kept.items():
            if getattr(settings, table) != old:
                log.warning("[%s] has changed, which takes a restart to apply", table)
        return settings.model_copy(update=kept)


async def finish_turns(app: AppContext, finishing: Coroutine[Any, Any, object]) -> None:
    """Wait for `finishing`, but not for long, and not for turns that only wait themselves."""
    waits = [*map(asyncio.create_task, (finishing, _until_only_waiting(app)))]
    try:
        await asyncio.wait(waits, timeout=FINISH_TURNS_S, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
        await asyncio.gather(*waits, return_exceptions=True)


async def _until_only_waiting(app: AppContext) -> None:
    """A turn that waits for an operator or its workspace loses nothing by being cut."""

    def only_waiting(tx: Tx) -> bool:
        active = runs.active_ids(tx)
        return bool(active) and all(app.features.is_waiting(tx, run_id) for run_id in active)

    while not await app.db.read(only_waiting):
        await app.clock.sleep(_CHECK_TURNS_S)

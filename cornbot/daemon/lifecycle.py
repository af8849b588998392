"""The code for starting, reloading and stopping that the gateway and the workers share."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any

from cornbot.app_context import AppContext
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import main_cause
from cornbot.core.health import Health
from cornbot.db import runs
from cornbot.db.interface import Tx

log = logging.getLogger(__name__)
FINISH_TURNS_S = 20
_CHECK_TURNS_S = 0.25
_FIXED_AT_START = ("matrix", "storage", "http")


class Service(ABC):
    """A process that runs until it is stopped. `service_runner.py` sends it signals."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._stop = asyncio.Event()
        self._starting = False
        self._serving = asyncio.Event()
        self.ready = asyncio.Event()
        """Set once the process serves or is a standby. systemd is then told that it has started."""
        self.health = Health(clock)

    def stop(self) -> None:
        self.health.stopping = True
        self._stop.set()

    async def run(self) -> None:
        """Serve until `stop` is called. Raises CornbotError if a failure ends it first."""
        try:
            async with asyncio.TaskGroup() as tasks:
                serving = tasks.create_task(self._serve())
                await self._stop.wait()
                # Cancel a startup that is in progress: it has no work to finish, and might wait for
                # ever.
                if not self._serving.is_set():
                    serving.cancel()
        except ExceptionGroup as group:
            raise main_cause(group) from None

    async def reload(self, settings: Settings) -> None:
        if self._starting:
            await self._serving.wait()
            await self._apply_settings(self._without_fixed_tables(settings))
        else:
            self._settings = self._without_fixed_tables(settings)

    @abstractmethod
    async def _serve(self) -> None:
        """Start up, call `_mark_serving`, wait for `_stop`, and finish the work in hand."""

    @abstractmethod
    async def _apply_settings(self, settings: Settings) -> None:
        """Put reloaded settings into effect while serving."""

    def _begin_startup(self) -> Settings:
        """Return the settings to start with. A reload may have changed them during a standby."""
        self._starting = True
        return self._settings

    def _mark_serving(self) -> None:
        self._serving.set()
        self.ready.set()

    def _without_fixed_tables(self, settings: Settings) -> Settings:
        """Return the reloaded settings, with the old tables where a change needs a restart."""
        kept = {table: getattr(self._settings, table) for table in _FIXED_AT_START}
        for table, old in kept.items():
            if getattr(settings, table) != old:
                log.warning("[%s] has changed, which takes a restart to apply", table)
        return settings.model_copy(update=kept)


async def finish_turns(app: AppContext, finishing: Coroutine[Any, Any, object]) -> None:
    """Wait for `finishing` to complete, for at most `FINISH_TURNS_S` seconds.

    Return early if every active run is only waiting, for example for an operator's approval.
    """
    waits = [*map(asyncio.create_task, (finishing, _until_only_waiting(app)))]
    try:
        await asyncio.wait(waits, timeout=FINISH_TURNS_S, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
        await asyncio.gather(*waits, return_exceptions=True)


async def _until_only_waiting(app: AppContext) -> None:
    """Return once every run is waiting for an operator or a workspace, and so is safe to end."""

    def only_waiting(tx: Tx) -> bool:
        active = runs.active_ids(tx)
        return bool(active) and all(app.features.is_waiting(tx, run_id) for run_id in active)

    while not await app.db.read(only_waiting):
        await app.clock.sleep(_CHECK_TURNS_S)

"""Run a gateway or a worker as a service: stop and reload it on signals, and report its state."""

import asyncio
import logging
import os
import signal
import time
from collections.abc import Callable
from typing import Protocol

from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError
from cornbot.daemon.systemd_notifier import Notifier

log = logging.getLogger(__name__)

_STATUS_EVERY_S = 5.0
_LONGEST_START_S = 15.0
"""Long enough that a wrong password is noticed in time to make `systemctl start` fail."""
_START_EXTENSION_USEC = 60_000_000


class HealthReport(Protocol):
    def alive(self) -> bool: ...

    def describe(self) -> str: ...


class ManagedService(Protocol):
    """What `run_as_service` needs of a gateway or a worker."""

    @property
    def ready(self) -> asyncio.Event: ...

    @property
    def health(self) -> HealthReport: ...

    async def run(self) -> None: ...

    def stop(self) -> None: ...

    async def reload(self, settings: Settings, /) -> None: ...


async def run_as_service(
    service: ManagedService, load: Callable[[], Settings], clock: Clock
) -> None:
    """Run until a signal or a failure ends it. `load` reads the configuration afresh."""
    await _ServiceRunner(service, load, clock, Notifier(os.environ)).run()


class _ServiceRunner:
    def __init__(
        self,
        service: ManagedService,
        load: Callable[[], Settings],
        clock: Clock,
        notifier: Notifier,
    ) -> None:
        self._service = service
        self._load = load
        self._clock = clock
        self._notifier = notifier
        self._reload_requested = asyncio.Event()
        self._stopping = False
        self._reload_problem = ""

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._stop)
        loop.add_signal_handler(signal.SIGINT, self._interrupt)
        loop.add_signal_handler(signal.SIGHUP, self._reload_requested.set)
        try:
            async with asyncio.TaskGroup() as tasks:
                helpers = [tasks.create_task(self._report()), tasks.create_task(self._reloads())]
                try:
                    await self._service.run()
                except CornbotError as error:
                    self._notifier.send(STATUS=error)
                    raise
                for helper in helpers:
                    helper.cancel()
        finally:
            # Ignore further signals, so that they cannot kill the process while it exits cleanly.
            for number in (signal.SIGTERM, signal.SIGHUP):
                loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_IGN)

    def _stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            log.info("Stopping: finishing the work in hand")
            self._notifier.send(STOPPING=1, STATUS=self._status())
            self._service.stop()

    def _interrupt(self) -> None:
        if self._stopping:
            # Exiting is safe at any moment, because unfinished work is stored for the next start.
            os._exit(1)
        self._stop()

    async def _report(self) -> None:
        if not self._notifier.address:
            return
        period = min(_STATUS_EVERY_S, self._notifier.watchdog_s / 3 or _STATUS_EVERY_S)
        ready = self._service.ready
        # The service waits for ever for a homeserver or database that is down. Report READY after a
        # deadline anyway, so that neither the boot nor `systemctl start` hangs.
        deadline = self._clock.monotonic() + _LONGEST_START_S
        while not ready.is_set() and self._clock.monotonic() < deadline:
            self._notifier.send(STATUS=self._status(), EXTEND_TIMEOUT_USEC=_START_EXTENSION_USEC)
            await self._clock.wait(ready, period)
        if not self._stopping:
            self._notifier.send(READY=1, STATUS=self._status())
        while True:
            healthy = self._notifier.watchdog_s and (
                self._service.health.alive() or not ready.is_set()
            )
            self._notifier.send(STATUS=self._status(), **({"WATCHDOG": 1} if healthy else {}))
            await self._clock.sleep(period)

    async def _reloads(self) -> None:
        await self._service.ready.wait()
        while await self._reload_requested.wait() and not self._stopping:
            self._reload_requested.clear()
            self._notifier.send(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)
            try:
                await self._service.reload(await asyncio.to_thread(self._load))
            except Exception as error:
                self._reload_problem = " The last reload failed, so the old settings are in force."
                if isinstance(error, CornbotError):
                    for problem in str(error).split("\n"):
                        log.error("Reload refused, keeping the old settings: %s", problem)
                else:
                    log.exception("Reload failed, keeping the old settings")
            else:
                self._reload_problem = ""
                log.info("Reloaded the configuration")
            if not self._stopping:
                self._notifier.send(READY=1, STATUS=self._status())

    def _status(self) -> str:
        if self._stopping:
            return "Finishing the work in hand"
        described = self._service.health.describe()
        return (
            f"{described.rstrip('.')}.{self._reload_problem}" if self._reload_problem else described
        )

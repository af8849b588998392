"""The daemon's life: start, serve, drain."""

import asyncio
import logging
from contextlib import suppress

from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import ConfigError, CornbotError
from cornbot.core.health import Health
from cornbot.daemon import features
from cornbot.daemon.building import Chat, build_chat, build_parts, own_store
from cornbot.daemon.parts import Parts
from cornbot.runtime import upkeep

log = logging.getLogger(__name__)
_FINISH_TURNS_S = 20
_FINISH_SENDS_S = 5
_FIXED_AT_START = ("matrix", "storage", "http")


class Daemon:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._stop = asyncio.Event()
        self._running: tuple[Parts, Chat] | None = None
        self.ready = asyncio.Event()
        self.health = Health(clock)

    def stop(self) -> None:
        self.health.stopping = True
        self._stop.set()

    async def run(self) -> None:
        """Returns after a stop. Raises CornbotError for whatever else ends the daemon."""
        try:
            async with asyncio.TaskGroup() as tasks:
                life = tasks.create_task(self._live())
                await self._stop.wait()
                # Before it is ready there is nothing to finish, and it may be waiting for ever.
                if not self.ready.is_set():
                    life.cancel()
        except ExceptionGroup as group:
            raise _cause(group) from None

    async def reload(self, settings: Settings) -> None:
        if self._running is None:
            raise ConfigError("cornbot is still starting. Reload it once it is ready.")
        parts, chat = self._running
        old, kept = parts.settings.current, {}
        for table in _FIXED_AT_START:
            kept[table] = getattr(self._settings, table)
            if getattr(settings, table) != kept[table]:
                log.warning("[%s] has changed, which takes a restart to apply", table)
        await parts.keeper.resolve(chat.parts.client, settings.model_copy(update=kept))
        for reloader in parts.reloaders:
            await reloader(old)

    async def _live(self) -> None:
        settings, clock = self._settings, self._clock
        async with (
            own_store(settings, clock, self.health) as db,
            build_parts(settings, db, clock, self.health) as parts,
            asyncio.TaskGroup() as tasks,
        ):
            services = [tasks.create_task(each) for each in (db.failure(), parts.executors.warm())]
            try:
                await upkeep.settle(parts.env, every=settings.storage.database_url is None)
                await features.install("install_turns", settings, parts)
                await features.install("install_http", settings, parts)
                services += [tasks.create_task(service()) for service in parts.services]
                self.health.waiting_for = "Waiting for the homeserver"
                chat = await build_chat(parts)
                await chat.sync.catch_up()
                syncing = tasks.create_task(chat.sync.run())
                services += [tasks.create_task(service()) for service in chat.parts.services]
                services += [syncing, tasks.create_task(upkeep.keep_up(parts.env))]
                self._running = parts, chat
                self.ready.set()
                log.info("cornbot is ready, as %s", chat.parts.bot)
                await self._stop.wait()
                await _drain(parts, chat)
            finally:
                for service in services:
                    service.cancel()
                await parts.runtime.close()


async def _drain(parts: Parts, chat: Chat) -> None:
    """Finish what can be finished soon. The rest is stored, and the next start takes it up."""
    chat.worker.lanes.pause()
    with suppress(TimeoutError):
        async with asyncio.timeout(_FINISH_TURNS_S):
            await chat.worker.lanes.idle()
            await parts.runtime.idle()
    with suppress(TimeoutError):
        async with asyncio.timeout(_FINISH_SENDS_S):
            await chat.parts.outbox.lanes.idle()


def _cause(group: BaseExceptionGroup[Exception]) -> BaseException:
    """The one exception to report: one with a message for people, if there is any."""
    found: BaseException = group.subgroup(CornbotError) or group
    while isinstance(found, BaseExceptionGroup):
        found = found.exceptions[0]
    return found

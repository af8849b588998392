"""The daemon's life: start, serve, drain."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from cornbot.app import Chat, build_chat, build_parts, open_exclusive_database
from cornbot.config.settings import Settings
from cornbot.context import Parts
from cornbot.core.health import Health
from cornbot.core.supervisor import Job, supervise
from cornbot.daemon import features
from cornbot.daemon.lifecycle import Service, finish_turns
from cornbot.matrix.sync import SyncLoop
from cornbot.runtime import cleanup

log = logging.getLogger(__name__)
_FINISH_SENDS_S = 5


class Gateway(Service):
    _running: tuple[Parts, Chat] | None = None

    async def _apply(self, settings: Settings) -> None:
        assert self._running
        parts, chat = self._running
        old = parts.settings.current
        await parts.keeper.resolve(chat.parts.client, settings)
        for reloader in parts.reloaders:
            await reloader(old)

    async def _live(self) -> None:
        clock = self._clock
        async with (
            open_exclusive_database(
                self._settings, clock, self.health, stand_by=self.ready.set
            ) as db,
            build_parts(settings := self._begin_building(), db, clock, self.health) as parts,
            asyncio.TaskGroup() as tasks,
        ):
            services = [tasks.create_task(db.failure())]

            def start(*jobs: Job) -> None:
                services.extend(tasks.create_task(supervise(job, clock)) for job in jobs)

            try:
                start(parts.executors.warm)
                await cleanup.fail_abandoned_runs(
                    parts.env, every=settings.storage.database_url is None
                )
                await features.install("install_turns", settings, parts)
                await features.install("install_gateway", settings, parts)
                start(*parts.services)
                self.health.waiting_for = "Waiting for the homeserver"
                chat = await build_chat(parts)
                syncing = _SyncJob(chat.sync, self.health)
                await supervise(chat.sync.catch_up, clock)
                start(
                    syncing.run,
                    *chat.parts.services,
                    partial(cleanup.clean_up_periodically, parts.env),
                )
                self._running = parts, chat
                self._begin_serving()
                log.info("cornbot is ready, as %s", chat.parts.bot)
                await self._stop.wait()
                await _drain(parts, chat)
            finally:
                for service in services:
                    service.cancel()
                await parts.runtime.close()


class _SyncJob:
    """The sync loop, in a form that can be restarted."""

    def __init__(self, sync: SyncLoop, health: Health) -> None:
        self._sync = sync
        self._health = health
        self._failed = False

    async def run(self) -> None:
        try:
            # The failure may have come between storing a batch and routing it.
            if self._failed:
                await self._sync.catch_up()
            await self._sync.run()
        except Exception:
            self._failed = True
            self._health.lost("The sync loop failed. The log says why")
            raise


async def _drain(parts: Parts, chat: Chat) -> None:
    """Finish what can be finished soon. The rest is stored, and the next start takes it up."""
    chat.session_worker.lanes.pause()

    async def idle() -> None:
        await chat.session_worker.lanes.idle()
        await parts.runtime.idle()

    await finish_turns(parts, idle())
    with suppress(TimeoutError):
        async with asyncio.timeout(_FINISH_SENDS_S):
            await chat.parts.outbox.lanes.idle()

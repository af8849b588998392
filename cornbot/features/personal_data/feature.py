"""Connect `cornbot export`, `cornbot forget` and `storage.keep_days` to the core."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

from cornbot.app_context import AppContext
from cornbot.core.ids import Json, RoomId, UserId
from cornbot.core.supervisor import Job
from cornbot.db import daemon_requests
from cornbot.db.daemon_requests import OnProgress
from cornbot.feature import EraseRoom, EraseUser, Feature
from cornbot.features.personal_data import export
from cornbot.features.personal_data.data_erasure import Eraser

log = logging.getLogger(__name__)

FORGET_REQUEST = "forget"
_DAY_S = 86400
# Expiry runs rarely, because each round deletes the summaries that cover an expired message, and a
# model must then write them again.
_LONGEST_INTERVAL_S = 6 * 3600


class PersonalData(Feature):
    """Serves `cornbot forget` in the daemon, and deletes messages once they are too old."""

    def __init__(self, app: AppContext) -> None:
        self._app = app
        self.eraser = Eraser(app)

    def jobs(self) -> Sequence[Job]:
        # With SQLite there is only one process and it holds the vault, so the jobs can start before
        # it has connected to the homeserver. In a cluster they run on the gateway.
        return () if self._app.settings.current.storage.database_url else self._gateway_jobs()

    def matrix_jobs(self) -> Sequence[Job]:
        return self._gateway_jobs() if self._app.settings.current.storage.database_url else ()

    async def export(self, user: UserId) -> Mapping[str, Sequence[Json]]:
        return await self._app.db.read(lambda tx: export.export_user(tx, user))

    def _gateway_jobs(self) -> Sequence[Job]:
        app = self._app
        serve = partial(daemon_requests.serve, app.db, app.clock, FORGET_REQUEST, self._on_request)
        return [serve, self._expire_periodically]

    async def _on_request(self, arguments: Json, _: OnProgress) -> None:
        name: str = arguments["id"]
        is_user = name.startswith("@")
        await self.eraser.forget(EraseUser(UserId(name)) if is_user else EraseRoom(RoomId(name)))
        log.info("Erased %s, as `cornbot forget` asked", "a user" if is_user else "a room")

    async def _expire_periodically(self) -> None:
        clock, days = self._app.clock, self._app.settings.current.storage.keep_days
        while days is not None:
            if count := await self.eraser.expire(clock.now() - days * _DAY_S):
                log.info("Deleted %d messages, runs and archives past storage.keep_days", count)
            await clock.sleep(max(1, min(days * _DAY_S / 10, _LONGEST_INTERVAL_S)))

"""Answering stored invitations."""

import logging
from collections.abc import Awaitable, Callable

from cornbot.config.access import may_invite
from cornbot.config.live import LiveSettings
from cornbot.core.clock import Clock, backoff
from cornbot.core.errors import MatrixError
from cornbot.core.ids import RoomId, UserId
from cornbot.db import rooms
from cornbot.db.database import Database, Tx
from cornbot.db.keyed_worker import KeyedWorker
from cornbot.matrix.client import Client

log = logging.getLogger(__name__)
# A federated join often meets a 403 or a 404 until the other server has caught up.
_REFUSALS_BELIEVED = 8


class Invitations:
    def __init__(
        self,
        settings: LiveSettings,
        db: Database,
        clock: Clock,
        client: Client,
        resolve_aliases: Callable[[], Awaitable[None]],
    ) -> None:
        self._settings = settings
        self._db = db
        self._clock = clock
        self._client = client
        self._resolve_aliases = resolve_aliases

    async def run(self) -> None:
        await KeyedWorker(self._db, self._clock, rooms.INVITED, _unanswered, self._answer).run()

    async def _answer(self, invitation: tuple[RoomId, UserId]) -> None:
        room, inviter = invitation
        # The room may be newer than the configuration that names it by an alias.
        await self._resolve_aliases()
        access = self._settings.current.access
        welcome = may_invite(access, UserId(inviter or "")) or room in access.rooms
        if not welcome:
            log.warning("Rejecting an invitation to %s: %s is not under [access]", room, inviter)
        refusals = 0
        for delay in backoff(0.5, longest=300):
            try:
                await self._client.request(
                    "POST", "rooms", room, "join" if welcome else "leave", timeout=180
                )
            except MatrixError as error:
                log.warning("Could not answer the invitation to %s: %s", room, error)
                refusals += not error.transient
                if refusals < _REFUSALS_BELIEVED:
                    await self._clock.sleep(error.retry_after or delay)
                    if room in await self._db.read(rooms.invitations):
                        continue
            else:
                log.info(
                    "%s %s, on the invitation of %s",
                    "Joined" if welcome else "Declined",
                    room,
                    inviter,
                )
            break
        await self._db.write(lambda tx: rooms.mark_invitation_answered(tx, room))


def _unanswered(tx: Tx, busy: frozenset[str]) -> dict[str, tuple[RoomId, UserId]]:
    return {room: each for room, each in rooms.invitations(tx).items() if room not in busy}

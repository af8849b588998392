"""Accept or reject the invitations that the sync loop has stored."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from cornbot.config.access import may_invite
from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError
from cornbot.core.ids import UserId
from cornbot.core.retry import retrying
from cornbot.db import rooms
from cornbot.db.interface import Database, Tx
from cornbot.db.keyed_worker import KeyedWorker
from cornbot.db.rooms import Invitation
from cornbot.matrix.client import Client

log = logging.getLogger(__name__)
# A federated join often meets a 403 or a 404 until the other server has caught up.
_MAX_REFUSALS = 8


class Invitations:
    """Accepts an invitation if `[access]` lists the room or the inviter, or else rejects it."""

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

    async def _answer(self, invitation: Invitation) -> None:
        room, inviter = invitation.room_id, invitation.inviter
        # The configuration may name this room by an alias that did not exist when the aliases were
        # last resolved.
        await self._resolve_aliases()
        access = self._settings.current.access
        accept = may_invite(access, inviter or UserId("")) or room in access.rooms
        if not accept:
            log.warning("Rejecting an invitation to %s: %s is not under [access]", room, inviter)
        refusals = 0

        async def send_answer() -> None:
            # The invitation may have been withdrawn during the pause before a retry.
            if room in await self._db.read(rooms.invitations):
                action = "join" if accept else "leave"
                await self._client.request("POST", "rooms", room, action, timeout=180)
                outcome = "Joined" if accept else "Declined"
                log.info("%s %s, on the invitation of %s", outcome, room, inviter)

        def should_retry(error: BaseException) -> bool:
            nonlocal refusals
            if not isinstance(error, MatrixError):
                return False
            log.warning("Could not answer the invitation to %s: %s", room, error)
            refusals += not error.transient
            return refusals < _MAX_REFUSALS

        with suppress(MatrixError):
            await retrying(self._clock, when=should_retry, first_s=0.5, longest_s=300)(send_answer)
        await self._db.write(lambda tx: rooms.mark_invitation_answered(tx, room))


def _unanswered(tx: Tx, busy: frozenset[str]) -> dict[str, Invitation]:
    return {room: each for room, each in rooms.invitations(tx).items() if room not in busy}

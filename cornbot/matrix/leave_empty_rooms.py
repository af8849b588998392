"""Leave a room when everyone else has left it."""

import logging

from cornbot.core.clock import Clock
from cornbot.core.errors import MatrixError
from cornbot.core.ids import RoomId
from cornbot.db import rooms
from cornbot.db.interface import Database, Tx
from cornbot.matrix.client import Client
from cornbot.matrix.events import StateEvent
from cornbot.matrix.inbox import IncomingEvent
from cornbot.matrix.room_state_view import PRESENT

log = logging.getLogger(__name__)

_CHECK_EVERY_S = 600


def notice_departure(tx: Tx, incoming: IncomingEvent) -> None:
    """Wake `leave_emptied_rooms` if the event is someone's departure."""
    event = incoming.event
    is_member = isinstance(event, StateEvent) and event.type == "m.room.member"
    if is_member and event.content.get("membership") not in PRESENT:
        tx.signal(rooms.MEMBER_LEFT)


async def leave_emptied_rooms(db: Database, clock: Clock, client: Client) -> None:
    with db.signals.listen(rooms.MEMBER_LEFT) as wake:
        while True:
            wake.clear()
            for room in await db.read(lambda tx: rooms.find_emptied(tx, client.user_id)):
                try:
                    await _leave_if_empty(client, room)
                except MatrixError as error:
                    log.warning("Could not leave the emptied room %s: %s", room, error)
            await clock.wait(wake, _CHECK_EVERY_S)


async def _leave_if_empty(client: Client, room: RoomId) -> None:
    # Ask the server first, because the stored member list may be out of date, and the bot cannot
    # rejoin a private room.
    joined = (await client.request("GET", "rooms", room, "joined_members")).get("joined")
    if isinstance(joined, dict) and set(joined) == {client.user_id}:
        await client.request("POST", "rooms", room, "leave")
        log.info("Left %s, as nobody else is there", room)

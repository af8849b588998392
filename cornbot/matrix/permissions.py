"""Whether the bot may post in a room, according to the room's stored state."""

import logging

from cornbot.core.ids import RoomId, UserId
from cornbot.db import outbox, queue, rooms
from cornbot.db.database import Tx
from cornbot.matrix.events import StateEvent
from cornbot.matrix.inbox import IncomingEvent
from cornbot.matrix.room_state import RoomState, StateEntry

log = logging.getLogger(__name__)
_MEMBER, _POWER_LEVELS, _ENCRYPTION = "m.room.member", "m.room.power_levels", "m.room.encryption"


def why_cannot_post(tx: Tx, room: RoomId, bot: UserId) -> str | None:
    """The reason, worded for the log, or None if the bot may post or the state is not known yet."""
    keys = ((_MEMBER, bot), (_POWER_LEVELS, ""), (_ENCRYPTION, ""), ("m.room.create", ""))
    found = {key: rooms.state(tx, room, *key) for key in keys}
    state = RoomState(room, {key: StateEntry(*stored) for key, stored in found.items() if stored})
    membership = state.get(_MEMBER, bot).text("membership")
    if membership == "ban":
        return "the bot is banned there"
    if membership not in ("join", ""):
        return "the bot is not a member there"
    if not state.may_send(bot, "m.room.encrypted" if state.encrypted else "m.room.message"):
        return "the bot's power level there is too low to post"
    return None


def resume_waiting_work(bot: UserId, tx: Tx, arrival: IncomingEvent) -> None:
    """Observe routed events, and wake the queues when the bot's permissions may have changed."""
    event = arrival.event
    watched = ((_MEMBER, bot), (_POWER_LEVELS, ""))
    if isinstance(event, StateEvent) and (event.type, event.key) in watched:
        tx.signal(outbox.QUEUED)
        tx.signal(queue.QUEUED)
        if arrival.live and (reason := why_cannot_post(tx, event.room, bot)):
            log.info("Questions in %s will wait: %s", event.room, reason)

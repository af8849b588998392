"""Whether the bot may post in a room, according to the room's stored state."""

import logging

from cornbot.core.ids import RoomId, UserId
from cornbot.db import outbox, queue
from cornbot.db.interface import Tx
from cornbot.matrix.events import StateEvent
from cornbot.matrix.inbox import IncomingEvent
from cornbot.matrix.room_state_view import Room

log = logging.getLogger(__name__)
_MEMBER, _POWER_LEVELS, _ENCRYPTION = "m.room.member", "m.room.power_levels", "m.room.encryption"


def why_cannot_post(tx: Tx, room: RoomId, bot: UserId) -> str | None:
    """Return a reason for the log, or None if the bot may post or the state is not known yet."""
    keys = ((_MEMBER, bot), (_POWER_LEVELS, ""), (_ENCRYPTION, ""), ("m.room.create", ""))
    state = Room(tx, room).snapshot(*keys)
    membership = state.get(_MEMBER, bot).text("membership")
    if membership == "ban":
        return "the bot is banned there"
    if membership not in ("join", ""):
        return "the bot is not a member there"
    if not state.may_send(bot, "m.room.encrypted" if state.encrypted else "m.room.message"):
        return "the bot's power level there is too low to post"
    return None


def resume_waiting_work(bot: UserId, tx: Tx, incoming: IncomingEvent) -> None:
    """Wake the queues if a state event shows that the bot's permissions may have changed."""
    event = incoming.event
    watched = ((_MEMBER, bot), (_POWER_LEVELS, ""))
    if isinstance(event, StateEvent) and (event.type, event.key) in watched:
        tx.signal(outbox.QUEUED)
        tx.signal(queue.QUEUED)
        if incoming.live and (reason := why_cannot_post(tx, event.room, bot)):
            log.info("Questions in %s will wait: %s", event.room, reason)

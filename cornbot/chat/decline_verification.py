"""Decline requests to verify the bot, and tell the person why.

Verification needs a person at each end to compare emoji, so the bot cannot take part. Without an
answer, the other person's client would wait for ten minutes.
"""

from cornbot.config.access import may_chat
from cornbot.config.live_settings import LiveSettings
from cornbot.core.ids import RoomId, UserId, derived_id
from cornbot.db import outbox, rooms, sessions
from cornbot.db.interface import Database, Tx
from cornbot.db.outbox import Outgoing
from cornbot.matrix import posting
from cornbot.matrix.crypto import decline_verification
from cornbot.matrix.events import VerificationRequest
from cornbot.matrix.room_state_view import Room


def decline_in_room(tx: Tx, bot: UserId, request: VerificationRequest, age_s: float) -> None:
    """Queue a cancel and a notice, unless the request has expired or is for someone else."""
    if request.to != bot or age_s > decline_verification.REQUEST_LIFETIME_S:
        return
    session = sessions.main_session(tx, request.room)
    relation = {"rel_type": "m.reference", "event_id": request.id}
    cancel = Outgoing(
        derived_id("cancel", request.id),
        request.room,
        {**decline_verification.cancel_content(), "m.relates_to": relation},
        type=decline_verification.CANCEL,
        lane=session.key,
    )
    outbox.enqueue(tx, cancel)
    posting.notify(
        tx, session, derived_id("verify", request.id), decline_verification.NOTICE, [request.id]
    )


async def notify_in_direct_chat(
    db: Database, settings: LiveSettings, bot: UserId, user: UserId, transaction_id: str
) -> None:
    """Explain a declined to-device request, if the user has a direct chat with the bot."""

    def notify(tx: Tx) -> None:
        for room in rooms.joined(tx):
            if may_chat(settings.current.access, user, room) and _is_direct(tx, room, bot, user):
                txn_id = derived_id("verify", user, transaction_id)
                posting.notify(
                    tx, sessions.main_session(tx, room), txn_id, decline_verification.NOTICE
                )
                return

    await db.write(notify)


def _is_direct(tx: Tx, room_id: RoomId, bot: UserId, user: UserId) -> bool:
    room = Room(tx, room_id)
    if room.people(bot, 2) != [user] or room.state("m.room.tombstone"):
        return False
    return not room.is_segment_or_topic(bot)

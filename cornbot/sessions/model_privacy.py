"""Decide which models may see a conversation later, for a summary, a topic or a search."""

from collections.abc import Collection

from cornbot.config.access import fallback_chain, may_use, room_listed
from cornbot.config.settings import Settings
from cornbot.core.errors import Refused
from cornbot.core.ids import RoomId, UserId
from cornbot.core.session_types import Session
from cornbot.db.interface import Tx
from cornbot.sessions.preferences import model_label


def model_for_users(
    tx: Tx, settings: Settings, session: Session, users: Collection[UserId]
) -> tuple[str, UserId | None]:
    """Return a model, and the user in whose name to call it. Raises Refused if there is none.

    Each of `users` must be allowed the model, and every fallback that the request could reach.
    """
    room = session.room_id
    everyone: list[UserId | None] = [*sorted(users)] or [None]
    for user in everyone:
        label = model_label(tx, settings, session, user)
        models = [settings.models[each] for each in fallback_chain(settings, label)]
        reached = [models[0], *(model for model in models if may_use(model, user, room))]
        if all(may_use(model, other, room) for model in reached for other in everyone):
            return label, user
    raise Refused("No model is open to everyone who took part.")


def may_send_to_model(settings: Settings, label: str, source: RoomId | None, room: RoomId) -> bool:
    """Whether messages from the room `source` may be sent to this model for a turn in `room`.

    The model and each fallback that `room` may use must be allowed in `source` too.
    """

    def open_to(each: str, where: RoomId) -> bool:
        rooms = settings.models[each].rooms
        return rooms is None or room_listed(where, rooms)

    reached = (each for each in fallback_chain(settings, label) if open_to(each, room))
    return source is None or all(open_to(each, source) for each in reached)

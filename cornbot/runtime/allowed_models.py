"""Decide which model and which fallbacks a turn may use."""

from cornbot.config.access import fallback_chain, may_use_model
from cornbot.config.settings import Settings
from cornbot.core.errors import Refused
from cornbot.core.ids import RoomId, UserId
from cornbot.db.interface import Tx
from cornbot.runtime.budgets import check_budgets, why_over_budget


def allowed_models(
    tx: Tx, settings: Settings, label: str, user: UserId | None, room: RoomId | None
) -> list[str]:
    """Return the model and its fallbacks that this user may use here and that have budget left.

    Raises Refused if the model itself may not be used.
    """
    if label not in settings.models:
        raise Refused(f'There is no model "{label}". Pick another with !model.')
    if not may_use_model(settings, label, user, room):
        raise Refused(
            f'The model "{label}" is not open to you in this room. Pick another with !model.'
        )
    check_budgets(tx, settings, user, room, label)
    fallbacks = [
        each
        for each in fallback_chain(settings, label)[1:]
        if may_use_model(settings, each, user, room)
        and not why_over_budget(tx, settings, user, room, each)
    ]
    return [label, *fallbacks]

"""Decide which models a turn may use, and keep the queues in front of them."""

from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

from cornbot.config.access import fallback_chain, may_use_model
from cornbot.config.live import LiveSettings
from cornbot.config.settings import Settings
from cornbot.config.tokens import is_token_user, token_of
from cornbot.core.errors import Refused
from cornbot.core.ids import RoomId, UserId, localpart_of
from cornbot.core.turn import Model, ReadyModel
from cornbot.db import usage
from cornbot.db.database import Tx
from cornbot.runtime.fair_semaphore import ConcurrencyPermit, FairSemaphore
from cornbot.runtime.watchdog import ServerQueue

_RESET_NOTE = "The count starts again at midnight UTC."


class Executors(Protocol):
    async def ready(self, label: str) -> ReadyModel:
        """Raises ModelError. Costs no request once the model has been seen."""

    async def warm(self) -> None:
        """Get every model ready."""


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
    check_budgets(tx, settings, user, room)
    if not _has_budget(tx, settings, label):
        raise Refused(
            f"The model has used its {settings.models[label].daily_tokens:,} tokens for today "
            f"(models.{label}.daily_tokens). {_RESET_NOTE} Until then, !model picks another."
        )
    chain = fallback_chain(settings, label)
    allowed = [each for each in chain if may_use_model(settings, each, user, room)]
    return [each for each in allowed if _has_budget(tx, settings, each)]


def _has_budget(tx: Tx, settings: Settings, label: str) -> bool:
    budget = settings.models[label].daily_tokens
    return not budget or usage.spent(tx, model=label).tokens < budget


def check_budgets(tx: Tx, settings: Settings, user: UserId | None, room: RoomId | None) -> None:
    """Raise Refused if the user or the room has no budget left."""
    if user and is_token_user(user):
        budget = token_of(settings, user).daily_tokens
        if budget and usage.spent(tx, user=user).tokens >= budget:
            raise Refused(
                f"This program has used its {budget:,} tokens for today "
                f"(http.tokens.{localpart_of(user)}.daily_tokens). {_RESET_NOTE}"
            )
    budget = settings.limits.daily_tokens_per_user
    if user and budget and usage.spent(tx, user=user).tokens >= budget:
        raise Refused(
            f"You have used your {budget:,} tokens for today (limits.daily_tokens_per_user). "
            + _RESET_NOTE
        )
    budget = settings.rooms[room].daily_tokens if room and room in settings.rooms else None
    if budget and usage.spent(tx, room=room).tokens >= budget:
        raise Refused(
            f"This room has used its {budget:,} tokens for today (its daily_tokens). {_RESET_NOTE}"
        )


class Models:
    """The configured models, with the state that all turns share."""

    def __init__(self, settings: LiveSettings, executors: Executors) -> None:
        self._settings = settings
        self._executors = executors
        self._slots: defaultdict[str, FairSemaphore] = defaultdict(FairSemaphore)
        self._queues: defaultdict[tuple[str, str | None], ServerQueue] = defaultdict(list)
        self.largest_context = 4096
        """How many tokens of history to read while the model of a turn is still unknown."""

    async def warm(self) -> None:
        await self._executors.warm()

    async def ready(self, label: str) -> ReadyModel:
        model = await self._executors.ready(label)
        self.largest_context = max(self.largest_context, model.context_tokens)
        return model

    def permit(
        self, label: str, owner: str, on_wait: Callable[[], None] = lambda: None
    ) -> ConcurrencyPermit:
        """Return a permit under `max_concurrent`. It calls `on_wait` if it has to wait."""
        model = self._settings.current.models.get(label)
        self._slots[label].limit = model.max_concurrent if model else None
        return ConcurrencyPermit(self._slots[label], owner, on_wait)

    def server_queue(self, model: Model) -> ServerQueue:
        """Return the open requests to the model's server, which other models may share."""
        return self._queues[model.provider, model.base_url]

    def retries(self, label: str) -> int:
        model = self._settings.current.models.get(label)
        return model.retries if model else 0

"""The objects that the built-in HTTP handlers share."""

from collections.abc import Callable
from dataclasses import dataclass

from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.health import Health
from cornbot.core.operator_event_bus import EventBus
from cornbot.core.run_types import RunRequest
from cornbot.db.interface import Database
from cornbot.feature_set import FeatureSet
from cornbot.runtime.run_lifecycle import RunHandle


@dataclass(frozen=True, slots=True)
class Backend:
    """The part of the application that the routes for threads, runs and monitoring need."""

    settings: LiveSettings
    db: Database
    clock: Clock
    event_bus: EventBus
    health: Health
    start: Callable[[RunRequest], RunHandle]
    """Starts a run, which goes on even if its client disconnects."""
    features: FeatureSet

"""What the API's routes work with."""

from collections.abc import Callable
from dataclasses import dataclass

from cornbot.config.live import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.event_bus import EventBus
from cornbot.core.health import Health
from cornbot.core.run import RunRequest
from cornbot.db.database import Database
from cornbot.feature import FeatureSet
from cornbot.runtime.runtime import RunHandle


@dataclass(frozen=True, slots=True)
class Backend:
    settings: LiveSettings
    db: Database
    clock: Clock
    event_bus: EventBus
    health: Health
    start: Callable[[RunRequest], RunHandle]
    """The run belongs to the runtime, and goes on when its request is gone."""
    features: FeatureSet

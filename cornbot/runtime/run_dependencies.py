"""What a run is given: the objects that all runs share, and its caller's callbacks."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from cornbot.config.live_settings import LiveSettings
from cornbot.core.async_tasks import gather_all
from cornbot.core.clock import Clock
from cornbot.core.operator_event_bus import EventBus
from cornbot.core.run_types import Run
from cornbot.core.session_types import Session
from cornbot.db.interface import Database, Tx
from cornbot.feature import TurnAdditions, TurnContext
from cornbot.feature_set import FeatureSet
from cornbot.runtime.shared_model_state import Models

BackfillCallback = Callable[[Session], Awaitable[None]]
CommitCallback = Callable[[Tx, Run], None]


@dataclass(slots=True)
class Environment:
    """The objects that all runs of a process share."""

    settings: LiveSettings
    db: Database
    clock: Clock
    event_bus: EventBus
    models: Models
    features: FeatureSet = field(default_factory=FeatureSet)


@dataclass(frozen=True, slots=True)
class RunOptions:
    """The options that a run's caller passes. `Runtime.start` describes the fields."""

    backfill: BackfillCallback | None = None
    on_commit: CommitCallback | None = None
    from_gateway: TurnAdditions | None = None


class RunExtensions:
    """Calls both the caller's callbacks and the hooks of the features that run in this process."""

    def __init__(self, features: FeatureSet, options: RunOptions) -> None:
        self._features = features
        self._options = options
        on_worker = options.from_gateway is not None
        self._local = features.select(needs_gateway=False) if on_worker else features

    async def prepare_history(self, session: Session) -> None:
        """Fill in the session's missing history, from the room and from the features."""
        backfill = [self._options.backfill(session)] if self._options.backfill else []
        await gather_all(*backfill, self._local.prepare_history(session))

    async def turn_additions(self, turn: TurnContext) -> TurnAdditions:
        return await self._local.turn_additions(turn) + (
            self._options.from_gateway or TurnAdditions()
        )

    def on_commit(self, tx: Tx, run: Run) -> None:
        """Call this in the transaction that ends the run."""
        if self._options.on_commit:
            self._options.on_commit(tx, run)
        self._features.on_run_end(tx, run)

"""The shared objects that every feature is given when it is created."""

from dataclasses import dataclass, field

from cornbot.alias_resolved_settings import EffectiveSettings
from cornbot.chat.backfill import Backfill
from cornbot.config.live_settings import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.health import Health
from cornbot.core.ids import UserId
from cornbot.core.operator_event_bus import EventBus
from cornbot.db.interface import Database
from cornbot.feature_set import FeatureSet
from cornbot.matrix.client import Client
from cornbot.matrix.crypto import Crypto
from cornbot.matrix.history_reader import HistoryReader
from cornbot.matrix.outbox import Outbox
from cornbot.media.decoding import DecodingBudget
from cornbot.runtime.run_dependencies import Environment
from cornbot.runtime.runtime import Runtime


@dataclass(frozen=True, slots=True)
class MatrixContext:
    """The objects that exist once the bot has logged in."""

    client: Client
    crypto: Crypto
    reader: HistoryReader
    outbox: Outbox
    backfill: Backfill


@dataclass(slots=True)
class AppContext:
    """The settings, database, runtime and other objects that one process shares."""

    settings: LiveSettings
    effective_settings: EffectiveSettings
    db: Database
    clock: Clock
    event_bus: EventBus
    health: Health
    features: FeatureSet
    env: Environment
    runtime: Runtime
    worker_name: str | None = None
    """The name given to `cornbot worker --name`, if this process is such a worker."""
    beside_daemon: bool = False
    """True in a read-only CLI command, which must not disturb a daemon that may be running."""
    logged_in: MatrixContext | None = None
    decoders: DecodingBudget = field(default_factory=DecodingBudget)

    @property
    def bot(self) -> UserId:
        return self.settings.current.matrix.user_id

    @property
    def matrix(self) -> MatrixContext:
        """The Matrix objects, which exist only after the bot has logged in.

        Use them in chat commands, `matrix_jobs`, `prepare_input` and other code that serves a room.
        Do not use them elsewhere: the HTTP API starts before the login, and a worker never logs in.
        """
        assert self.logged_in, "This process has not logged in to Matrix."
        return self.logged_in

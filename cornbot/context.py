"""The built pieces, as a feature's wiring sees them."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cornbot.chat.backfill import Backfill
from cornbot.chat.hooks import Hooks
from cornbot.config.live import LiveSettings
from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.event_bus import EventBus
from cornbot.core.health import Health
from cornbot.core.ids import UserId
from cornbot.core.protocols import ContextSource
from cornbot.core.supervisor import Job
from cornbot.db.database import Database, Tx
from cornbot.matrix.client import Client
from cornbot.matrix.crypto import Crypto
from cornbot.matrix.history_reader import HistoryReader
from cornbot.matrix.outbox import Outbox
from cornbot.providers.registry import ExecutorRegistry
from cornbot.runtime.environment import Environment
from cornbot.runtime.runtime import Runtime
from cornbot.settings_keeper import SettingsKeeper

if TYPE_CHECKING:
    from cornbot.features.archive.search_index import SearchIndex
    from cornbot.routes import Route


@dataclass(slots=True)
class Parts:
    """What needs no homeserver. A worker has only this."""

    settings: LiveSettings
    keeper: SettingsKeeper
    db: Database
    clock: Clock
    event_bus: EventBus
    health: Health
    executors: ExecutorRegistry
    env: Environment
    """Holds the runtime's hooks: `workspaces`, `histories`, `contexts`, `endings`."""
    runtime: Runtime
    cleanup: AsyncExitStack
    """Unwound after the services have stopped, and before the database closes."""
    services: list[Job] = field(default_factory=list)
    """Run from before the login until after the drain. One that raises is restarted."""
    routes: "list[Route]" = field(default_factory=list)
    reloaders: list[Callable[[Settings], Awaitable[None]]] = field(default_factory=list)
    """Called with the old settings, once the new ones are in force."""
    before_sync: list[Callable[[], Awaitable[None]]] = field(default_factory=list)
    lent: list[ContextSource] = field(default_factory=list)
    """Those of `env.contexts` that only a gateway has, and so lends to its workers' turns."""
    index: "SearchIndex | None" = None
    """The vault's search index."""
    count_workers: Callable[[Tx], int] | None = None
    """Set on a gateway that has workers."""
    worker: str | None = None
    """The name that this process was given, if it is a worker."""


@dataclass(slots=True)
class ChatParts:
    """What exists once the bot has logged in."""

    bot: UserId
    client: Client
    crypto: Crypto
    reader: HistoryReader
    outbox: Outbox
    backfill: Backfill
    hooks: Hooks
    services: list[Job] = field(default_factory=list)
    """Run from the end of the first sync until after the drain."""

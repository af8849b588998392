"""What every run works with."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from cornbot.config.live import LiveSettings
from cornbot.core.clock import Clock
from cornbot.core.event_bus import EventBus
from cornbot.core.protocols import ContextSource, History, Workspaces
from cornbot.core.run import Run
from cornbot.core.session import Session
from cornbot.db.database import Database, Tx
from cornbot.runtime.models import Models

Ending = Callable[[Tx, Run], None]


@dataclass(slots=True)
class Environment:
    settings: LiveSettings
    db: Database
    clock: Clock
    event_bus: EventBus
    models: Models
    workspaces: Workspaces | None = None
    histories: list[History] = field(default_factory=list)
    contexts: list[ContextSource] = field(default_factory=list)
    endings: list[Ending] = field(default_factory=list)
    """Run inside the transaction that ends a run, unless a crash is what ended it."""

    async def prepare_history(self, session: Session) -> None:
        """Let every source finish, then raise the first failure."""
        sources = (source.prepare(session) for source in self.histories)
        for outcome in await asyncio.gather(*sources, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

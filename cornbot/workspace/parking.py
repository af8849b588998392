"""Tells a stopping daemon when its remaining turns are not worth waiting for."""

from cornbot.core.clock import Clock
from cornbot.store import activity
from cornbot.store.database import Database

_CHECK_S = 0.25


async def until_only_waiting(db: Database, clock: Clock) -> None:
    """A turn that waits for an operator or its workspace loses nothing by being cut."""
    while not await db.read(activity.only_waiting):
        await clock.sleep(_CHECK_S)

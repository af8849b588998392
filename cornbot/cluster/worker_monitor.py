"""The gateway's watch over its workers."""

import logging
from functools import partial

from cornbot.cluster import queries
from cornbot.db.database import Tx
from cornbot.db.postgres import PostgresDatabase, jobs
from cornbot.runtime.environment import Environment

log = logging.getLogger(__name__)
_EVERY_S = 5


async def monitor_workers(env: Environment, db: PostgresDatabase) -> None:
    """For ever: pass their events on, clear away what dead ones left, and say how many live."""
    lease_s, known = env.settings.current.storage.lease_s, None
    with db.overheard.listen(env.event_bus.emit):
        while True:
            workers = await db.write(partial(_sweep, lease_s=lease_s))
            if workers != known and workers:
                log.info("Workers running: %d", workers)
            elif workers != known:
                log.warning("No worker is running, so turns wait. Start `cornbot worker`.")
            known = workers
            await env.clock.sleep(_EVERY_S)


def _sweep(tx: Tx, lease_s: float) -> int:
    queries.remove_ended(tx)
    jobs.remove_ended(tx)
    return jobs.living_workers(tx, lease_s)

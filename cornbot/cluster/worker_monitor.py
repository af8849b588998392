"""A gateway job that counts live workers, relays their events, and deletes finished jobs."""

import logging
from functools import partial

from cornbot.cluster import remote_run_queries
from cornbot.db.interface import Tx
from cornbot.db.postgres import PostgresDatabase, job_queue
from cornbot.runtime.run_dependencies import Environment

log = logging.getLogger(__name__)
_EVERY_S = 5


async def monitor_workers(env: Environment, db: PostgresDatabase) -> None:
    """Emit the workers' events, delete the jobs of ended runs, and log how many workers run."""
    lease_s, last_count = env.settings.current.storage.lease_s, None
    with db.overheard.listen(env.event_bus.emit):
        while True:
            workers = await db.write(partial(_clean_up_and_count_workers, lease_s=lease_s))
            if workers != last_count and workers:
                log.info("Workers running: %d", workers)
            elif workers != last_count:
                log.warning("No worker is running, so turns wait. Start `cornbot worker`.")
            last_count = workers
            await env.clock.sleep(_EVERY_S)


def _clean_up_and_count_workers(tx: Tx, lease_s: float) -> int:
    remote_run_queries.remove_ended(tx)
    job_queue.remove_ended(tx)
    return job_queue.count_live_workers(tx, lease_s)

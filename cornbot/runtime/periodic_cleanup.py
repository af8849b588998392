"""Fail the runs of processes that have died, and delete old run logs."""

import logging

from cornbot.db import outbox, runs, transcript
from cornbot.runtime.run_dependencies import Environment

log = logging.getLogger(__name__)
_DAY_S = 86400
_PRUNE_EVERY_S = 600
_BATCH = 100


async def fail_abandoned_runs(env: Environment, *, every: bool) -> None:
    """Fail the runs whose lease has expired. If `every` is true, fail every unfinished run."""
    if count := await env.db.write(lambda tx: runs.interrupt_expired(tx, every=every)):
        log.info("Ended %d run(s) whose process had stopped", count)


async def prune(env: Environment) -> None:
    """Delete old run logs, input that never entered a transcript, and old records of edits."""
    age = env.settings.current.storage.run_log_days * _DAY_S
    # In batches, so that a turn never waits long for the database.
    while await env.db.write(lambda tx: runs.prune(tx, tx.now - age, _BATCH)) == _BATCH:
        pass
    await env.db.write(lambda tx: transcript.prune_pending(tx, tx.now - _DAY_S))
    await env.db.write(lambda tx: outbox.prune_edits(tx, tx.now - 30 * _DAY_S))


async def clean_up_periodically(env: Environment) -> None:
    pruned_at = None
    while True:
        if pruned_at is None or env.clock.monotonic() - pruned_at > _PRUNE_EVERY_S:
            await prune(env)
            pruned_at = env.clock.monotonic()
        await env.clock.sleep(env.settings.current.storage.lease_s / 2)
        await fail_abandoned_runs(env, every=False)

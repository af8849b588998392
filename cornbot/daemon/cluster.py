"""Wiring for a gateway whose turns are run by workers."""

from functools import partial

from cornbot.cluster import worker_monitor
from cornbot.cluster.remote_run import RemoteRun
from cornbot.context import Parts
from cornbot.daemon.postgres_roles import SharedDatabase
from cornbot.db.postgres import jobs
from cornbot.runtime.runtime import Runtime


def install_gateway(parts: Parts) -> None:
    """It replaces the runtime, so it comes ahead of every feature that starts runs."""
    db, lease_s = parts.db, parts.settings.current.storage.lease_s
    assert isinstance(db, SharedDatabase) and db.leader_lock
    parts.runtime = Runtime(parts.env, lambda env, request: RemoteRun(env, db, request, parts.lent))
    parts.count_workers = partial(jobs.living_workers, lease_s=lease_s)
    parts.before_sync.append(db.leader_lock.confirm)
    parts.services.append(partial(worker_monitor.monitor_workers, parts.env, db))

"""Run a command's work in the daemon if there is one, and otherwise in the command's process."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.core.errors import StorageError
from cornbot.core.ids import Json
from cornbot.db import daemon_requests
from cornbot.db.cli_connection import open_for_command
from cornbot.db.daemon_requests import OnProgress
from cornbot.db.state_lock import FolderInUse, state_lock

_LOCK_WAIT_S = 900
_MIGRATION_WAIT_S = 10


async def run_in_daemon_or_here(
    settings: Settings,
    clock: Clock,
    kind: str,
    arguments: Json,
    on_progress: OnProgress,
    run_here: Callable[[], Awaitable[None]],
) -> None:
    """Have the work done by the process that holds the state lock.

    In the daemon, a job must call `daemon_requests.serve` for this `kind`. `run_here` does the
    same work under `open_exclusive_database`, which raises FolderInUse if the lock is taken.
    """
    storage, started = settings.storage, clock.monotonic()
    # With PostgreSQL the gateway is asked first, as this machine may be unable to do the work.
    if not storage.database_url:
        with suppress(FolderInUse):
            return await run_here()
    has_exited = (lambda: False) if storage.database_url else partial(_is_unlocked, storage.dir)
    while True:
        try:
            async with open_for_command(storage, clock) as db:
                if await daemon_requests.ask(db, clock, kind, arguments, on_progress, has_exited):
                    return None
        except StorageError:
            # A daemon that has only just taken the lock may still be creating its tables.
            if clock.monotonic() - started > _MIGRATION_WAIT_S:
                raise
            await clock.sleep(0.5)
            continue
        try:
            return await run_here()
        except FolderInUse:
            # The lock is held by a daemon that is still starting, or by another command.
            if clock.monotonic() - started > _LOCK_WAIT_S:
                raise


def _is_unlocked(folder: Path) -> bool:
    with suppress(FolderInUse), state_lock(folder):
        return True
    return False

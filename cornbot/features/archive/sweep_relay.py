"""Asking for a sweep through PostgreSQL, where the gateway may be on another machine."""

from dataclasses import asdict
from functools import partial

from cornbot.core.clock import Clock
from cornbot.core.errors import CornbotError
from cornbot.core.ids import new_id
from cornbot.db.database import Database
from cornbot.features.archive import sweep_requests
from cornbot.features.archive.sweep_progress import Report, Sweep, SweepProgress

_TAKEN_WITHIN_S = 5
_ANSWERED_WITHIN_S = 3600


async def serve_relayed(db: Database, sweep: Sweep) -> None:
    with db.signals.listen(sweep_requests.TOPIC) as asked:
        while True:
            asked.clear()
            for request, dry_run in await db.write(sweep_requests.take):
                steps: list[SweepProgress] = []
                failure = None
                try:
                    await sweep(steps.append, dry_run)
                except CornbotError as error:
                    failure = str(error)
                said = {"steps": [asdict(step) for step in steps], "error": failure}
                await db.write(partial(sweep_requests.answer, request=request, said=said))
            await asked.wait()


async def relay_sweep(db: Database, clock: Clock, report: Report, dry_run: bool) -> bool:
    """Returns False if no gateway takes it up."""
    request = new_id("sweep")
    with db.signals.listen(request) as answered:
        await db.write(lambda tx: sweep_requests.add(tx, request, dry_run))
        for _ in range(_ANSWERED_WITHIN_S // _TAKEN_WITHIN_S):
            await clock.wait(answered, _TAKEN_WITHIN_S)
            answered.clear()
            if said := await db.write(lambda tx: sweep_requests.collect(tx, request)):
                for step in said["steps"]:
                    report(SweepProgress(**step))
                if said["error"]:
                    raise CornbotError(said["error"])
                return True
            if await db.write(lambda tx: sweep_requests.withdraw_untaken(tx, request)):
                return False
    raise CornbotError("The gateway has not finished the sweep in an hour. Its log says why.")

"""Do the work of `cornbot forget`, whether or not the daemon is running."""

from cornbot.config.settings import Settings
from cornbot.core.clock import Clock
from cornbot.daemon.open_state import open_exclusive_app
from cornbot.daemon.run_in_daemon import run_in_daemon_or_here
from cornbot.features.personal_data.data_erasure import Subject, id_of
from cornbot.features.personal_data.feature import FORGET_REQUEST, PersonalData


async def forget(settings: Settings, clock: Clock, subject: Subject) -> None:
    """Have the daemon erase the subject, or do it in this process if no daemon is running."""

    async def run_here() -> None:
        async with open_exclusive_app(settings, clock) as app:
            await app.features.get(PersonalData).eraser.forget(subject)

    arguments = {"id": id_of(subject)}
    await run_in_daemon_or_here(
        settings, clock, FORGET_REQUEST, arguments, lambda _: None, run_here
    )

"""`cornbot forget`: erase a person or a room."""

from pathlib import Path

import click

from cornbot.cli.options import config_option
from cornbot.core.errors import CornbotError
from cornbot.core.printable_text import printable


@click.command("forget")
@config_option
@click.option("--yes", "-y", is_flag=True, help="Erase without asking.")
@click.argument("user_or_room")
def command(config: Path | None, yes: bool, user_or_room: str) -> None:
    """Erase everything stored about a person or a room. The bot may be running.

    This cannot be undone. If it is interrupted, run it again.
    """
    import asyncio

    from cornbot.config import load_settings
    from cornbot.core.clock import Clock
    from cornbot.daemon.forget_request import forget
    from cornbot.daemon.open_state import open_for_reading
    from cornbot.db.state_folder_owner import restoring_owner
    from cornbot.features.personal_data import forget_preview
    from cornbot.features.personal_data.data_erasure import Subject, id_of

    settings, clock = load_settings(config, storage_only=True), Clock()

    async def preview() -> tuple[Subject, dict[str, int]]:
        async with open_for_reading(settings, clock) as app:
            subject = await forget_preview.parse_subject(app, user_or_room)
            return subject, await forget_preview.count_stored(app, subject)

    with restoring_owner(settings):
        subject, counts = asyncio.run(preview())
        name = printable(id_of(subject))
        click.echo(f"Stored about {name}:" if counts else f"No messages of {name} are stored.")
        for kind, count in counts.items():
            click.echo(f"  {kind.replace('_', ' ')}: {count:,}")
        if not yes and not _confirm("Erase it, with everything that was made from it?"):
            raise CornbotError("Nothing was erased. Answer yes, or pass --yes.")
        asyncio.run(forget(settings, clock, subject))
    click.echo(f"Erased {name}. These are out of cornbot's reach:")
    for place in forget_preview.out_of_reach(settings, subject):
        click.echo(f"  - {printable(place)}")


def _confirm(question: str) -> bool:
    try:
        return click.confirm(question)
    except click.Abort:
        click.echo()
        return False

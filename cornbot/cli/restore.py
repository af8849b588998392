"""`cornbot restore`: restore a backup."""

from pathlib import Path

import click

from cornbot.cli.options import config_option
from cornbot.core.printable_text import printable


@click.command("restore")
@config_option
@click.option("--replace", is_flag=True, help="Move aside the state that is already there.")
@click.argument("source", metavar="IN", type=click.Path(path_type=Path, readable=False))
def command(config: Path | None, source: Path, replace: bool) -> None:
    """Put the backup IN into the state folder. The bot must be stopped."""
    import asyncio

    from cornbot.config import load_settings
    from cornbot.core.clock import Clock
    from cornbot.db.state_restore import restore
    from cornbot.matrix.crypto.device_setup import mark_restored

    settings = load_settings(config, storage_only=True)
    clock = Clock()
    restored = restore(
        settings,
        source,
        clock.now(),
        lambda state: asyncio.run(mark_restored(state, clock)),
        replace=replace,
    )
    created_at = printable(restored.manifest.created_at)
    click.echo(f"Restored the backup of {created_at} into {settings.storage.dir}.")
    if restored.set_aside:
        click.echo(f"What was there is in {restored.set_aside}. Delete it once the bot works.")
    click.echo("Start the bot on this machine only: two copies of one device break encryption.")

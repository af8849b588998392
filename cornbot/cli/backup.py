"""`cornbot backup`."""

from pathlib import Path

import click

from cornbot.cli.options import config_option


@click.command()
@config_option
@click.argument("out", type=click.Path(path_type=Path, readable=False))
def command(config: Path | None, out: Path) -> None:
    """Copy all state to the file or folder OUT, even while the bot runs.

    The copy holds the bot's keys and every conversation. The configuration is not in it.
    """
    from cornbot.config import load_settings
    from cornbot.core.clock import Clock
    from cornbot.store.backup import back_up

    written = back_up(load_settings(config, storage_only=True), out, Clock().now())
    click.echo(f"Wrote {written} ({written.stat().st_size / 2**20:.1f} MiB).")

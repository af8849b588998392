"""`cornbot backup`: copy all state to one file."""

from pathlib import Path

import click

from cornbot.cli.options import config_option


@click.command("backup")
@config_option
@click.argument("out", type=click.Path(readable=False))
def command(config: Path | None, out: str) -> None:
    """Copy all state to the file or folder OUT, even while the bot runs.

    The copy holds the bot's keys and every conversation. The configuration is not in it.
    """
    from cornbot.config import load_settings
    from cornbot.core.clock import Clock
    from cornbot.db.state_backup import back_up

    settings = load_settings(config, storage_only=True)
    if out.endswith("/"):
        Path(out).mkdir(mode=0o700, parents=True, exist_ok=True)
    written = back_up(settings, Path(out), Clock().now())
    click.echo(f"Wrote {written} ({written.stat().st_size / 2**20:.1f} MiB).")

"""`cornbot reset-identity`: replace the bot's encryption identity."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cornbot.cli.options import config_option
from cornbot.core.printable_text import printable

if TYPE_CHECKING:
    from cornbot.config.settings import Settings


@click.command("reset-identity")
@config_option
@click.option("--yes", is_flag=True, help="Do not ask first.")
def command(config: Path | None, yes: bool) -> None:
    """Replace the bot's encryption identity and recovery key.

    Use it when the recovery key is lost or has leaked. Stop the daemon first.
    """
    import asyncio

    from cornbot.config import load_settings
    from cornbot.db.state_folder_owner import restoring_owner
    from cornbot.db.state_lock import state_lock
    from cornbot.matrix.crypto.recovery_key import FILE_NAME

    settings = load_settings(config)
    with restoring_owner(settings), state_lock(settings.storage.dir):
        if not yes:
            click.confirm(
                f"This replaces the identity, the recovery key and the key backup of "
                f"{settings.matrix.user_id}. Clients will warn that its identity has changed, and "
                "room keys that only a lost recovery key could open are gone for good. Go on?",
                abort=True,
            )
        asyncio.run(_reset(settings))
    click.echo(
        f"The identity is replaced. The new recovery key is in {settings.storage.dir / FILE_NAME}; "
        "keep a copy somewhere else."
    )
    if settings.matrix.recovery_key:
        click.echo("Set matrix.recovery_key to it: the old key no longer works.")


async def _reset(settings: "Settings") -> None:
    from cornbot.core.clock import Clock
    from cornbot.matrix import login
    from cornbot.matrix.crypto.identity_reset import reset_identity

    def show_link(link: str) -> None:
        click.echo(f"Open this link, log in as {settings.matrix.user_id} and approve the reset:")
        click.echo(f"  {printable(link)}")

    client = await login.connect(settings.matrix, settings.storage.dir, Clock(), wait=False)
    try:
        await reset_identity(client, settings.matrix, settings.storage.dir, show_link)
    finally:
        await client.close()

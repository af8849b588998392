"""`cornbot init`: write a first configuration."""

import os
import shlex
from pathlib import Path
from typing import Any

import click

from cornbot.cli.options import config_option

_SECRET_FILE = click.File("rb")


@click.command("init")
@config_option
@click.option("--user-id", metavar="@BOT:SERVER", help="The bot's account.")
@click.option("--homeserver", metavar="URL", help="Default: found through .well-known.")
@click.option("--password-file", type=_SECRET_FILE, help="Holds the password; - is stdin.")
@click.option("--access-token-file", type=_SECRET_FILE, help="In place of a password.")
@click.option("--registration-token-file", type=_SECRET_FILE, help="Create the account with it.")
@click.option(
    "--shared-secret-file",
    type=_SECRET_FILE,
    help="Create the account with Synapse's registration_shared_secret, which is not stored.",
)
@click.option("--name", help="Set the bot's display name.")
@click.option("--avatar", metavar="FILE", help="Set its avatar: a picture, corn, or none.")
@click.option("--operator", "operators", metavar="ID", multiple=True, help="Your own Matrix id.")
@click.option("--user", "users", metavar="ID", multiple=True, help="Someone else who may chat.")
@click.option("--provider", help="ollama, anthropic, openai, or an installed executor.")
@click.option("--model", metavar="NAME", help="As the provider calls it.")
@click.option("--base-url", metavar="URL", help="Default: the provider's own.")
@click.option("--api-key-file", type=_SECRET_FILE, help="Holds the provider's key.")
@click.option(
    "--daily-tokens", type=click.IntRange(0), metavar="N", help="A daily budget; 0 is none."
)
@click.option("--console/--no-console", default=None, help="Serve the console on loopback.")
@click.option("--time-zone", metavar="ZONE", help="Such as Europe/Berlin.")
@click.option("--memory/--no-memory", default=None, help="Remember conversations. Default: on.")
@click.option("--web/--no-web", default=None, help="Read links and web pages. Default: off.")
@click.option("--searxng-url", metavar="URL", help="Search the web with this SearXNG server.")
@click.option("--offline", is_flag=True, help="Do not try the homeserver, account or model.")
@click.option("--force", is_flag=True, help="Replace the file, keeping the old one as .old.")
def command(config: Path | None, force: bool, **flags: Any) -> None:
    """Write a configuration, trying each answer first.

    It asks for what the flags leave out. Given the account, its secret, an operator, the provider
    and the model, it asks nothing. The file goes to $XDG_CONFIG_HOME/cornbot/config.toml, unless
    --config or $CORNBOT_CONFIG names another.
    """
    from cornbot.cli.wizard.config_file import check_target
    from cornbot.cli.wizard.flags import Flags
    from cornbot.cli.wizard.steps import run_wizard
    from cornbot.config.loading import SYSTEM_CONFIG, find_config, user_config

    named = config or os.environ.get("CORNBOT_CONFIG")
    path = (find_config(config) if named else user_config()).absolute()
    check_target(path, force=force)
    system = path == SYSTEM_CONFIG and "STATE_DIRECTORY" not in os.environ
    settings = run_wizard(Flags(**flags), path, system=system)

    by_hand = shlex.join(["cornbot", "run", "--config", str(path)])
    start = "systemctl enable --now cornbot" if system else by_hand
    click.echo(f"\nWrote {path}. Start the bot with:\n\n    {start}\n")
    click.echo(f"Then invite {settings.matrix.user_id} to a room, and say hello.")
    click.echo(
        "Its first start writes recovery-key.txt in the state folder: keep a copy elsewhere."
    )
    if settings.http:
        place = path.parent / "credentials/http.token" if system else path
        click.echo(
            f"The console will be at http://{settings.http.listen}/; its token is in {place}."
        )

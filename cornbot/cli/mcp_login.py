"""`cornbot mcp-login`: sign in to an MCP server that needs OAuth."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cornbot.cli.options import config_option
from cornbot.core.printable_text import printable

if TYPE_CHECKING:
    from cornbot.config.settings import Settings


@click.command("mcp-login")
@config_option
@click.option("--logout", is_flag=True, help="Delete and revoke the stored tokens instead.")
@click.argument("workspace")
@click.argument("server")
def command(config: Path | None, logout: bool, workspace: str, server: str) -> None:
    """Sign in to an MCP server that needs OAuth.

    SERVER is its name in the workspace's .mcp.json. Run this on the machine that hosts the
    workspace. It needs no browser there, and the bot may be running.
    """
    import asyncio

    from cornbot.db.state_folder_owner import restoring_owner
    from cornbot.features.workspaces.mcp import oauth

    settings = _host_settings(config, workspace)
    entry, state_dir = oauth.find_server(settings, workspace, server), settings.storage.dir
    with restoring_owner(settings):
        if logout:
            revoked = asyncio.run(oauth.sign_out(state_dir, workspace, entry))
            click.echo("Signed out." if revoked else "Signed out. The server revoked no token.")
            return
        asyncio.run(oauth.sign_in(state_dir, workspace, entry, _ask_for_address))
    click.echo("Signed in. The bot connects within five minutes, or on !workspace restart.")


def _host_settings(config: Path | None, workspace: str) -> "Settings":
    """Load the settings with the state folder of the process that hosts the workspace."""
    from cornbot.config import find_config, load_settings
    from cornbot.config.systemd_unit_reader import WORKER_UNIT, unit_for

    path = find_config(config)
    settings = load_settings(path, storage_only=True)
    table, unit = settings.workspaces.get(workspace), unit_for(path, os.environ, WORKER_UNIT)
    if not (table and table.worker and unit and unit.state_folders):
        return settings
    environ = {**os.environ, "STATE_DIRECTORY": unit.state_folders[0].replace("%i", table.worker)}
    return load_settings(path, environ=environ, storage_only=True)


def _ask_for_address(link: str) -> str:
    click.echo(f"Open this link in a browser on any machine, and sign in:\n\n  {printable(link)}\n")
    click.echo("The browser then fails to load a page on 127.0.0.1. That is expected.")
    return str(click.prompt("Paste the address of that page"))

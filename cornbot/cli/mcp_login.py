"""`cornbot mcp-login`: sign in to an MCP server that needs OAuth."""

from pathlib import Path

import click

from cornbot.cli.options import config_option
from cornbot.core.log_context import printable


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

    from cornbot.config import load_settings
    from cornbot.db.chown import restoring_owner
    from cornbot.features.workspaces.mcp import oauth

    settings = load_settings(config, storage_only=True)
    entry, state_dir = oauth.find_server(settings, workspace, server), settings.storage.dir
    with restoring_owner(settings):
        if logout:
            revoked = asyncio.run(oauth.sign_out(state_dir, workspace, entry))
            click.echo("Signed out." if revoked else "Signed out. The server revoked no token.")
            return
        asyncio.run(oauth.sign_in(state_dir, workspace, entry, _ask_for_address))
    click.echo("Signed in. The bot connects within five minutes, or on !workspace restart.")


def _ask_for_address(link: str) -> str:
    click.echo(f"Open this link in a browser on any machine, and sign in:\n\n  {printable(link)}\n")
    click.echo("The browser then fails to load a page on 127.0.0.1. That is expected.")
    return str(click.prompt("Paste the address of that page"))

"""`cornbot run`: run the daemon."""

from pathlib import Path

import click

from cornbot.cli.options import checked_settings, config_option, log_level_option
from cornbot.cli.startup_tuning import startup


@click.command("run")
@config_option
@log_level_option
def command(config: Path | None) -> None:
    """Run the bot.

    SIGTERM finishes or parks the running turns, then exits. SIGHUP reloads the configuration.
    """
    with startup():
        import asyncio

        from cornbot.config import find_config
        from cornbot.core.clock import Clock

        path = find_config(config)
        settings = checked_settings(path)

        from cornbot.app import import_features
        from cornbot.daemon.gateway import Gateway
        from cornbot.daemon.service_runner import run_as_service

        import_features()

    async def serve() -> None:
        clock = Clock()
        await run_as_service(Gateway(settings, clock), lambda: checked_settings(path), clock)

    asyncio.run(serve())

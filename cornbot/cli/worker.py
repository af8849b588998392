"""`cornbot worker`: run turns for a gateway."""

import re
from pathlib import Path

import click

from cornbot.cli.options import checked_settings, config_option, log_level_option
from cornbot.cli.startup_tuning import startup
from cornbot.core.errors import ConfigError


@click.command("worker")
@config_option
@click.option("--name", help='Host the workspaces whose settings say worker = "NAME".')
@click.option(
    "--concurrency",
    type=click.IntRange(min=1),
    default=100,
    show_default=True,
    help="The most turns to run at once.",
)
@log_level_option
def command(config: Path | None, name: str | None, concurrency: int) -> None:
    """Run turns for a gateway on PostgreSQL.

    SIGTERM finishes the running turns or returns them to the queue, then exits. SIGHUP reloads the
    configuration, which needs no Matrix password or token.
    """
    if name is not None and not re.fullmatch(r"[\w.-]{1,64}", name):
        raise ConfigError("--name takes up to 64 letters, digits, dots, - and _.")

    with startup():
        import asyncio
        from functools import partial

        from cornbot.config import find_config
        from cornbot.core.clock import Clock

        load = partial(checked_settings, find_config(config), worker=True)
        settings = load()

        from cornbot.app import import_features
        from cornbot.daemon.service_runner import run_as_service
        from cornbot.daemon.worker import Worker

        import_features()

    async def serve() -> None:
        clock = Clock()
        await run_as_service(Worker(settings, clock, name, concurrency), load, clock)

    asyncio.run(serve())

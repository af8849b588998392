"""`cornbot worker`."""

import re
from pathlib import Path

import click

from cornbot.cli.options import config_option, log_level_option
from cornbot.cli.starting import starting
from cornbot.core.errors import ConfigError


@click.command()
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

    SIGTERM finishes the turns in hand or gives them back, then exits. SIGHUP reloads the
    configuration, which needs no Matrix password or token.
    """
    if name is not None and not re.fullmatch(r"[\w.-]{1,64}", name):
        raise ConfigError("--name takes up to 64 letters, digits, dots, - and _.")

    with starting():
        import asyncio
        from functools import partial

        from cornbot.config import find_config, load_settings
        from cornbot.core.clock import Clock
        from cornbot.executors.registry import provider_problem

        path = find_config(config)
        load = partial(load_settings, path, check_model=provider_problem, worker=True)
        settings = load()
        if settings.storage.database_url is None:
            raise ConfigError(
                f"{path}: a worker needs storage.database_url, the same as its gateway's. "
                "On SQLite, `cornbot run` runs the turns itself."
            )

        from cornbot.daemon.service import run_as_service
        from cornbot.daemon.worker import Worker

    async def serve() -> None:
        clock = Clock()
        await run_as_service(Worker(settings, clock, name, concurrency), load, clock)

    asyncio.run(serve())

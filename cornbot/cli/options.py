"""The options that several subcommands share, and the loading of their settings."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from cornbot.cli.log_format import LEVELS, set_up_logging

if TYPE_CHECKING:
    from cornbot.config.settings import Settings

config_option = click.option(
    "--config",
    "-c",
    type=click.Path(path_type=Path, readable=False),
    help="The configuration file. Default: $CORNBOT_CONFIG, ./config.toml, "
    "$XDG_CONFIG_HOME/cornbot/config.toml, then /etc/cornbot/config.toml.",
)
worker_option = click.option(
    "--worker", is_flag=True, help="The file is a worker's, which has no Matrix login."
)
log_level_option = click.option(
    "--log-level",
    type=click.Choice(LEVELS, case_sensitive=False),
    default="info",
    show_default=True,
    envvar="CORNBOT_LOG_LEVEL",
    show_envvar=True,
    expose_value=False,
    callback=lambda _context, _option, level: set_up_logging(level),
    help="The least important log lines to write.",
)


def checked_settings(config: Path | None, *, worker: bool = False) -> "Settings":
    """Load the settings. Raises ConfigError if a model's provider or API key is missing."""
    from cornbot.config import load_settings
    from cornbot.providers.settings_check import provider_problem

    return load_settings(config, check_model=provider_problem, worker=worker)

"""The steps of `cornbot init` in order.

The required questions come first. The questions after those about the model are optional, so a
script that pipes in its answers may stop there.
"""

import asyncio
from contextlib import closing
from pathlib import Path

from cornbot.cli.wizard.config_file import write_configuration
from cornbot.cli.wizard.feature_questions import ask_console, ask_memory, ask_time_zone, ask_web
from cornbot.cli.wizard.flags import Flags
from cornbot.cli.wizard.matrix_questions import AccountSetup
from cornbot.cli.wizard.model_questions import ask_model
from cornbot.cli.wizard.prompts import Prompts
from cornbot.config.settings import Settings, StorageSettings
from cornbot.core.errors import ConfigError


def run_wizard(flags: Flags, path: Path, *, system: bool) -> Settings:
    """Ask the questions, create the account if it is new, and write the file."""
    _refuse_contradictions(flags)
    prompts = Prompts(interactive=not flags.are_complete)
    with asyncio.Runner() as runner, closing(AccountSetup(flags, prompts, runner)) as account:
        matrix = account.ask_account()
        access = account.ask_access(matrix.user_id)
        storage = StorageSettings(dir=Path(), vault=Path())
        settings = Settings(matrix=matrix, access=access, models={}, storage=storage)
        tables = {
            "models": {"default": ask_model(flags, prompts, runner, settings)},
            "http": ask_console(flags, prompts),
            "chat": ask_time_zone(flags, prompts),
            "memory": ask_memory(flags, prompts),
            "web": ask_web(flags, prompts, runner),
        }
        profile = account.ask_profile()
        settings = settings.model_copy(update={**tables, "matrix": account.create_if_new(matrix)})
        write_configuration(path, settings, system=system)
        account.update_profile(settings.matrix, profile)
    return settings


def _refuse_contradictions(flags: Flags) -> None:
    if flags.registration_token_file and flags.shared_secret_file:
        raise ConfigError("Give --registration-token-file or --shared-secret-file, not both.")
    if flags.creates_account and flags.access_token_file:
        raise ConfigError("A new account has no access token yet. Leave out --access-token-file.")
    if flags.offline and (flags.creates_account or flags.name or flags.avatar):
        raise ConfigError("--offline cannot create an account or set its profile. Leave it out.")
    if flags.web is False and flags.searxng_url:
        raise ConfigError("--searxng-url needs the web. Leave out --no-web.")

"""The command line, in which a module that defines `command` is the subcommand of its name."""

import importlib
import os
import pkgutil
import sys
from typing import NoReturn

import click

from cornbot.cli.logs import set_up_logging, stderr_is_journal
from cornbot.core.errors import ConfigError, CornbotError, describe_exception, main_cause
from cornbot.core.logs import printable


class _Subcommands(click.Group):
    """Imports only the subcommand that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in _modules() if self.get_command(ctx, name)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _modules():
            return None
        module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command | None = getattr(module, "command", None)
        if command:
            command.name = cmd_name
        return command


@click.group(cls=_Subcommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cornbot", message="cornbot %(version)s")
def cornbot() -> None:
    """An AI assistant for Matrix.

    Try it with `cornbot demo`, set it up with `cornbot init`, start it with `cornbot run`.
    """


def main() -> None:
    os.umask(0o077)
    set_up_logging("warning")
    try:
        cornbot.main(prog_name="cornbot")
    except Exception as error:
        _fail(main_cause(error))


def _modules() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def _fail(error: BaseException) -> NoReturn:
    if isinstance(error, CornbotError):
        message = str(error)
    elif isinstance(error, OSError) and error.strerror:
        message = f"{error.filename or 'cornbot'}: {error.strerror}."
    else:
        message = f"cornbot has met a bug; please report this line: {describe_exception(error)}"
    priority = "<3>" if stderr_is_journal() else ""
    for line in message.split("\n"):
        click.echo(priority + printable(line), err=True)
    sys.exit(2 if isinstance(error, ConfigError) else 1)

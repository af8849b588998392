"""The command line: the list of subcommands, and how an error ends the program.

Each subcommand is a module with a `command`. All of them are imported at every start, and on every
Tab, so each imports what is slow (asyncio, the settings, a feature) inside its function.
"""

import os
import sys
from typing import NoReturn

import click

from cornbot.cli import (
    backup,
    check,
    completion,
    demo,
    doctor,
    export,
    fold,
    forget,
    import_history,
    init,
    mcp_login,
    migrate,
    reindex,
    reset_identity,
    restore,
    run,
    sessions,
    usage,
    worker,
)
from cornbot.cli.log_format import set_up_logging, stderr_is_journal
from cornbot.core.errors import ConfigError, CornbotError, describe_exception, main_cause
from cornbot.core.printable_text import printable

SUBCOMMANDS = (
    backup.command,
    check.command,
    completion.command,
    demo.command,
    doctor.command,
    export.command,
    fold.command,
    forget.command,
    import_history.command,
    init.command,
    mcp_login.command,
    migrate.command,
    reindex.command,
    reset_identity.command,
    restore.command,
    run.command,
    sessions.command,
    usage.command,
    worker.command,
)


@click.group(commands=SUBCOMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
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
        _exit_with_error(main_cause(error))


def _exit_with_error(error: BaseException) -> NoReturn:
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

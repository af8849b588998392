"""The command line, run in this process to spare the time that a new one takes."""

import asyncio
import sys
from dataclasses import dataclass

from click.testing import CliRunner

from cornbot.cli import cornbot
from cornbot.core.errors import ConfigError, CornbotError


@dataclass
class Outcome:
    status: int
    text: str


async def cli(*arguments, input=None, env=None):
    def invoke():
        result = CliRunner().invoke(cornbot, list(map(str, arguments)), input=input, env=env)
        error = result.exception
        if isinstance(error, CornbotError):
            return Outcome(2 if isinstance(error, ConfigError) else 1, f"{result.output}{error}")
        if error and not isinstance(error, SystemExit):
            raise error
        return Outcome(result.exit_code, result.output)

    outcome = await asyncio.to_thread(invoke)
    sys.stdout.write(outcome.text)
    return outcome

"""`cornbot doctor`."""

import sys
from pathlib import Path

import click

from cornbot.cli.options import config_option, worker_option


@click.command()
@config_option
@worker_option
def command(config: Path | None, worker: bool) -> None:
    """Try everything that the bot needs, and say how to mend what fails.

    It is safe while the bot runs. Each model is asked for one word.
    """
    import asyncio

    from cornbot.cli.checkups.rounds import examine
    from cornbot.config import find_config, load_settings

    path = find_config(config)
    findings = asyncio.run(examine(path, load_settings(path, worker=worker), worker=worker))
    failures = sum(finding.failed for finding in findings)
    warnings = sum(finding.verdict == "warn" for finding in findings)
    click.echo(
        f"\nFailures: {failures}. Warnings: {warnings}."
        if failures or warnings
        else "\nAll is well."
    )
    sys.exit(1 if failures else 0)

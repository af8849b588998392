"""`cornbot doctor`: test everything that the bot depends on."""

import sys
from pathlib import Path

import click

from cornbot.cli.options import config_option, worker_option


@click.command("doctor")
@config_option
@worker_option
def command(config: Path | None, worker: bool) -> None:
    """Try everything that the bot needs, and say how to fix what fails.

    It is safe while the bot runs. Each model is asked for one word, and the web search and the
    embedding model get one request each.
    """
    import asyncio

    from cornbot.cli.diagnostics.runner import run_checks
    from cornbot.config import find_config, load_settings

    path = find_config(config)
    results = asyncio.run(run_checks(path, load_settings(path, worker=worker), worker=worker))
    failures = sum(result.failed for result in results)
    warnings = sum(result.status == "warn" for result in results)
    click.echo(
        f"\nFailures: {failures}. Warnings: {warnings}."
        if failures or warnings
        else "\nAll is well."
    )
    sys.exit(1 if failures else 0)

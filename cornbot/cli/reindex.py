"""`cornbot reindex`: rebuild the memory index."""

from pathlib import Path

import click

from cornbot.cli.options import checked_settings, config_option


@click.command("reindex")
@config_option
def command(config: Path | None) -> None:
    """Build the memory index from the conversations and the vault, embeddings included.

    A running daemon is asked to do it. Messages that have not changed keep their embeddings.
    """
    import asyncio

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    from cornbot.core.clock import Clock
    from cornbot.core.ids import Json
    from cornbot.daemon.open_state import open_exclusive_app
    from cornbot.daemon.run_in_daemon import run_in_daemon_or_here
    from cornbot.db.state_folder_owner import restoring_owner
    from cornbot.features.memory.feature import REINDEX_REQUEST, Memory

    settings, clock, console = checked_settings(config), Clock(), Console()
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task, steps = bar.add_task("Starting", total=None), list[Json]()

    def report(step: Json) -> None:
        steps[:] = [step]
        bar.update(task, description=step["stage"], completed=step["done"], total=step["total"])

    async def run_here() -> None:
        async with open_exclusive_app(settings, clock) as app:
            await app.features.get(Memory).reindex({}, report)

    with bar, restoring_owner(settings):
        asyncio.run(run_in_daemon_or_here(settings, clock, REINDEX_REQUEST, {}, report, run_here))
    click.echo(f"The index is complete. It holds {steps[-1]['total']:,} passages.")

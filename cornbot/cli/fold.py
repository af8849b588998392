"""`cornbot fold`: fold the segment rooms that are due into their topic rooms."""

from collections import Counter
from pathlib import Path

import click

from cornbot.cli.options import checked_settings, config_option
from cornbot.core.printable_text import printable

_LINES = {
    "due": "Would fold {room}",
    "folded": "Folded {room} into {detail}",
    "skipped": "Skipped {room}: {detail}",
    "failed": "Could not fold {room}: {detail}",
}


@click.command("fold")
@config_option
@click.option("--dry-run", is_flag=True, help="List the segments that are due, and change nothing.")
def command(config: Path | None, dry_run: bool) -> None:
    """Fold the segments that are due into their topic rooms.

    A running daemon is asked to do it. A segment that fails is left for the next sweep.
    """
    import asyncio

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    from cornbot.core.clock import Clock
    from cornbot.daemon.fold_segments_request import sweep_now
    from cornbot.db.state_folder_owner import restoring_owner
    from cornbot.features.archive.sweep_report_types import SweepProgress

    settings, counts, console = checked_settings(config), Counter[str](), Console()
    columns = TextColumn("Sweeping"), BarColumn(), MofNCompleteColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)

        def report(step: SweepProgress) -> None:
            counts[step.outcome] += 1
            room = f"{step.name} ({step.room})" if step.name else step.room
            line = _LINES[step.outcome].format(room=room, detail=step.detail)
            console.out(printable(line), highlight=False)
            bar.update(task, completed=counts.total(), total=step.total)

        with restoring_owner(settings):
            asyncio.run(sweep_now(settings, Clock(), report, dry_run))
    totals = ", ".join(f"{counts[outcome]} {outcome}" for outcome in _LINES if counts[outcome])
    click.echo(f"{totals}." if totals else "No segment is due.")
    if counts["failed"]:
        raise SystemExit(1)

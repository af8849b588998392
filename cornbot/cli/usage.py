"""`cornbot usage`: report the tokens used and their cost."""

from collections.abc import Sequence
from pathlib import Path

import click

from cornbot.cli.options import config_option
from cornbot.core.printable_text import printable

_MAX_DAYS = 36_500


@click.command("usage")
@config_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
@click.option(
    "--days",
    type=click.IntRange(1, _MAX_DAYS),
    default=30,
    show_default=True,
    help="How many UTC days to cover, today included.",
)
def command(config: Path | None, as_json: bool, days: int) -> None:
    """Show tokens and money by day, user, room and model. The bot may be running."""
    import asyncio
    import json

    from cornbot.config import load_settings
    from cornbot.core.clock import Clock
    from cornbot.features.usage.report import format_cost, read_report

    report = asyncio.run(read_report(load_settings(config, storage_only=True), Clock(), days))
    if as_json:
        click.echo(json.dumps(report.as_json(), indent=2))
        return
    total = report.total
    click.echo(
        f"Since {report.since}: {total.turns:,} turn{'s' * (total.turns != 1)}, "
        f"{total.tokens:,} tokens, cost {format_cost(total)}."
    )
    for by, rows in report.groups.items():
        table = [(by.upper(), "TURNS", "TOKENS IN", "TOKENS OUT", "COST")]
        for row in rows:
            spent = row.spent
            counts = (
                f"{spent.turns:,}",
                f"{spent.prompt_tokens:,}",
                f"{spent.completion_tokens:,}",
            )
            table.append((printable(row.name), *counts, format_cost(spent)))
        if rows:
            _print_table(table)


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    click.echo()
    for name, *figures in rows:
        click.echo("  ".join([name.ljust(name_width), *map(str.rjust, figures, widths)]))

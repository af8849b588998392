"""`make bench`."""

import asyncio
import sys
import time
from pathlib import Path

import click

from bench import report
from bench.rows import ROWS
from bench.testbed import FOR_THE_FLOOR, start_testbed

BUSIEST = 0.15


@click.command()
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)))
@click.option(
    "--size", type=click.FloatRange(0, min_open=True), default=1.0, help="Scale the work."
)
@click.option("--write/--no-write", default=True, help="Update docs/performance.md (the default).")
def main(rows, size, write):
    """Measure every row, or those named. A busy machine or a size below 1 writes nothing."""
    if sys.platform != "linux":
        raise click.ClickException("The benchmark reads /proc, and so needs Linux.")
    for row in rows or ROWS:
        busy, began = busy_share(), time.monotonic()
        figures = asyncio.run(measure(row, size))
        busy = max(busy, busy_share())
        print(f"{row}: took {time.monotonic() - began:.0f} s", flush=True)
        if busy > BUSIEST:
            print(f"{row}: not written, as other work kept the machine {busy:.0%} busy")
        elif write and size >= 1:
            report.publish({row: figures}, ROWS)


async def measure(row, size):
    figures = []
    async with start_testbed(synapse_settings=FOR_THE_FLOOR) as testbed:
        async for figure in ROWS[row](testbed, size):
            print(report.line(figure), flush=True)
            figures.append(figure)
    return figures


def busy_share():
    def ticks():
        user, nice, system, idle, waiting = map(int, Path("/proc/stat").read_text().split()[1:6])
        return user + nice + system, idle + waiting

    before = ticks()
    time.sleep(0.5)
    working, resting = (after - earlier for after, earlier in zip(ticks(), before, strict=True))
    return working / max(working + resting, 1)


main()

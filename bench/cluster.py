"""`python -m bench.cluster`: gateway and workers on PostgreSQL, beside one process on SQLite."""

import asyncio
import itertools
import os
import time
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import mean, median

import click
import psycopg

from bench import measurements, report
from bench.figures import p95, times
from bench.testbed import start_testbed
from cornbot.db.postgres.connection import LOCK_CLASS
from tests.support.api import Api
from tests.support.cluster import Worker
from tests.support.postgres import Postgres

CLIENTS = 20
HEAD = (
    "| Setup | Message to answer | p95 | Added | Turns a second, Matrix | Turns a second, HTTP"
    " | CPU a Matrix turn: gateway | workers | Synapse | Write lock held a turn |\n"
    + "|---" * 10
    + "|"
)


async def rate(seconds, turns):
    """Repeat each of `turns` side by side. Returns how many were done, and how many a second."""
    done, began = itertools.count(), time.monotonic()

    async def repeat(turn):
        while time.monotonic() < began + seconds:
            await turn()
            next(done)

    await asyncio.gather(*map(repeat, turns))
    count = next(done)
    return count, count / (time.monotonic() - began)


def cpu_ms(*processes):
    stats = (Path(f"/proc/{process.pid}/stat").read_text() for process in processes)
    ticks = sum(int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:13])
    return ticks * 1000 / os.sysconf("SC_CLK_TCK")


async def lock_share(url, seconds):
    """The share of the time for which some process holds the write lock, by sampling."""
    held = "SELECT COUNT(*) FROM pg_locks WHERE classid = %s AND objsubid = 2 AND granted"
    samples, end = [], time.monotonic() + seconds
    async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
        while time.monotonic() < end:
            samples += await (await connection.execute(held, [LOCK_CLASS])).fetchone()
            await asyncio.sleep(0.01)
    return mean(samples)


async def measure(testbed, postgres, count, size):
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(Api())
        alice = await testbed.person("alice")
        storage = {"database_url": postgres.create()} if count else {}
        gateway = await testbed.bot(alice, {"http": api.table, "storage": storage})
        workers = [Worker(gateway, str(number)) for number in range(count)]
        for bot in [gateway, *workers]:
            stack.push_async_callback(bot.kill)
        await asyncio.gather(*(worker.start() for worker in workers))

        async def over_http():
            run = await api.ask(await api.thread(), "Are you there?")
            assert run["status"] == "completed", run

        await rate(1, [over_http] * CLIENTS)
        room = await alice.room(gateway)
        (waits,) = await measurements.interleaved(
            3 + times(30, size), lambda: measurements.latency(room, gateway)
        )
        _, http = await rate(6 * size, [over_http] * CLIENTS)

        threads = [await room.thread() for _ in range(CLIENTS // 2)]
        groups = [[gateway.process], [w.process for w in workers], [testbed.synapse.process]]
        before = [cpu_ms(*group) for group in groups]
        sampling = count and asyncio.create_task(lock_share(storage["database_url"], 8 * size))
        turns, matrix = await rate(8 * size, [lambda t=t: t.ask("Hello") for t in threads])
        spent = [(cpu_ms(*g) - then) / turns for g, then in zip(groups, before, strict=True)]
        spent.append(sampling and await sampling * 1000 / matrix)
        await alice.close()
        return waits[3:], matrix, http, spent


async def table(size):
    rows, alone = [HEAD], None
    with Postgres(durable=True) as postgres:
        async with start_testbed() as testbed:
            for count in range(4):
                waits, matrix, http, spent = await measure(testbed, postgres, count, size)
                alone = alone or median(waits)
                cells = [
                    f"PostgreSQL, {count} worker{'s' * (count > 1)}" if count else "SQLite",
                    f"{median(waits):.0f} ms",
                    f"{p95(waits):.0f} ms",
                    f"{median(waits) - alone:+.0f} ms" if count else "",
                    f"{matrix:.1f}",
                    f"{http:.0f}",
                    *(f"{ms:.0f} ms" if ms else "" for ms in spent),
                ]
                rows.append(f"| {' | '.join(cells)} |")
    parts = ["the gateway's core", "a worker's core", "Synapse's core", "the write lock"]
    ceilings = sorted((1000 / ms, part) for ms, part in zip(spent, parts, strict=True) if ms)
    named = "; ".join(f"{part}, {rate:.0f}" for rate, part in ceilings)
    rows += ["", f"The last row's costs allow, in turns a second: {named}."]
    return "\n".join(rows) + f"\n\nMeasured on {report.machine()}, with everything on one machine."


@click.command()
@click.option("--size", type=click.FloatRange(0, min_open=True), default=1.0, help="Scale it.")
@click.option("--write", is_flag=True, help="Put the table into docs/cluster.md.")
def main(size, write):
    """Measure latency and turns a second. It takes about two minutes, and a quiet machine."""
    measured = asyncio.run(table(size))
    print(measured)
    if write:
        report.replace_section(report.DOCS / "cluster.md", "bench-cluster", measured)


if __name__ == "__main__":
    main()

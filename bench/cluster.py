"""`python -m bench.cluster`: gateway and workers on PostgreSQL, beside one process on SQLite."""

import asyncio
import itertools
import os
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean, median

import click
import psycopg

from bench import measurements, report
from bench.figures import p95, times
from bench.measurements import cpu_ms
from bench.testbed import start_testbed
from cornbot.db.postgres.group_commit_connection import LOCK_CLASS
from tests.support.api import Api
from tests.support.bot import REPOSITORY, Bot
from tests.support.cluster import Worker, start_all
from tests.support.plugins import install_executors
from tests.support.postgres import Postgres
from tests.support.round_trips import RoundTripCounter

HTTP_CLIENTS = 20
MATRIX_THREADS = 10
COMPUTING_CLIENTS = 10
COMPUTE_MS, HEAVY_COMPUTE_MS = 100, 400
SCALING_GOAL = 1.6
QUIET_CORES = 0.2
# It keeps the interpreter's lock while it computes, as an agent framework in Python does.
# The name of its model is the CPU time of a turn, in milliseconds.
EXECUTOR = """
import asyncio, os, time
from cornbot import RuntimeMessage

async def answer(turn):
    for _ in range(50):
        until = time.thread_time() + int(turn.model.name) / 50 / 1000
        while time.thread_time() < until:
            sum(number * number for number in range(1000))
        yield RuntimeMessage("text.delta", {}, text=". ", session_committed=True)
        await asyncio.sleep(0)
    yield RuntimeMessage("answer", {}, "durable", text=str(os.getpid()), conversational=True)
"""


@dataclass(frozen=True)
class Load:
    """A rate of turns, and what each of them cost, in milliseconds."""

    per_second: float
    gateway: float
    workers: float
    postgres: float
    synapse: float
    lock: float


@dataclass(frozen=True)
class Result:
    name: str
    waits: list[float]
    matrix: Load
    http: Load
    computing: Load
    heavy: Load
    shares: list[float]
    """The part of the computing turns that each process ran."""


class Installation:
    """A running gateway and its workers, or one process on SQLite."""

    def __init__(self, testbed, postgres, api, alice, gateway, workers):
        self.testbed, self.postgres, self.api, self.alice = testbed, postgres, api, alice
        self.gateway, self.workers = gateway, workers

    async def over_http(self, **thread):
        run = await self.api.ask(await self.api.thread(**thread), "Are you there?")
        assert run["status"] == "completed", run
        return run["output"]

    def cpu_ms(self, own_backend):
        """The CPU time so far of the gateway, the workers, PostgreSQL and Synapse."""
        return [
            cpu_ms(self.gateway.process.pid),
            sum(cpu_ms(worker.process.pid) for worker in self.workers),
            cpu_ms(self.postgres.pid) - cpu_ms(own_backend) if own_backend else 0,
            cpu_ms(self.testbed.synapse.process.pid),
        ]

    async def load(self, seconds, turns):
        url = self.gateway.config["storage"].get("database_url")
        async with sampling_the_lock(url) if url else nullcontext(([0], None)) as (held, backend):
            before = self.cpu_ms(backend)
            count, per_second = await rate(seconds, turns)
            after = self.cpu_ms(backend)
        spent = [(now - then) / count for now, then in zip(after, before, strict=True)]
        return Load(per_second, *spent, mean(held) * 1000 / per_second)


@asynccontextmanager
async def installed(testbed, postgres, gateway_url, worker_urls):
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(Api())
        alice = await testbed.person("alice")
        stack.push_async_callback(alice.close)
        config = {
            "http": api.table,
            "storage": {"database_url": gateway_url},
            "models": {
                "computing": {"provider": "computing", "name": str(COMPUTE_MS)},
                "heavy": {"provider": "computing", "name": str(HEAVY_COMPUTE_MS)},
            },
        }
        path = {"PYTHONPATH": os.pathsep.join(map(str, [REPOSITORY, testbed.folder / "plugins"]))}
        gateway = await testbed.bot(alice, config, kind=partial(Bot, env=path))
        workers = [Worker(gateway, str(number)) for number in range(len(worker_urls))]
        for worker, url in zip(workers, worker_urls, strict=True):
            worker.configure({"storage": {"database_url": url}})
        for bot in [gateway, *workers]:
            stack.push_async_callback(bot.kill)
        await start_all(*workers)
        installation = Installation(testbed, postgres, api, alice, gateway, workers)
        await rate(1, [installation.over_http] * HTTP_CLIENTS)
        yield installation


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


@asynccontextmanager
async def sampling_the_lock(url):
    """Yield a growing list of whether the write lock is held, and the backend that is asked."""
    held = "SELECT COUNT(*) FROM pg_locks WHERE classid = %s AND objsubid = 2 AND granted"
    samples, done = [], asyncio.Event()

    async def sample():
        while not done.is_set():
            samples.extend(await (await connection.execute(held, [LOCK_CLASS])).fetchone())
            await asyncio.sleep(0.025)

    async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
        sampling = asyncio.create_task(sample())
        try:
            yield samples, connection.info.backend_pid
        finally:
            done.set()
            await sampling


async def measure(testbed, postgres, workers, size):
    url = postgres.create() if workers else None
    async with installed(testbed, postgres, url, [url] * workers) as it:
        room = await it.alice.room(it.gateway)
        (waits,) = await measurements.interleaved(
            3 + times(20, size), lambda: measurements.latency(room, it.gateway)
        )
        http = await it.load(5 * size, [it.over_http] * HTTP_CLIENTS)
        threads = [await room.thread() for _ in range(MATRIX_THREADS)]
        matrix = await it.load(8 * size, [lambda t=t: t.ask("Hello") for t in threads])
        by_process = Counter()

        async def compute():
            by_process[await it.over_http(model="computing")] += 1

        computing = await it.load(10 * size, [compute] * COMPUTING_CLIENTS)
        compute_more = partial(it.over_http, model="heavy")
        heavy = await it.load(20 * size, [compute_more] * COMPUTING_CLIENTS)
        pids = [str(bot.process.pid) for bot in it.workers or [it.gateway]]
    name = f"PostgreSQL, {workers} worker{'s' * (workers > 1)}" if workers else "SQLite"
    shares = [by_process[pid] / by_process.total() for pid in pids]
    return Result(name, waits[3:], matrix, http, computing, heavy, shares)


async def count_round_trips(testbed, postgres, size):
    """Return, for each kind of load, the gateway's and two workers' round trips for each turn.

    The proxies that count them cost time, so nothing is timed here.
    """
    url = postgres.create()
    async with (
        RoundTripCounter(url) as gateway,
        RoundTripCounter(url) as workers,
        installed(testbed, postgres, gateway.url, [workers.url] * 2) as it,
    ):

        async def per_turn(turns):
            await rate(size, turns)
            gateway.reset()
            workers.reset()
            count, _ = await rate(3 * size, turns)
            under_lock = gateway.under_lock + workers.under_lock
            return [n / count for n in (len(gateway.trips), len(workers.trips), under_lock)]

        room = await it.alice.room(it.gateway)
        threads = [await room.thread() for _ in range(MATRIX_THREADS)]
        return [
            await per_turn([lambda: measurements.latency(room, it.gateway)]),
            await per_turn([lambda t=t: t.ask("Hello") for t in threads]),
            await per_turn([it.over_http] * HTTP_CLIENTS),
        ]


def table(head, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in [head, *rows]]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def speed_table(results):
    head = ["Setup", "Message to answer", "p95", "Turns a second: Matrix", "HTTP"]
    head += ["Computing", "Heavy computing", "Computing turns, by process"]
    rows = [
        [
            each.name,
            f"{median(each.waits):.0f} ms",
            f"{p95(each.waits):.0f} ms",
            *(f"{x.per_second:.1f}" for x in (each.matrix, each.http, each.computing, each.heavy)),
            " and ".join(f"{share:.0%}" for share in each.shares),
        ]
        for each in results
    ]
    return table(head, rows)


def cost_table(results):
    head = ["Each turn", "CPU: gateway", "workers", "PostgreSQL", "Write lock held"]

    def row(name, load):
        spent = load.gateway, load.workers, load.postgres, load.lock
        return [name, *(f"{ms:.1f} ms" if ms else "" for ms in spent)]

    rows = [row(f"Matrix; {each.name}", each.matrix) for each in results]
    rows += [row(f"HTTP; {each.name}", each.http) for each in results]
    rows += [row(f"Computing; {each.name}", each.computing) for each in results]
    return table(head, rows)


def round_trip_table(trips):
    head = ["Round trips for each turn", "Gateway", "Two workers", "Of both, under the write lock"]
    names = ["Matrix, one person", f"Matrix, {MATRIX_THREADS} threads"]
    names.append(f"HTTP, {HTTP_CLIENTS} clients")
    rows = [[name, *(f"{n:.0f}" for n in row)] for name, row in zip(names, trips, strict=True)]
    return table(head, rows)


def conclusions(alone, one, two, trips):
    def scaling(ms, alone, one, two):
        gain = two.per_second / one.per_second
        return (
            f"With an executor that takes {ms} ms, two workers do **{gain:.2f} times** the work of"
            f" one (goal {SCALING_GOAL}, {'met' if gain >= SCALING_GOAL else '**missed**'}), and"
            f" {two.per_second / alone.per_second:.2f} times that of one process on SQLite."
        )

    def ceiling(ms):
        return 1000 / max(ms, 0.1)

    cost, own = two.matrix, alone.matrix.gateway
    # One process spends own + x ms on a turn, where x is what the executor adds. A cluster with
    # enough workers is bound by its gateway or its write lock, whatever x is.
    bound = max(cost.gateway, cost.lock)
    return f"""\
- **Scaling.** {scaling(COMPUTE_MS, alone.computing, one.computing, two.computing)} \
{scaling(HEAVY_COMPUTE_MS, alone.heavy, one.heavy, two.heavy)}
- **When a cluster pays.** One process on SQLite is full at {ceiling(own):.0f} Matrix turns a \
second, or at {ceiling(own + COMPUTE_MS):.0f} if an executor adds {COMPUTE_MS} ms of CPU to each. \
A cluster with enough workers is full at {ceiling(bound):.0f}. So it has more capacity once \
executor and tools add {max(bound - own, 0):.0f} ms or more to a turn.
- **Limits,** in Matrix turns a second: one Synapse process, {ceiling(cost.synapse):.0f}; \
the write lock, {ceiling(cost.lock):.0f}; the gateway's core, {ceiling(cost.gateway):.0f}; \
each worker's core, {ceiling(cost.workers):.0f}.
- **Distance.** Each 0.1 ms of round trip to the database adds at most \
{sum(trips[0][:2]) / 10:.0f} ms to one person's turn. Under load, it adds \
{trips[1][2] / 10:.0f} ms to the time for which a turn holds the write lock."""


def other_programs_ms():
    """The CPU time so far of everything on this machine but this process and its children."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) * 1000 / os.sysconf("SC_CLK_TCK") - cpu_ms(os.getpid())


async def run(size):
    began, others = time.monotonic(), other_programs_ms()
    with Postgres(durable=True) as postgres:
        async with start_testbed() as testbed:
            install_executors(testbed.folder / "plugins", EXECUTOR, computing="answer")
            results = [await measure(testbed, postgres, workers, size) for workers in range(3)]
            trips = await count_round_trips(testbed, postgres, size)
    others = max(other_programs_ms() - others, 0) / 1000 / (time.monotonic() - began)
    noise = f" Other programs used {others:.1f} cores meanwhile"
    noise += "." if others < QUIET_CORES else ", so **the times and rates are not reliable**."
    return "\n\n".join(
        [
            speed_table(results),
            cost_table(results),
            round_trip_table(trips),
            conclusions(*results, trips),
            f"Measured on {report.machine()}, with everything on one machine.{noise}",
        ]
    )


@click.command()
@click.option("--size", type=click.FloatRange(0, min_open=True), default=1.0, help="Scale it.")
@click.option("--write", is_flag=True, help="Put the figures into docs/cluster.md.")
def main(size, write):
    """Measure a cluster's speed and costs. It takes about four minutes, and a quiet machine."""
    measured = asyncio.run(run(size))
    print(measured)
    if write:
        report.replace_section(report.DOCS / "cluster.md", "bench-cluster", measured)


if __name__ == "__main__":
    main()

"""The time and resident memory of memory's search over a large index.

`python -m bench.memory_scale 100000` prints them, and `make bench ARGS=memory_search` publishes
them. A fresh process opens the index and runs what a turn runs, from the visibility check to the
finished record.
"""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import median

import click

from bench import corpus
from bench.figures import p95
from tests.features.memory.harness import ANN, BEN, open_harness

ROOMS = [f"!room{number}:x" for number in range(10)]
QUESTIONS = 200


def memory_table(model):
    embeddings = {"embeddings": {"provider": "local", "name": model}} if model else {}
    return {"default": "on", **embeddings}


def resident_mb():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


async def build(folder, count, model):
    async with open_harness(folder, memory=memory_table(model)) as harness:
        for room in ROOMS:
            await harness.add_room(room, ANN, BEN)
        written = corpus.write_archives(harness.vault.folder, ROOMS, [ANN, BEN], count)
        asked = list(islice(corpus.questions(written), QUESTIONS))
        (folder / "questions.json").write_text(json.dumps(asked))
        began = time.process_time()
        await harness.memory.indexer.update()
        seconds = time.process_time() - began
        if model:
            await fill_with_random_vectors(harness)
        return seconds


async def fill_with_random_vectors(harness):
    """Embedding them all would take many minutes, and a search's time does not depend on it."""
    import numpy as np

    embeddings = harness.memory.embeddings
    await embeddings._prepare()
    random, size = np.random.default_rng(0), len(embeddings._reference)

    def fill(file):
        for (key,) in file._db.execute("SELECT key FROM unembedded").fetchall():
            file._put_vector(key, random.bytes(size))

    await harness.memory._index.write(fill)


async def search(folder, model):
    asked, wall, cpu = json.loads((folder / "questions.json").read_text()), [], []
    async with open_harness(folder, memory=memory_table(model)) as harness:
        if model:
            await harness.memory.embeddings._prepare()
        before = resident_mb()
        await harness.memory.indexer.update()
        await harness.memory.embeddings.update()
        for question in asked:
            turn = await harness.turn(question)
            began = time.perf_counter(), time.process_time()
            parts = await harness.memory.prompt(turn)
            wall.append((time.perf_counter() - began[0]) * 1000)
            cpu.append((time.process_time() - began[1]) * 1000)
            assert len(parts) == 2, "The search found nothing, or took over a second."
        return {"wall_ms": wall, "cpu_ms": cpu, "added_mb": resident_mb() - before}


def measure(count, model=""):
    with tempfile.TemporaryDirectory() as folder:
        seconds = asyncio.run(build(Path(folder), count, model))
        command = [sys.executable, "-m", "bench.memory_scale", "--model", model, "--built", folder]
        found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        size = (Path(folder) / "search.db").stat().st_size
    return {**found, "build_cpu_s": seconds, "file_mb": size / 2**20}


@click.command()
@click.argument("messages", type=click.IntRange(1000), default=100_000)
@click.option("--model", default="", help="A local embedding model, to search by meaning too.")
@click.option("--built", type=Path, hidden=True)
def main(messages, model, built):
    """Build an index of this many messages, and search it."""
    if built:
        print(json.dumps(asyncio.run(search(built, model))))
        return
    for name, value in measure(messages, model).items():
        is_samples = isinstance(value, list)
        print(
            name,
            f"median {median(value):.1f}, p95 {p95(value):.1f}" if is_samples else f"{value:.1f}",
        )


if __name__ == "__main__":
    main()

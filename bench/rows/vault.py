"""What the size of the vault costs: rehydration, recall, and a turn with memory on."""

import asyncio
import time
from functools import partial
from itertools import accumulate
from random import Random
from statistics import median

from bench import corpus, measurements, memory_scale
from bench.figures import compare, p95, times
from bench.testbed import FloorBot
from cornbot.features.archive import archive_format
from cornbot.features.archive.paths import archive_path

WARM_UP = 3
RECALL_GOAL_MS = 100
VOCABULARY = [f"w{rank}" for rank in range(1, 30_001)]
# Words are as unevenly used as in a real language, so the commonest is in every archive.
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))


def conversation(random, messages):
    texts = (random.choices(VOCABULARY, cum_weights=WEIGHTS, k=40) for _ in range(messages))
    return archive_format.render(
        archive_format.Block((f"${random.randbytes(21).hex()}",), "Alice", 0, " ".join(words))
        for words in texts
    )


def put(bot, room, name, text):
    file = bot.vault / archive_path(room.id, name, 0)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return str(file.relative_to(bot.vault))


async def watched_bot(testbed):
    alice, proxy = await testbed.person("alice"), await testbed.proxy(testbed.synapse.url)
    bot = await testbed.bot(alice, {"matrix": {"homeserver": proxy.url}})
    return bot, await alice.room(bot), proxy


async def rehydration(testbed, size):
    bot, room, _ = await watched_bot(testbed)
    block = conversation(Random(0), 300)
    sizes = [round(100e6 * min(size, 1)), 10_000]
    paths = [put(bot, room, str(n), (block * (n // len(block) + 1))[-n:]) for n in sizes]

    async def wake(path):
        thread = await room.thread()
        await room.set_state("ai.cornball.fold", {"segment": "!s", "vault": path}, thread.root)
        await asyncio.sleep(measurements.PAUSE)
        began = time.monotonic()
        await thread.ask("Where were we?")
        assert "<record>" in testbed.model.last_request.text
        return (testbed.model.last_request.arrived - began) * 1000

    readings = [partial(wake, path) for path in paths]
    await measurements.interleaved(WARM_UP, *readings)
    huge, small = await measurements.interleaved(times(40, size), *readings)
    name = f"Rehydration from a {sizes[0] / 1e6:g} MB archive"
    yield compare(name, huge, "10 kB", small, goal=1.1)


async def recall(testbed, size):
    bot, room, proxy = await watched_bot(testbed)
    random, count = Random(0), times(10_000, min(size, 1))
    written = set()
    for number in range(count):
        put(bot, room, str(number), text := conversation(random, 10))
        written.update(text.split())
    # A search would wait only ten seconds for the index, and then look at a part of it.
    await measurements.run_command(bot, "reindex")

    async def search(ranks):
        await asyncio.sleep(measurements.PAUSE)
        choices = [word for word in VOCABULARY[slice(*ranks)] if word in written]
        words = " ".join(random.choices(choices, k=random.randint(1, 2)))
        began = time.monotonic()
        answer = await room.ask(f"!recall {words}")
        assert "matrix.to" in answer.text, answer.text
        received = min(r.ended_at for r in proxy.seen("/sync") if (r.ended_at or 0) > began)
        return (proxy.seen("PUT .*/send/")[-1].at - received) * 1000

    readings = partial(search, (100, 5000)), partial(search, (0, 5))
    await measurements.interleaved(WARM_UP, *readings)
    ordinary, common = await measurements.interleaved(times(40, size), *readings)
    for kind, samples in [("", ordinary), (", commonest words", common)]:
        name = f"!recall over {count:,} archives{kind}, p95"
        yield compare(name, samples, "the goal", [RECALL_GOAL_MS], goal=1, by=p95)


async def memory_search(_stage, size):
    count = max(times(100_000, size), 1000)
    found = await asyncio.to_thread(memory_scale.measure, count)
    name = f"Memory's search over {count:,} messages"
    yield compare(f"{name}, p95", found["wall_ms"], "the goal", [25], goal=1, by=p95)
    yield compare(f"{name}, added memory", [found["added_mb"]], "the goal", [10], goal=1, unit="MB")


async def memory_latency(testbed, size):
    alice, count = await testbed.person("alice"), 1000 * times(100, min(size, 1))
    bot = await testbed.bot(alice, {"memory": {"default": "on"}})
    floor_bot = await testbed.bot(alice, kind=FloorBot)
    old_rooms = [(await alice.room(bot)).id for _ in range(10)]
    questions = corpus.questions(
        corpus.write_archives(bot.vault, old_rooms, [alice.user_id], count)
    )
    output = await measurements.run_command(bot, "reindex")
    assert f"holds {count:,} passages" in output, output

    async def ask(room, who):
        taken = await measurements.latency(room, who, next(questions))
        assert who is floor_bot or corpus.has_recalled(testbed.model.last_request)
        return taken

    ours, floor = [], []
    for _ in range(times(3, size)):
        readings = [partial(ask, await alice.room(who), who) for who in (bot, floor_bot)]
        await measurements.interleaved(WARM_UP, *readings)
        samples = await measurements.interleaved(times(40, min(size, 1)), *readings)
        ours, floor = ours + samples[0], floor + samples[1]
    for by, label in [(median, "median"), (p95, "p95")]:
        name = f"Message to answer, memory of {count:,}, {label}"
        yield compare(name, ours, "floor", floor, goal=1.3, by=by)

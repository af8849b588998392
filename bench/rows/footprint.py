"""Start time and memory, beside the floor and as the data grows."""

import asyncio
from functools import partial

from bench import measurements
from bench.figures import compare, times
from bench.testbed import FloorBot
from cornbot.core.clock import Clock
from cornbot.core.session_types import Entry, session_key
from cornbot.db import sessions, transcript
from cornbot.db.sqlite import SqliteDatabase
from tests.support.bot import Bot


async def start(testbed, size):
    alice = await testbed.person("alice")
    bots = [await testbed.bot(alice), await testbed.bot(alice, kind=FloorBot)]
    for encrypted, where in [(False, ""), (True, ", encrypted")]:
        pairs = [(await alice.room(bot, encrypted=encrypted), bot) for bot in bots]
        await measurements.interleaved(1, *(partial(measurements.latency, *pair) for pair in pairs))
        readings = [partial(measurements.cold_start, *pair) for pair in pairs]
        ours, floor = await measurements.interleaved(times(9, size), *readings)
        yield compare(f"Process start to first answer{where}", ours, "floor", floor, goal=1.3)


async def idle(testbed, size):
    alice = await testbed.person("alice")

    async def after_an_answer(kind):
        bot = await testbed.bot(alice, kind=kind)
        await measurements.latency(await alice.room(bot, encrypted=True), bot)
        await asyncio.sleep(1)
        resident = measurements.memory(bot)
        await bot.stop()
        return resident

    ours, floor = await measurements.interleaved(
        times(2, size), partial(after_an_answer, Bot), partial(after_an_answer, FloorBot)
    )
    yield compare("Idle memory, with encryption", ours, "floor", floor, goal=1.15, unit="MB")


async def scale(testbed, size):
    alice = await testbed.person("alice")
    growths = [("sessions", 10_000, _add_sessions), ("turns", 10_000, _add_turns)]
    for what, full, grow in [*growths, ("rooms", 500, partial(_add_rooms, testbed))]:
        large = 10 * times(full / 10, min(size, 1))
        pairs = []
        for count in (large, large // 10):
            bot = await testbed.bot(alice)
            room = await alice.room(bot)
            await measurements.latency(room, bot)
            await grow(bot, room, count)
            await measurements.latency(room, bot)
            pairs.append((room, bot))

        async def measure(reading, count, pairs=pairs):
            return await measurements.interleaved(
                times(count, size), *(partial(reading, *p) for p in pairs)
            )

        async def memory(_, bot):
            return measurements.memory(bot)

        for name, unit, reading, count in [
            ("start", "ms", measurements.cold_start, 9),
            ("latency", "ms", measurements.latency, 25),
            ("memory", "MB", memory, 1),
        ]:
            more, fewer = await measure(reading, count)
            against = f"{large // 10:,} {what}"
            yield compare(f"{large:,} {what}: {name}", more, against, fewer, goal=1.2, unit=unit)
        for _, bot in pairs:
            await bot.stop()


async def _add_sessions(bot, room, count):
    def add(tx):
        for number in range(count):
            key = session_key(room.id, root := f"$thread{number}")
            sessions.ensure(tx, key, room.id, root)
            sessions.mark_backfilled(tx, key)
            transcript.append(tx, key, _turn(number))

    await _change_store(bot, add)


async def _add_turns(bot, room, count):
    entries = [entry for number in range(count) for entry in _turn(number)]
    await _change_store(bot, lambda tx: transcript.append(tx, session_key(room.id), entries))


async def _add_rooms(testbed, bot, _, count):
    """The bot's own account makes them, which takes Synapse half as long as inviting it."""
    as_bot = testbed.signed_in(bot.account)
    await asyncio.gather(*(as_bot.room(creation_content={"number": n}) for n in range(1, count)))


async def _change_store(bot, change):
    await bot.stop()
    db = await SqliteDatabase.open(bot.state, Clock())
    try:
        await db.write(change)
    finally:
        await db.close()
    await bot.start()


def _turn(number):
    return [
        Entry(f"question{number}", "user", f"What is there to say about the number {number}?"),
        Entry(f"answer{number}", "assistant", f"It follows {number - 1}, as it always has. " * 4),
    ]

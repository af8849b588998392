"""How long answers take, beside the floor and beside one bare send."""

import asyncio
import time
from functools import partial
from statistics import median

from bench import measurements
from bench.figures import compare, p95, times
from bench.testbed import FloorBot
from tests.support.bot import Bot
from tests.support.model import Reply

WARM_UP = 3


async def latency(testbed, size):
    alice = await testbed.person("alice")
    bots = [await testbed.bot(alice), await testbed.bot(alice, kind=FloorBot)]
    for encrypted, where, goal in [(False, "", 1.05), (True, ", encrypted", 1.1)]:
        ours, floor = [], []
        for _ in range(times(3, size)):
            rooms = [await alice.room(bot, encrypted=encrypted) for bot in bots]
            readings = [
                partial(measurements.latency, *pair) for pair in zip(rooms, bots, strict=True)
            ]
            await measurements.interleaved(WARM_UP, *readings)
            samples = await measurements.interleaved(times(60, min(size, 1)), *readings)
            ours, floor = ours + samples[0], floor + samples[1]
        for by, name in [(median, "median"), (p95, "p95")]:
            yield compare(
                f"Message to answer{where}, {name}", ours, "floor", floor, goal=goal, by=by
            )


async def mentions(testbed, size):
    """What Synapse charges for a field that cornbot always sends, and the floor never."""
    alice = await testbed.person("alice")
    room = await alice.room(await testbed.person("bob"))

    async def send(content):
        await asyncio.sleep(measurements.PAUSE)
        began = time.monotonic()
        await room.say("A bare send", **content)
        return (time.monotonic() - began) * 1000

    readings = partial(send, {"m.mentions": {}}), partial(send, {})
    await measurements.interleaved(WARM_UP, *readings)
    marked, bare = await measurements.interleaved(times(100, size), *readings)
    yield compare("One send with `m.mentions`, no bot", marked, "without it", bare, goal=None)


async def dispatch(testbed, size):
    alice, bob = await testbed.person("alice"), await testbed.person("bob")
    bare = await alice.room(bob)

    async def behind_a_proxy(kind):
        proxy = await testbed.proxy(testbed.synapse.url)
        bot = await testbed.bot(alice, {"matrix": {"homeserver": proxy.url}}, kind=kind)
        room = await alice.room(bot)

        async def to_model():
            began = time.monotonic()
            await measurements.latency(room, bot)
            received = min(r.ended_at for r in proxy.seen("/sync") if (r.ended_at or 0) > began)
            return (testbed.model.last_request.arrived - received) * 1000

        return to_model

    async def send():
        return (await measurements.bare_send(bare, bob))[0]

    readings = await behind_a_proxy(Bot), await behind_a_proxy(FloorBot), send
    await measurements.interleaved(WARM_UP, *readings)
    ours, floor, sends = await measurements.interleaved(times(60, size), *readings)
    for name, samples, goal in [
        ("Event received to model request, p95", ours, 0.1),
        ("The same for the floor, which stores nothing", floor, None),
    ]:
        yield compare(name, samples, "one send", sends, goal=goal, by=p95, baseline_by=median)


async def final_text(testbed, size):
    alice, bob = await testbed.person("alice"), await testbed.person("bob")
    bot, bare = await testbed.bot(alice), await alice.room(bob)
    room = await alice.room(bot)

    async def after_last_token(seconds):
        sentences = [f"This is sentence {n}. " for n in range(round(seconds * 10))]
        testbed.model.script(Reply(*sentences, "The end.", pace=0.1))
        visible = await measurements.reply_to(room, bot, await room.say("Go on"), "The end.")
        return (visible - testbed.model.last_request.last_sent) * 1000

    async def send():
        await asyncio.sleep(measurements.PAUSE)
        return (await measurements.bare_send(bare, bob))[1]

    await measurements.interleaved(WARM_UP, partial(measurements.latency, room, bot), send)
    ours, sends = await measurements.interleaved(
        times(15, size), partial(after_last_token, 1.2), send
    )
    sends += [await send() for _ in range(times(20, size))]
    yield compare("Last token to final text, median", ours, "one send, seen", sends, goal=1.5)

    bot = await testbed.bot(alice, rate_limited=True)
    room = await alice.room(bot)
    await measurements.latency(room, bot)
    ours = [await after_last_token(10 * min(size, 1)) for _ in range(3)]
    name = "The same, worst of three 10 s answers, rate-limited"
    yield compare(name, ours, "one send, seen", sends, goal=1.5, by=max, baseline_by=median)


async def threads(testbed, size):
    alice, count = await testbed.person("alice"), times(200, min(size, 1))
    bots = [await testbed.bot(alice), await testbed.bot(alice, kind=FloorBot)]

    async def all_at_once(bot):
        room = await alice.room(bot)
        new = await asyncio.gather(*(room.thread() for _ in range(count)))
        await measurements.latency(room, bot)
        began, cpu_before = time.monotonic(), measurements.cpu_ms(bot.process.pid)
        await asyncio.gather(*(thread.say("Are you there?") for thread in new))

        def answers():
            found = [m for m in room.seen() if m.thread and m.sender == bot.user_id]
            found = [m for m in found if "You said" in m.text]
            return found if len({m.thread for m in found}) == count else None

        last = max(alice.arrived_at[m.event_id] for m in await alice.until(answers, timeout=600))
        return last - began, (measurements.cpu_ms(bot.process.pid) - cpu_before) / count

    ours, floor = await measurements.interleaved(
        times(9, size), *(partial(all_at_once, b) for b in bots)
    )
    (our_seconds, our_cpu), (floor_seconds, floor_cpu) = (
        zip(*ours, strict=True),
        zip(*floor, strict=True),
    )
    name = f"{count} new threads at once"
    yield compare(name, our_seconds, "floor", floor_seconds, goal=1.15, unit="s")
    yield compare("The same, CPU for each turn", our_cpu, "floor", floor_cpu, goal=1.5)

"""Whether memory stays flat over many turns."""

import asyncio

import aiohttp

from bench import measurements
from bench.figures import compare, times
from cornbot.demo.child_process import free_port

TURNS, STRETCHES, LANES = 20_000, 20, 10
# Synapse takes several times as long over a turn as the bot does, so most go over HTTP.
MATRIX_SHARE = 0.05


async def soak(testbed, size):
    alice, address = await testbed.person("alice"), f"127.0.0.1:{free_port()}"
    bot = await testbed.bot(alice, {"http": {"listen": address, "token": (token := "bench" * 8)}})
    room = await alice.room(bot, encrypted=True)
    stretch = times(TURNS / STRETCHES, size)
    on_matrix = times(stretch, MATRIX_SHARE)
    headers = {"Authorization": f"Bearer {token}"}

    async with aiohttp.ClientSession(f"http://{address}", headers=headers) as http:

        async def post(path, body):
            async with http.post(f"/api/v2/{path}", json=body, raise_for_status=True) as response:
                return await response.json()

        async def over_http(turns):
            for number in turns:
                if number % 10 == 0 or number == turns[0]:
                    thread = await post("threads", {})
                run = await post("runs/wait", {"thread_id": thread["id"], "input": "Hello again"})
                assert run["status"] == "completed", run

        async def over_matrix():
            for number in range(on_matrix):
                if number % 10 == 0:
                    thread = await room.thread()
                await thread.ask("Hello again")

        readings, each = [], -(-(stretch - on_matrix) // LANES)
        turns = range(stretch - on_matrix)
        for _ in range(STRETCHES):
            lanes = [over_http(turns[first : first + each]) for first in turns[::each]]
            await asyncio.gather(over_matrix(), *lanes)
            # The kernel may drop the pages of libraries meanwhile, which would hide a leak.
            readings.append(measurements.memory(bot, "RssAnon"))
            testbed.model.requests.clear()

    name = f"Memory over {stretch * STRETCHES:,} turns, last fifth"
    yield compare(name, readings[-4:], "second fifth", readings[4:8], goal=1.03, unit="MB")

"""The things that go wrong, each counted only once it has really happened."""

import asyncio
import contextlib
import resource
import signal
from collections import Counter

from tests.support.homeservers import Dendrite

SEND, SYNC, CHAT = "PUT .*/send/", "GET .*/sync", "POST /api/chat"

# name: (which proxy, the requests that it may hit, what happens to them)
NETWORK = {
    "homeserver: connection dropped": ("matrix", [SEND, SYNC, ""], {"drop": True}),
    "homeserver: connection stalled": ("matrix", [SEND, SYNC, ""], {"delay": 3, "drop": True}),
    "homeserver: request arrives late": ("matrix", [SEND, SEND, ""], {"delay": 8, "outlive": True}),
    "homeserver: send's response lost": ("matrix", [SEND], {"lose_response": True}),
    "homeserver: other response lost": ("matrix", [SYNC, "^POST", ""], {"lose_response": True}),
    "homeserver: response cut short": ("matrix", [SEND, SYNC], {"cut_after": 20}),
    "homeserver: 429": ("matrix", [SEND, ""], {"status": 429}),
    "homeserver: 502": ("matrix", [SEND, SYNC, ""], {"status": 502}),
    "model: connection dropped": ("model", [CHAT], {"drop": True}),
    "model: connection stalled": ("model", [CHAT], {"delay": 3, "drop": True}),
    "model: stream cut short": ("model", [CHAT], {"cut_after": 250}),
    "model: 429": ("model", [CHAT], {"status": 429}),
    "model: 502": ("model", [CHAT], {"status": 502}),
}
KILL, KILL_STARTING, TERM = "kill -9", "kill -9 while starting", "SIGTERM"
FULL_DISK, RESTART, LIMIT = "full disk", "Synapse restart", "Synapse's default rate limit"
# How often each comes, where a network fault is 3.
WEIGHTS = {KILL: 10, KILL_STARTING: 1, TERM: 1, FULL_DISK: 2, RESTART: 1, LIMIT: 1}
WEIGHTS |= dict.fromkeys(NETWORK, 3)
# How long a bot may take to exit over a write that failed, once the disk has room again.
EXIT_S = 10


def plan(random, count):
    """Every kind once, as far as `count` allows, and the rest by weight."""
    names = list(WEIGHTS)[:count]
    names += random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=count - len(names))
    random.shuffle(names)
    return names


class Faults:
    def __init__(self, bot, synapse, proxies, tasks):
        self._bot, self._synapse, self._proxies, self._tasks = bot, synapse, proxies, tasks
        self._injected = []
        self._happened = Counter()
        self._one_at_a_time = asyncio.Lock()
        self.crashes = []
        """The end of the log, for each time that the bot exited unasked, or badly."""

    async def begin(self, name, random):
        """Return once the fault is under way, so that messages keep coming while it lasts."""
        if name in NETWORK:
            proxy, patterns, what = NETWORK[name]
            fault = self._proxies[proxy].inject(random.choice(patterns), **what)
            self._injected.append((name, fault))
            return
        await self._one_at_a_time.acquire()
        self._tasks.create_task(self._suffer(name, random.random()))

    async def revive(self):
        """Start a bot that has exited, as a service manager would."""
        async with self._one_at_a_time:
            await self._revive()

    async def stop(self):
        await self._end(signal.SIGTERM, expected=0)

    def count(self):
        return self._happened + Counter(name for name, fault in self._injected if fault.hits)

    async def _suffer(self, name, chance):
        try:
            await self._revive()
            # Not always at the same point after a message.
            await asyncio.sleep(chance * 0.3)
            await self._inflict(name, chance)
            self._happened[name] += 1
        finally:
            self._one_at_a_time.release()

    async def _inflict(self, name, chance):
        bot = self._bot
        if name in (KILL, KILL_STARTING):
            await self._end(signal.SIGKILL, expected=-signal.SIGKILL)
            if name == KILL_STARTING:
                await bot.start(wait=False)
                await asyncio.sleep(0.5 + chance)
                await self._end(signal.SIGKILL, expected=-signal.SIGKILL)
            await bot.start()
        elif name == TERM:
            await self.stop()
            await bot.start()
        elif name == FULL_DISK:
            await self._fill_disk(0.5 + 2 * chance)
        elif name == RESTART:
            if isinstance(proxy := self._proxies["matrix"], Dendrite):
                proxy.forget_transactions()
            await self._synapse.restart()
        elif name == LIMIT:
            await self._synapse.rate_limit(bot.user_id)
            await asyncio.sleep(4 + 6 * chance)
            await self._synapse.rate_limit(bot.user_id, on=False)

    async def _fill_disk(self, seconds):
        """A file size limit of 0 fails every write of the bot's, and needs no privileges."""
        await self._revive()
        process = self._bot.process
        before = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
        await asyncio.sleep(seconds)
        if self._bot.running:
            with contextlib.suppress(ProcessLookupError):
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, before)
        with contextlib.suppress(TimeoutError):
            await process.wait(EXIT_S)
        # By design, a bot that cannot write exits, and is started again. No later exit is excused.
        if process.exit_code == 1:
            await self._bot.start()
        await self._revive()

    async def _end(self, number, expected):
        was_running = self._bot.running
        self._bot.process.signal(number)
        if await self._bot.exited() != expected or not was_running:
            self._note_exit()

    async def _revive(self):
        if not self._bot.running:
            self._note_exit()
            await self._bot.start()

    def _note_exit(self):
        process = self._bot.process
        self.crashes.append(f"{process.output()[-1500:]}\nExit status {process.exit_code}")

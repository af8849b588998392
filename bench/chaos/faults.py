"""The things that go wrong, each counted only once it has really happened."""

import asyncio
import contextlib
import re
import resource
import signal
from collections import Counter

from cornbot.demo.child_process import LaunchError
from tests.support.homeservers import Dendrite
from tests.support.waiting import eventually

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
OUTAGE, FAR_RESTART = "federation outage", "restart of the other Synapse"
# How often each comes, where a network fault is 3.
WEIGHTS = {KILL: 10, KILL_STARTING: 1, TERM: 1, FULL_DISK: 2, RESTART: 1, LIMIT: 1}
WEIGHTS |= {OUTAGE: 3, FAR_RESTART: 0.5} | dict.fromkeys(NETWORK, 3)
# How long a bot may take to exit over a write that failed, once the disk has room again.
EXIT_S = 10
# The servers are set to leave each other alone for a second after a failure.
BACKOFF_S = 1.2


def plan(random, count):
    """Every kind once, as far as `count` allows, and the rest by weight."""
    names = list(WEIGHTS)[:count]
    names += random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=count - len(names))
    random.shuffle(names)
    return names


class Faults:
    def __init__(self, bot, servers, matrix_proxies, model_proxy, nudge, tasks):
        """`nudge` makes each server send the other an event."""
        self._bot, self._servers, self._nudge, self._tasks = bot, servers, nudge, tasks
        self._matrix_proxies = matrix_proxies
        self._proxies = {"matrix": matrix_proxies[0], "model": model_proxy}
        self._injected, self._process_ids = [], set()
        self._happened = Counter()
        self._one_at_a_time, self._one_outage = asyncio.Lock(), asyncio.Lock()
        self.crashes = []
        """The end of the log, for each time that the bot exited unasked, or badly."""

    async def begin(self, name, random):
        """Return once the fault is under way, so that the people go on while it lasts."""
        if name in NETWORK:
            proxy, patterns, what = NETWORK[name]
            fault = self._proxies[proxy].inject(random.choice(patterns), **what)
            self._injected.append((name, fault))
        elif name == OUTAGE:
            await self._one_outage.acquire()
            self._tasks.create_task(self._cut_federation(2 + 10 * random.random()))
        else:
            await self._one_at_a_time.acquire()
            self._tasks.create_task(self._suffer(name, random.random()))

    async def over(self):
        async with self._one_outage, self._one_at_a_time:
            return

    async def supervise(self):
        """Start the bot whenever it has exited, as a service manager would."""
        while True:
            await self.revive()
            await asyncio.sleep(0.3)

    async def revive(self):
        async with self._one_at_a_time:
            await self._revive()

    async def restart_bot(self, profile=None):
        """`profile` is the index of the proxy that is its homeserver from now on."""
        async with self._one_at_a_time:
            await self._revive()
            await self.stop()
            if profile is not None:
                old, new = self._proxies["matrix"], self._matrix_proxies[profile]
                # No real server gets a request that was sent to another.
                await eventually(lambda: all(request.ended_at for request in old.requests))
                self._proxies["matrix"], new.faults = new, old.faults
                self._bot.configure({"matrix": {"homeserver": new.url}})
            await self._start()

    async def stop(self):
        await self._end(signal.SIGTERM, expected=0)

    def count(self):
        return self._happened + Counter(name for name, fault in self._injected if fault.hits)

    async def _cut_federation(self, seconds):
        """Both servers stay up. The other faults go on meanwhile."""
        links = self._servers.links
        try:
            before = sum(link.refusals for link in links)
            for link in links:
                link.cut()
            await self._nudge()
            await asyncio.sleep(seconds)
            self._happened[OUTAGE] += sum(link.refusals for link in links) > before
            for link in links:
                link.mend()
            await self._resume_federation()
        finally:
            self._one_outage.release()

    async def _resume_federation(self):
        await asyncio.sleep(BACKOFF_S)
        await self._nudge()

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
            await self._start()
        elif name == TERM:
            await self.stop()
            await self._start()
        elif name == FULL_DISK:
            await self._fill_disk(0.5 + 2 * chance)
        elif name == RESTART:
            if isinstance(proxy := self._proxies["matrix"], Dendrite):
                proxy.forget_transactions()
            await self._servers.home.restart()
            await self._resume_federation()
        elif name == FAR_RESTART:
            await self._servers.far.restart()
            await self._resume_federation()
        elif name == LIMIT:
            await self._servers.home.rate_limit(bot.user_id)
            await asyncio.sleep(4 + 6 * chance)
            await self._servers.home.rate_limit(bot.user_id, on=False)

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
            await self._start()
        await self._revive()

    async def _end(self, number, expected):
        was_running = self._bot.running
        self._bot.process.signal(number)
        if await self._bot.exited() != expected or not was_running:
            self._note_exit()

    async def _start(self):
        while True:
            self._process_ids.add(self._bot.process.pid)
            try:
                return await self._bot.start()
            except LaunchError:
                await self._bot.kill()
                self._note_exit()
                if len(self.crashes) > 20:
                    raise

    async def _revive(self):
        if not self._bot.running:
            self._note_exit()
            await self._start()

    def _note_exit(self):
        process = self._bot.process
        # `cornbot fold` and `cornbot forget` take the state folder if they find no bot running.
        holder = re.search(r"Another cornbot \(process (\d+)\)", process.output())
        if holder and int(holder[1]) not in self._process_ids:
            return
        self.crashes.append(f"{process.output()[-1500:]}\nExit status {process.exit_code}")

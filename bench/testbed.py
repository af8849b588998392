"""The servers, people and bots that a measurement runs on."""

import itertools
import secrets
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from cornbot.core.cache_folder import cache_folder
from cornbot.demo.child_process import Process
from cornbot.demo.synapse import Synapse
from tests.support.bot import Bot
from tests.support.homeservers import proxy_for
from tests.support.model import ScriptedModel
from tests.support.person import Person

# The floor neither pages through gaps nor keeps its place, so without these it would lose messages.
FOR_THE_FLOOR = {"filter_timeline_limit": 1000, "caches": {"sync_response_cache_duration": 0}}


class FloorBot(Bot):
    """Runs `module` in place of cornbot, against the same servers."""

    module = "bench.floor"

    def launch(self, log):
        account, model = self.account, self.config["models"]["default"]
        command = [sys.executable, "-m", self.module, self.config["matrix"]["homeserver"]]
        command += [account.user_id, account.device_id, account.access_token]
        command += [model["base_url"], model["name"]]
        return Process(self.module, command, log, self.env, cwd=self.folder)


class Testbed:
    def __init__(self, folder, synapse, model, stack):
        self.folder, self.synapse, self.model, self._stack = folder, synapse, model, stack
        self._numbers = itertools.count()

    async def person(self, name):
        return self.signed_in(await self._register(name))

    def signed_in(self, account):
        person = Person(self.synapse.url, account)
        self._stack.push_async_callback(person.close)
        return person

    async def proxy(self, target, imitated=None):
        proxy = await proxy_for(target, imitated).start()
        self._stack.push_async_callback(proxy.stop)
        return proxy

    async def bot(self, operator, changes=None, *, kind=Bot, rate_limited=False):
        config = {
            "matrix": {"homeserver": self.synapse.url},
            "access": {"operators": [operator.user_id]},
            "models": {"default": self.model.table("ollama")},
        }
        account = await self._register("bot", rate_limited=rate_limited)
        bot = kind(self.folder / f"bot{next(self._numbers)}", account, config)
        bot.configure(changes or {})
        self._stack.push_async_callback(bot.kill)
        return await bot.start()

    async def _register(self, name, **how):
        return await self.synapse.register(f"{name}-{secrets.token_hex(4)}", **how)


@asynccontextmanager
async def start_testbed(folder=None, synapse_settings=None):
    """A new Synapse and scripted model, in `folder` or else in one that is deleted afterwards."""
    async with AsyncExitStack() as stack:
        folder = Path(folder or stack.enter_context(tempfile.TemporaryDirectory()))
        synapse = Synapse(folder / "synapse", cache_folder(), synapse_settings)
        stack.push_async_callback(synapse.stop)
        await synapse.start()
        yield Testbed(folder, synapse, await stack.enter_async_context(ScriptedModel()), stack)

"""Workers, run as their operator would run them."""

import asyncio
import sys

from cornbot.demo.child_process import Process
from cornbot.demo.launch_daemon import LOG_READINESS
from tests.support.bot import Bot


class Worker(Bot):
    """Has a folder of its own and the gateway's settings, but not its Matrix password."""

    def __init__(self, gateway, name, *options):
        folder = gateway.folder.with_name(f"{gateway.folder.name}-{name}")
        super().__init__(folder, gateway.account, gateway.config, gateway.env)
        self.configure({"matrix": {"password": None, "access_token": None}, "http": None})
        self.options = ["--name", name, *LOG_READINESS, *options]

    def launch(self, log):
        command = [sys.executable, "-m", "cornbot", "worker", "--config", self.config_file]
        return Process("cornbot worker", command + self.options, log, self.env, cwd=self.folder)

    async def ready(self):
        async def ready():
            return "The worker is ready" in self.process.output()

        await self.process.until(ready)


async def start_all(*bots):
    await asyncio.gather(*(bot.start() for bot in bots))

"""Workers, run as their operator would run them."""

import asyncio

from tests.support.bot import Bot


class Worker(Bot):
    """Has a folder of its own and the gateway's settings, but not its Matrix password."""

    def __init__(self, gateway, name, *options):
        folder = gateway.folder.with_name(f"{gateway.folder.name}-{name}")
        super().__init__(
            folder, gateway.account, gateway.config, gateway.env, forked=gateway.forked
        )
        self.configure({"matrix": {"password": None, "access_token": None}, "http": None})
        self.options = ["--name", name, *options]

    def launch(self, log):
        return self.spawn("cornbot worker", log, "worker", *self.options)

    async def ready(self):
        async def ready():
            return "The worker is ready" in self.process.output()

        await self.process.until(ready)


async def start_all(*bots):
    await asyncio.gather(*(bot.start() for bot in bots))

"""Runs the whole-daemon stories on PostgreSQL, with a worker beside each bot.

    pytest -p tests.support.on_cluster tests/e2e

A story that looks into cornbot.db, or for a turn in the daemon's own process, fails by design.
"""

import pytest

from tests.conftest import BOTS
from tests.support.bot import Bot
from tests.support.cluster import Worker, start_all


@pytest.fixture(autouse=True)
def on_cluster(request, monkeypatch):
    if "new_bot" not in request.fixturenames or "database_url" in request.fixturenames:
        return
    postgres, workers = request.getfixturevalue("postgres"), {}
    start, reload = Bot.start, Bot.reload

    def settings_of(bot):
        hosted = {name: {"worker": "w"} for name in bot.config.get("workspaces", {})}
        url = bot.config["storage"].get("database_url") or postgres.create()
        bot.configure({"storage": {"database_url": url, "lease_s": 6}, "workspaces": hosted})
        worker = Worker(bot, "w")
        paths = {n: {"path": bot.folder / bot.config["workspaces"][n]["path"]} for n in hosted}
        worker.configure({"workspaces": paths})
        return worker

    async def start_both(bot, *, wait=True):
        if not isinstance(bot, Worker):
            if bot in workers:
                await workers[bot].kill()
            workers[bot] = settings_of(bot)
            request.node.stash[BOTS].append(workers[bot])
            await start_all(workers[bot])
        return await start(bot, wait=wait)

    def reload_both(bot, changes=None):
        bot.configure(changes or {})
        workers[bot].config = settings_of(bot).config
        reload(workers[bot])
        reload(bot)

    monkeypatch.setattr(Bot, "start", start_both)
    monkeypatch.setattr(Bot, "reload", reload_both)

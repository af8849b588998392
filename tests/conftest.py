"""The fixtures that every test may use."""

import asyncio
import contextlib
import os
import secrets

import pytest
from hypothesis import HealthCheck, settings

from cornbot.core.cache_folder import cache_folder
from cornbot.demo.synapse import UNLIMITED, Synapse
from tests.support import programs
from tests.support.api import Api
from tests.support.bot import Bot
from tests.support.homeservers import proxy_for
from tests.support.person import Person

pytest_plugins = [f"tests.support.{name}" for name in ["device", "element", "model", "postgres"]]

# Work of Synapse's that no test looks at.
THRIFTY = {
    "stats": {"enabled": False},
    "enable_search": False,
    "update_user_directory_from_worker": "nobody",
    "gc_thresholds": [50_000, 20, 20],
}
REGISTRATION = {
    "enable_registration": True,
    "registration_requires_token": True,
    "rc_registration": UNLIMITED,
}
BOTS = pytest.StashKey[list[Bot]]()

settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_configure():
    # The daemons and scripts that tests start must find the fetched programs too.
    os.environ["PATH"] = programs.search_path()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for bot in item.stash.get(BOTS, []):
            report.sections.append((f"log of {bot.user_id}", bot.log[-8000:]))
    return report


@pytest.fixture(scope="session")
def synapse(tmp_path_factory):
    """The homeserver that this worker's tests share. A test that stops it must start it again."""
    server = Synapse(tmp_path_factory.mktemp("synapse"), cache_folder(), THRIFTY | REGISTRATION)
    try:
        asyncio.run(server.start())
        yield server
    finally:
        asyncio.run(server.stop())


@pytest.fixture
async def cleanup():
    """An exit stack that is unwound after the test."""
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def register(synapse):
    """`await register("kim")` makes an account that no other test has."""
    if synapse.process.exit_code is not None:
        await synapse.start()
    return lambda name, **how: synapse.register(f"{name}-{secrets.token_hex(4)}", **how)


@pytest.fixture
async def account(register):
    """An account for a bot, with no daemon behind it."""
    return await register("cornbot")


@pytest.fixture
def new_person(synapse, register, cleanup):
    """`await new_person("eve")` is someone outside the bot's [access]."""

    async def make(name):
        person = Person(synapse.url, await register(name))
        cleanup.push_async_callback(person.close)
        return person

    return make


@pytest.fixture
async def alice(new_person):
    """The bot's operator."""
    return await new_person("alice")


@pytest.fixture
async def bob(new_person):
    """A user who may chat with the bot."""
    return await new_person("bob")


@pytest.fixture
def new_proxy(cleanup):
    async def make(target, imitated=None):
        proxy = await proxy_for(target, imitated).start()
        cleanup.push_async_callback(proxy.stop)
        return proxy

    return make


@pytest.fixture
def imitated():
    """The homeserver that `proxy` imitates, if any. A test may parametrize it."""
    return os.environ.get("CORNBOT_TEST_HOMESERVER")


@pytest.fixture
async def proxy(synapse, new_proxy, imitated):
    """A proxy before the homeserver. The bots of a test that asks for it go through it."""
    return await new_proxy(synapse.url, imitated)


@pytest.fixture
def homeserver_url(request, synapse, imitated):
    proxied = imitated or "proxy" in request.fixturenames
    return (request.getfixturevalue("proxy") if proxied else synapse).url


@pytest.fixture
async def new_bot(request, register, alice, bob, model, tmp_path, homeserver_url):
    """`await new_bot({"chat": {"stream": False}})` starts a daemon with those settings changed.

    `start=False` only writes its configuration, and `rate_limited=True` gives it Synapse's
    default limit on messages.
    """
    bots = request.node.stash.setdefault(BOTS, [])

    async def make(changes=None, *, start=True, rate_limited=False, env=None):
        config = {
            "matrix": {"homeserver": homeserver_url},
            "access": {"operators": [alice.user_id], "users": [bob.user_id]},
            "models": {"default": model.table("ollama")},
        }
        account = await register("cornbot", rate_limited=rate_limited)
        bots.append(bot := Bot(tmp_path / f"bot{len(bots)}", account, config, env, forked=True))
        bot.configure(changes or {})
        return await bot.start() if start else bot

    yield make
    for bot in bots:
        await bot.kill()


@pytest.fixture
async def bot(new_bot):
    return await new_bot()


@pytest.fixture
async def room(alice, bot):
    """Alice alone with the running bot, unencrypted."""
    return await alice.room(bot)


@pytest.fixture
async def api_client():
    async with Api() as client:
        yield client


@pytest.fixture
def api(api_client):
    """A client for the daemon that is given `api.table` as [http]."""
    return api_client


@pytest.fixture(scope="session")
def program():
    """`program("bwrap")` is its path. Without it the test is skipped, or in CI fails."""

    def find(name):
        if path := programs.find(name):
            return path
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        return stop(programs.why_missing(name))

    return find

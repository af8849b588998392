"""The fixtures that every test may use."""

import asyncio
import secrets

import pytest
from hypothesis import HealthCheck, settings

from cornbot.demo.cache import cache_folder
from cornbot.demo.synapse import Synapse

settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def synapse(tmp_path_factory):
    """The homeserver that this worker's tests share. To stop one, use `own_synapse`."""
    server = Synapse(tmp_path_factory.mktemp("synapse"), cache_folder())
    try:
        asyncio.run(server.start())
        yield server
    finally:
        asyncio.run(server.stop())


@pytest.fixture
def register(synapse):
    """`await register("kim")` makes an account that no other test has."""
    return lambda name, **how: synapse.register(f"{name}-{secrets.token_hex(4)}", **how)

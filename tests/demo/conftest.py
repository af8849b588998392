"""What the tests with a real model share."""

import fcntl

import pytest

from cornbot.core.cache_folder import cache_folder


@pytest.fixture
def model_cache():
    """Lets one test at a time install programs and models into the cache."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / "tests.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield

"""The memory feature in process, on a real database and vault, without a homeserver."""

import pytest

from cornbot.features.memory import search
from tests.features.memory.harness import open_harness


@pytest.fixture(autouse=True)
def wait_for_the_index(monkeypatch):
    """A turn waits only briefly for the index, which would make results depend on the machine."""
    monkeypatch.setattr(search, "_CATCH_UP_UNASKED_S", 30)


@pytest.fixture
async def harness(tmp_path):
    async with open_harness(tmp_path) as harness:
        yield harness

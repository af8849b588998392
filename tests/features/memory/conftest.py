"""The memory feature in process, on a real database and vault, without a homeserver."""

import pytest

from cornbot.features.memory import search
from tests.features.memory.house import open_house


@pytest.fixture(autouse=True)
def wait_for_the_index(monkeypatch):
    """A turn waits only briefly for the index, which would make results depend on the machine."""
    monkeypatch.setattr(search, "_CATCH_UP_UNASKED_S", 30)


@pytest.fixture
async def house(tmp_path):
    async with open_house(tmp_path) as house:
        yield house

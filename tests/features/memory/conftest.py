"""The memory feature in process, on a real database and vault, without a homeserver."""

import pytest

from tests.features.memory.house import open_house


@pytest.fixture
async def house(tmp_path):
    async with open_house(tmp_path) as house:
        yield house

import pytest

from tests.runtime.harness import open_harness


@pytest.fixture
async def harness(tmp_path):
    async with open_harness(tmp_path) as harness:
        yield harness

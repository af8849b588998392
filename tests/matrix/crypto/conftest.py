"""Fixtures for the tests of encryption."""

import pytest

from tests.support.device import new_device  # noqa: F401
from tests.support.element import new_element, node  # noqa: F401


@pytest.fixture
async def ann(new_device):  # noqa: F811
    return await new_device()


@pytest.fixture
async def ben(new_device):  # noqa: F811
    return await new_device()

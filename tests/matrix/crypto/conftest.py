"""Fixtures for the tests of encryption."""

import pytest


@pytest.fixture
async def ann(new_device):
    return await new_device()


@pytest.fixture
async def ben(new_device):
    return await new_device()

"""The benchmarks' stage, on the servers that the tests share."""

import pytest

from bench.stage import Stage


@pytest.fixture
def stage(tmp_path, synapse, model, cleanup):
    return Stage(tmp_path, synapse, model, cleanup)

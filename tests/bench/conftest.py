"""The benchmarks' testbed, on the servers that the tests share."""

import pytest

from bench.testbed import Testbed


@pytest.fixture
def testbed(tmp_path, synapse, model, cleanup):
    return Testbed(tmp_path, synapse, model, cleanup)

"""A short run of the fuzzer, and proof that its cap on time holds."""

import re
import signal
import subprocess
import sys

import pytest

from bench import fuzz
from tests.support.bot import REPOSITORY


def test_no_parser_hangs_swells_or_raises_a_foreign_error():
    # In a process of its own, for the cap on memory.
    command = [sys.executable, "-m", "bench.fuzz", "--examples", "25"]
    run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)

    assert run.returncode == 0, run.stderr[-3000:]
    assert len(run.stdout.splitlines()) == len(fuzz.TARGETS)


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
def test_a_quadratic_parser_is_caught():
    before = signal.signal(signal.SIGPROF, fuzz.too_slow)
    try:
        with pytest.raises(TimeoutError):
            fuzz.fuzz(re.compile(r"(?s).*[!?]{9}").findall, fuzz.texts("a"), 0.05, 100, 1)
    finally:
        signal.signal(signal.SIGPROF, before)

"""A short run of the fuzzer, and proof that its cap on time holds."""

import re
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis.strategies import just

from bench import fuzz
from bench.fuzz_inputs import texts
from tests.support.bot import REPOSITORY


def test_no_parser_hangs_swells_or_raises_a_foreign_error():
    # In a process of its own, for the cap on memory.
    command = [sys.executable, "-m", "bench.fuzz", "--examples", "4"]
    run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)

    assert run.returncode == 0, run.stderr[-3000:]
    assert len(run.stdout.splitlines()) == len(fuzz.TARGETS)


@pytest.fixture
def capped():
    before = signal.signal(signal.SIGPROF, fuzz.too_slow)
    yield
    signal.signal(signal.SIGPROF, before)


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
def test_a_quadratic_parser_is_caught(capped):
    quadratic = re.compile(r"(?s).*[!?]{9}")
    with pytest.raises(TimeoutError):
        fuzz.fuzz(fuzz.Target(quadratic.findall, texts("a"), cap_s=0.05), 100, 1)


def test_a_model_that_streams_only_blank_lines_stays_within_the_cap(capped):
    blank_lines = just(("\n" * 500_000, 100))
    fuzz.fuzz(replace(fuzz.TARGETS["reasoning"], inputs=blank_lines), 1, 1)

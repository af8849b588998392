"""A ratio between two sets of samples, with its spread."""

import math
from dataclasses import dataclass
from random import Random
from statistics import median

RESAMPLES = 1000


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    value: float
    against: str
    baseline: float
    low: float
    high: float
    goal: float | None
    """None for a figure that only explains another."""
    samples: int

    @property
    def ratio(self):
        return self.value / self.baseline

    @property
    def met(self):
        return self.ratio <= self.goal


def p95(samples):
    return sorted(samples)[math.ceil(0.95 * len(samples)) - 1]


def compare(name, ours, against, theirs, *, goal, unit="ms", by=median, baseline_by=None):
    """The spread is the middle 95% of the ratios that resampling both sets gives."""
    baseline_by, random = baseline_by or by, Random(0)
    ratios = sorted(
        by(random.choices(ours, k=len(ours))) / baseline_by(random.choices(theirs, k=len(theirs)))
        for _ in range(RESAMPLES)
    )
    low, high = ratios[RESAMPLES // 40], ratios[-1 - RESAMPLES // 40]
    return Figure(name, unit, by(ours), against, baseline_by(theirs), low, high, goal, len(ours))


def times(count, size):
    """How often to repeat a measurement in a run of this size."""
    return max(1, round(count * size))

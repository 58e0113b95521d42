"""Wall-clock timing, with a median and a spread."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median, quantiles

import numpy as np

WARM_UP = 0.05  # seconds of runs, for the clocks to rise
PATIENCE = 0.4  # seconds of runs, past the fewest that give a spread
FEWEST, MOST = 5, 101

Run = Callable[[], object]


class Failed(Exception):
    """A wrong result, or a peer on the CPU. No time is reported for it."""


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median
    spread: float  # between the quartiles, as a share of the median

    @classmethod
    def of(cls, samples: list[float]) -> "Timing":
        low, _, high = quantiles(samples, method="inclusive")
        middle = max(median(samples), 1e-9)
        return cls(middle, (high - low) / middle)

    def __str__(self) -> str:
        micro = self.seconds * 1e6
        return f"{micro:.{0 if micro >= 100 else 1}f} ±{self.spread / 2:.0%}"


def _once(run: Run) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _sample(take: Callable[[], float]) -> Timing:
    start = time.perf_counter()
    take()
    while time.perf_counter() < start + WARM_UP:
        take()
    samples: list[float] = []
    end = time.perf_counter() + PATIENCE
    while len(samples) < FEWEST or (len(samples) < MOST and time.perf_counter() < end):
        samples.append(take())
    return Timing.of(samples)


def whole(run: Run) -> Timing:
    return _sample(lambda: _once(run))


def per_link(short: Run, long: Run, extra_links: int) -> Timing:
    """One op's time, as a long chain less a chain of one. Transfers and submission cancel out."""
    return _sample(lambda: (_once(long) - _once(short)) / extra_links)


def verify(who: str, got: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    error = np.linalg.norm(got.astype(np.float64) - expected) / np.linalg.norm(expected)
    if not error < tolerance:
        raise Failed(f"{who} is wrong: its relative error is {error:.2g}")

"""Watching for short work to end. A thread that sleeps on it wakes up to 0.4 ms late."""

from collections.abc import Callable
from time import perf_counter

_SECONDS = 0.02


def spin(done: Callable[[], object], kind: str) -> None:
    """Ask `done` for a moment, unless the device shares its cores or its power with the host."""
    if kind == "discrete":
        end = perf_counter() + _SECONDS
        while not done() and perf_counter() < end:
            pass

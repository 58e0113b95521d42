"""The brief busy wait, on a clock that moves five milliseconds each time that it is read."""

import itertools

import pytest

from shaderloom.runtime.backends.vulkan import spinning


@pytest.mark.parametrize(
    ("kind", "ready_at", "asks"), [("discrete", 2, 2), ("discrete", 99, 4), ("integrated", 2, 0)]
)
def test_it_stops_when_the_work_is_done_or_its_time_is_up(monkeypatch, kind, ready_at, asks):
    monkeypatch.setattr(spinning, "perf_counter", itertools.count(0, 0.0051).__next__)
    asked = itertools.count(1)
    spinning.spin(lambda: next(asked) == ready_at, kind)
    assert next(asked) - 1 == asks

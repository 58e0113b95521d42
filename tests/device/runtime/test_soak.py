"""Long runs, with right results and level memory."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl


def resident():
    """The process's bytes in memory, where the system tells."""
    gc.collect()
    if sys.platform != "linux":
        return 0
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


@pytest.fixture(params=["vulkan", "wgpu"])
def plain(request):
    """A device with no validation, whose bookkeeping would swamp the measure."""
    with sl.Device(request.param) as device:
        yield device


@pytest.mark.slow
def test_one_graph_through_ten_thousand_resizes(plain, rng):
    weight = rng.integers(-3, 4, (8, 8)).astype(np.float32)
    graph = sl.Graph(plain)
    x = graph.input("x", ("B", "M", 8))
    hidden = sl.ops.relu(sl.ops.matmul(x, graph.weight(weight)))
    graph.output("y", sl.ops.sum(sl.ops.add(hidden, x), axes=[1]))
    data = rng.integers(-3, 4, (40, 200, 8)).astype(np.float32)
    marks, peak = [], 0
    for step in range(10_000):
        batch, rows = (40, 200) if step == 2000 else (rng.integers(1, 41), rng.integers(0, 201))
        part = data[:batch, :rows]
        # Nine resizes in ten are never run, as when a server drops a request.
        if step % 10:
            graph.resize({"x": part.shape})
        else:
            y = graph.run({"x": part})["y"]
            expected = (np.maximum(part @ weight, 0) + part).sum(1)
            np.testing.assert_array_equal(y.reshape(batch, 8), expected)
        # The plan for empty inputs has a slot of its own, which comes and goes with it.
        peak = max(peak, plain.stats.live_bytes)
        if step in (7000, 9990):
            marks.append((peak, resident()))
            peak = 0
    (live, held), (live_later, held_later) = marks
    assert live_later <= live < 8 * data.nbytes and held_later < held + (16 << 20)


def test_one_device_from_eight_threads(plain):
    shared, handed = plain.tensor(np.arange(16, dtype=np.float32)), []

    def work(seed):
        rng = np.random.default_rng(seed)
        with sl.Graph(plain) as graph:
            weight = graph.weight(np.full(16, seed % 2, np.float32))
            graph.output("y", sl.ops.mul(graph.input("x", ("M", 16)), weight))
            for _ in range(100):
                x = rng.integers(0, 99, (rng.integers(1, 30), 16)).astype(np.float32)
                y = sl.ops.add(plain.tensor(x), shared)
                # Another thread, or the collector, drops it.
                cycle = [y]
                cycle.append(cycle)
                handed[:] = [cycle]
                np.testing.assert_array_equal(y.numpy(), x + np.arange(16))
                np.testing.assert_array_equal(graph.run({"x": x})["y"], x * (seed % 2))

    interval, marks = sys.getswitchinterval(), []
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            for _ in range(3):
                list(pool.map(work, range(8)))
                handed.clear()
                marks.append((resident(), plain.stats.live_bytes))
    finally:
        sys.setswitchinterval(interval)
    assert [live for _, live in marks] == [64] * 3 and marks[2][0] < marks[1][0] + (16 << 20)

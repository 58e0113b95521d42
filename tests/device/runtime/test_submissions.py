"""No submission holds more work than the budget, whatever few bytes that work touches."""

import numpy as np
import pytest
from graph_probes import graph_of

SHADER = "fn element(i: u32) -> f32 { return load_a(i) + load_b(0u); }"
SPECS = {
    # Neither does the work that it claims, so that they are quick.
    "stated.yaml": """
        op: stated
        inputs: {a: "M, K", b: "K, N"}
        outputs: {y: "M, K"}
        values: {work: "max(M - 33, 0) * 1000000 * 1000000"}
        kernels: {plain: {template: plain.wgsl.j2}}
        """,
    "nested.yaml": """
        op: nested
        inputs: {a: "M, K", b: "P, Q", c: R}
        outputs: {y: "M, K"}
        kernels: {plain: {template: plain.wgsl.j2}}
        """,
    "plain.wgsl.j2": SHADER,
}


@pytest.fixture(scope="module")
def heavy(build_library):
    return build_library(SPECS).ops


def submissions(device, action):
    device.wait()
    queue = device.context.backend._queue
    counter = {"vulkan": "submitted", "wgpu": "batch"}[device.info.backend]
    before = getattr(queue, counter)
    action()
    device.wait()
    return getattr(queue, counter) - before


def chain(op, a, *others):
    for _ in range(8):
        a = op(a, *others)
    return a


def test_eager_calls_are_weighed_by_their_dimensions(device, heavy, monkeypatch):
    monkeypatch.setattr(device.context.memory, "poison", False)  # its writes end wgpu's batches

    def run(size):
        a, b, c = (device.tensor(np.ones(shape)) for shape in [(size, 1), (size, 1), (size,)])
        return submissions(device, lambda: chain(heavy.nested, a, b, c))

    assert run(2) <= 2
    assert run(10_000) >= 8


def test_a_graph_is_split_again_when_a_virtual_resize_adds_work(device, heavy):
    graph = graph_of(device, lambda _, a, b: chain(heavy.stated, a, b), a=["M", 1], b=[1, 1])

    def run(size):
        feeds = {"a": np.zeros((size, 1)), "b": [[1.0]]}
        graph.resize(feeds)
        count = submissions(device, lambda: graph.run(feeds))
        assert (graph.run(feeds)["y"] == 8).all()
        return count

    assert run(33) <= 2
    allocations = device.stats.allocations
    assert run(34) >= 8
    assert device.stats.allocations == allocations

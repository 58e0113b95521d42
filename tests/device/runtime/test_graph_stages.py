"""Graphs whose host functions read what the device computes."""

import numpy as np
import pytest
from graph_probes import library
from numpy.testing import assert_array_equal

import shaderloom as sl
from shaderloom import ops

X = np.float32([3, 1, -2, 5])


@pytest.fixture(scope="module")
def probes(build_library):
    return library(build_library)


def leading(device):
    """As many elements of x + 1 as x has positive ones, times those of a weight."""
    graph = sl.Graph(device)
    x = graph.input("x", ("T",))
    shifted = x + 1
    count = graph.host(int, ops.sum(ops.cast(shifted > 1, "i32")))
    graph.output("y", shifted[:count] * (-graph.weight(np.arange(8, dtype=np.float32)))[:count])
    return graph, shifted


def expected(x):
    count = (x > 0).sum()
    return (x + 1)[:count] * -np.arange(count)


def test_each_run_follows_its_own_data(device):
    graph, shifted = leading(device)
    for x in (X, -X, X[:2], -np.abs(X), X):
        assert_array_equal(graph.run({"x": x})["y"], expected(x))
    earlier = graph.run({"x": device.tensor(X)})["y"]
    results = graph.run({"x": -X}, read={"shifted": shifted})
    assert_array_equal(results["shifted"], 1 - X)
    assert_array_equal(results["y"], expected(-X))
    assert_array_equal(earlier.numpy(), expected(X))


def test_a_repeated_size_encodes_and_allocates_nothing(device):
    graph, _ = leading(device)
    graph.run({"x": X})
    before = device.stats.encodes, device.stats.allocations
    assert_array_equal(graph.run({"x": 2 * X})["y"], expected(2 * X))
    assert (device.stats.encodes, device.stats.allocations) == before


def test_plans_and_profiles_cover_every_stage(device):
    graph, _ = leading(device)
    graph.reserve({"x": (4,)})
    with pytest.raises(sl.Error, match="depends on its data"):
        graph.plan()
    graph.run({"x": X})
    names = [record.op for record in graph.plan()]
    assert "sum" in names[:-1] and "neg" not in names  # the weight is still folded
    assert graph.plan()[-1].shape == (3,)
    assert [record.op for record in graph.profile()] == names
    with pytest.raises(sl.Error, match="was reserved"):
        graph.run({"x": np.ones(5, np.float32)})


def test_a_read_that_nothing_needs_is_dropped(device):
    graph = sl.Graph(device)
    x = graph.input("x", (4,))
    x[: graph.host(int, ops.sum(x))]
    graph.output("y", -x)
    assert [record.op for record in graph.plan()] == ["neg"]
    assert graph.host(np.sum, graph.weight(X)) == 7


def test_state_is_read_as_it_was_at_that_point(device, probes):
    graph = sl.Graph(device)
    state = graph.state(device.tensor([[2.0]]))
    before = graph.host(np.ndarray.item, state)
    probes.put(state, state + 1, at=0)
    after = graph.host(np.ndarray.item, state)
    graph.output("y", graph.tensor((before, after), "f32", (2,)))
    assert [graph.run()["y"].tolist() for _ in range(2)] == [[2, 3], [3, 4]]

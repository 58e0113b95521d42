"""Weights shared by content, and state shared by reference."""

import gc

import numpy as np
import pytest
from graph_probes import graph_of, library, steps, work
from numpy.testing import assert_allclose, assert_array_equal

import shaderloom as sl
from shaderloom import ops


@pytest.fixture(scope="module")
def probes(build_library):
    return library(build_library)


@pytest.fixture
def held(device):
    """The weight bytes added since the test began. Only reference counts free anything."""
    gc.collect()
    gc.disable()
    before = device.stats.weight_bytes
    yield lambda: device.stats.weight_bytes - before
    gc.enable()


def dense_graph(device, probes, w):
    return graph_of(device, lambda g, x: probes.dense(x, g.weight(w)), x=["M", len(w)])


def test_graphs_share_a_weight_and_the_last_frees_it(device, probes, rng, held):
    w, x = rng.standard_normal((16, 8), np.float32), np.ones((1, 16))
    live = device.stats.live_bytes
    first = dense_graph(device, probes, w)
    assert held() == w.nbytes
    second = dense_graph(device, probes, np.asfortranarray(w, np.float64))
    for graph in (first, second):
        assert_allclose(graph.run({"x": x})["y"], x @ w, atol=1e-5)
    assert held() == w.nbytes
    value = first.outputs["y"]  # which must not keep anything alive
    first.close()
    assert held() == w.nbytes
    assert_allclose(graph.run({"x": x})["y"], x @ w, atol=1e-5)
    del graph, second
    assert (held(), device.stats.live_bytes, value.dtype) == (0, live, "f32")


def test_prepacking_runs_once_and_the_raw_weight_leaves(device, probes, rng, held):
    w, x = rng.standard_normal((16, 8), np.float32), np.ones((9, 16))
    graphs, encodes = [], []
    for _ in range(2):
        before = device.stats.encodes
        graphs.append(dense_graph(device, probes, w))
        assert_allclose(graphs[-1].run({"x": x})["y"], x @ w, atol=1e-5)
        encodes.append(device.stats.encodes - before)
        assert held() == w.nbytes
    assert encodes == [2, 1]
    assert_allclose(graphs[1].run({"x": x[:1]})["y"], x[:1] @ w, atol=1e-5)  # reads it raw
    assert held() == 2 * w.nbytes
    del graphs[1]
    assert held() == w.nbytes
    assert_allclose(graphs[0].run({"x": x[:1]})["y"], x[:1] @ w, atol=1e-5)


def test_nodes_of_weights_alone_run_once_and_dead_ones_never(device, probes, rng, held):
    w = rng.standard_normal((4, 6), np.float32)

    def build(graph, x):
        ops.exp(ops.add(x, graph.weight(rng.standard_normal(4))))
        above, below = probes.signs(ops.reshape(ops.mul(graph.weight(w), 3), (6, 4)))
        return ops.mul(x, ops.sub(above, below))

    graphs = [graph_of(device, build, x=[6, 4]) for _ in range(2)]
    for graph in graphs:
        before = device.stats.encodes
        y = graph.run({"x": np.ones((6, 4))})["y"]
        assert_allclose(y, abs(3 * w).reshape(6, 4), rtol=1e-6)
        assert steps(graph) == ["mul"]
    assert (held(), device.stats.encodes - before) == (w.nbytes, 1)


def test_folded_nodes_differ_by_their_attrs_and_shapes(device):
    graph = sl.Graph(device)
    w = graph.weight(np.arange(6.0).reshape(2, 3))
    graph.output("low", ops.clip(w, high=1.0))
    graph.output("high", ops.clip(w, high=2.0))
    graph.output("rows", ops.sum(w, axes=[1]))
    graph.output("pairs", ops.sum(graph.weight(np.arange(6.0).reshape(3, 2)), axes=[1]))
    results = graph.run()
    assert (results["low"].max(), results["high"].max(), graph.plan()) == (1, 2, [])
    assert (results["rows"].tolist(), results["pairs"].tolist()) == ([3, 12], [1, 5, 9])


def test_a_weight_is_a_snapshot_that_reuse_never_overwrites(device):
    w = np.array([2, 3], np.float32)
    graph = graph_of(device, lambda g, x: ops.neg(ops.neg(ops.mul(g.weight(w), x))), x=[2])
    w[:] = 0
    other = graph_of(device, lambda g, x: ops.mul(g.weight(w), x), x=[2])
    assert [graph.run({"x": [5.0, 7.0]})["y"].tolist() for _ in range(3)] == [[10, 21]] * 3
    assert other.run({"x": [5.0, 7.0]})["y"].tolist() == [0, 0]


def test_opening_and_closing_graphs_leaves_memory_flat(device, rng, held):
    live = device.stats.live_bytes
    for _ in range(200):
        w = rng.standard_normal(8, np.float32)
        graph = graph_of(device, lambda g, x, w=w: ops.add(x, g.weight(w)), x=["N", 8])
        assert_array_equal(graph.run({"x": np.zeros((1, 8))})["y"][0], w)
    del graph
    assert (held(), device.stats.live_bytes) == (0, live)
    assert not device.context.memory.dropped
    assert not getattr(device.context.backend, "_programs", ())


def test_updates_are_ordered_against_readers(device, probes):
    cache = device.tensor(np.ones((4, 2)))
    graph = sl.Graph(device)
    state, rows = graph.state(cache), graph.input("rows", (1, 2))
    view = ops.reshape(state, (1, 8))
    copy = ops.to_layout(state, "texture_width")
    product = ops.matmul(view, graph.weight(np.ones((8, 1))))
    graph.output("before", ops.sum(state))
    probes.put(state, rows, at=graph.scalar("at"))
    graph.output("late_reader", ops.relu(product))  # fusing would move the matmul past the update
    graph.output("copy", ops.sum(copy))
    graph.output("after", ops.sum(view))
    graph.output("converted", ops.sum(ops.mul(state, ops.div(copy, copy))))
    for at, total in enumerate([8, 16, 24]):
        results = {k: v.item() for k, v in graph.run({"rows": [[5.0, 5.0]], "at": at}).items()}
        assert results == dict.fromkeys(["before", "late_reader", "copy"], total) | dict.fromkeys(
            ["after", "converted"], total + 8
        )
    assert cache.numpy()[:, 0].tolist() == [5, 5, 5, 1]


def test_graphs_share_a_cache_that_grows(device, probes):
    cache = device.tensor(np.zeros((2, 3)))
    writer, reader = sl.Graph(device), sl.Graph(device)
    rows = writer.input("rows", (1, 3))
    probes.put(writer.state(cache, (None, 3)), rows, at=writer.scalar("at"))
    reader.output("sums", ops.sum(reader.state(cache, ("S", 3)), axes=[0]))
    for at in range(40):
        feeds = {"rows": np.full((1, 3), float(at)), "at": at}
        if at == cache.shape[0]:
            with pytest.raises(sl.Error, match="the cache is full"):
                writer.run(feeds)
            cache.resize((at + 1, 3), keep=True)
        assert writer.run(feeds) == {}
        assert reader.run()["sums"].tolist() == [at * (at + 1) / 2] * 3


def test_a_step_that_changes_only_a_scalar_encodes_nothing(device, probes):
    cache = device.tensor(np.zeros((50, 2)))
    graph = sl.Graph(device)
    probes.put(graph.state(cache), graph.input("rows", (1, 2)), at=graph.scalar("at"))
    graph.resize({"rows": (1, 2), "at": 0})
    before = work(device)
    for at in range(50):
        graph.run({"rows": [[at, -1.0]], "at": at})
    assert work(device) == before
    assert_array_equal(cache.numpy()[:, 0], np.arange(50))


def test_an_update_drops_what_eager_calls_prepacked(device, probes):
    w, x = device.tensor(np.zeros((2, 2))), device.tensor(np.ones((8, 2)))
    graph = sl.Graph(device)
    probes.put(graph.state(w), graph.input("rows", (1, 2)), at=0)
    for value in (1.0, 2.0):
        graph.run({"rows": [[value, value]]})
        assert_array_equal(probes.dense(x, w).numpy(), np.full((8, 2), value))


def test_state_is_refused_where_it_would_go_wrong(device, probes):
    cache = device.tensor(np.zeros((2, 2)))
    graph = sl.Graph(device)
    rows = graph.input("rows", (1, 2))
    with pytest.raises(sl.Error, match=r"put updates `cache` in place: pass graph\.state"):
        probes.put(graph.weight(np.zeros((2, 2))), rows, at=0)
    probes.put(graph.state(cache), rows, at=0)
    with pytest.raises(sl.Error, match="is state already"):
        graph.state(ops.reshape(cache, (4,)))
    cache.resize((3, 2))
    with pytest.raises(sl.Error, match=r"has the shape \[3, 2\] and must have \[2, 2\]"):
        graph.run({"rows": [[1.0, 2.0]]})
    cache.resize((2, 2))
    graph.run({"rows": [[1.0, 2.0]]})
    assert cache.numpy()[0].tolist() == [1, 2]


def test_a_large_weight_is_narrowed_and_told_apart_in_every_part(device, rng):
    array = rng.standard_normal((1100, 1001), np.float32).T
    with sl.Graph(device) as graph:
        before = device.stats.weight_bytes
        graph.output("y", graph.weight(array, dtype="f16"))
        graph.weight(expected := array.astype(np.float16))
        assert device.stats.weight_bytes - before == expected.nbytes
        array[-1, -1] = np.inf
        graph.weight(array, dtype="f16")
        assert device.stats.weight_bytes - before == 2 * expected.nbytes
        array[-1, -1] = 1e5
        with pytest.raises(sl.Error, match="does not fit in f16"):
            graph.weight(array, dtype="f16")
        np.testing.assert_array_equal(graph.run()["y"], expected)

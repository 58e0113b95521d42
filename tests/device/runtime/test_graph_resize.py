"""Dynamic shapes: right results, and no more allocating or encoding than a change needs."""

import gc

import numpy as np
import pytest
from graph_probes import graph_of, library, work
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import shaderloom as sl
from shaderloom import ops
from shaderloom.runtime.formats import LAYOUTS
from shaderloom.runtime.graph import planner, runner
from shaderloom.templates.conv.reference import conv as conv2d

CONV = {"stride": (1, 1), "dilation": (1, 1), "activation": "none", "low": 0.0, "high": 6.0}


@pytest.fixture(scope="module")
def probes(build_library):
    return library(build_library)


def sequences(*ranges):
    return st.lists(st.tuples(*(st.integers(*each) for each in ranges)), min_size=3, max_size=6)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=4)
@given(shapes=sequences((0, 3), (2, 9), (2, 9)))
def test_a_network_matches_numpy_as_shapes_shrink_and_grow(device, layout, shapes):
    rng = np.random.default_rng(0)
    general, depthwise, point, dense = (
        rng.standard_normal(shape, np.float32) / 3
        for shape in [(5, 3, 3, 3), (5, 1, 3, 3), (7, 5, 1, 1), (7, 6)]
    )
    graph = sl.Graph(device)
    x = graph.input("x", ("N", 3, "H", "W"), layout=layout)
    a = ops.relu(ops.conv2d(x, graph.weight(general), padding=1))
    b = ops.add(ops.conv2d(a, graph.weight(depthwise), padding=1, groups=5), a)
    c = ops.max_pool2d(ops.mul(ops.conv2d(b, graph.weight(point)), 0.5), 2, stride=1)
    graph.output("map", c)
    graph.output("y", ops.matmul(ops.sum(c, axes=(2, 3)), graph.weight(dense)))
    for n, h, w in shapes:
        x = rng.standard_normal((n, 3, h, w), np.float32)
        a = np.maximum(conv2d(x, general, None, None, padding=(1,) * 4, groups=1, **CONV), 0)
        b = conv2d(a, depthwise, None, None, padding=(1,) * 4, groups=5, **CONV) + a
        c = np.einsum("nchw,oc->nohw", b, point[:, :, 0, 0]) / 2
        c = np.lib.stride_tricks.sliding_window_view(c, (2, 2), (2, 3)).max((4, 5))
        results = graph.run({"x": x})
        assert_allclose(results["map"], c, atol=1e-4)
        assert_allclose(results["y"], c.sum((2, 3)) @ dense, atol=1e-3)
        if n and layout in ("texture_width", "texture_channels"):  # which conv2d has kernels for
            assert {r.layout for r in graph.plan() if r.op in ("mul", "max_pool2d")} == {layout}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=5)
@given(shapes=sequences((1, 5), (1, 6), (0, 7), (1, 9)))
def test_matmul_and_broadcasts_match_numpy_in_every_layout(device, layout, shapes):
    rng = np.random.default_rng(0)
    graph = sl.Graph(device)
    a = graph.input("a", ("B", "M", "K"), layout=layout)
    b = graph.input("b", ("K", "N"), layout=layout)
    c = graph.input("c", (None, None, "N"), layout=layout)
    graph.output("y", ops.tanh(ops.add(c, ops.matmul(a, b))))
    for index, (batch, m, k, n) in enumerate(shapes):
        added = [(batch, m, n), (1, 1, n), (batch, 1, n)][(index + m) % 3]
        a, b, c = (rng.standard_normal(s, np.float32) for s in [(batch, m, k), (k, n), added])
        assert_allclose(graph.run({"a": a, "b": b, "c": c})["y"], np.tanh(a @ b + c), atol=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_virtual_resize_allocates_compiles_and_encodes_nothing(device, rng, layout):
    graph = sl.Graph(device)
    x = graph.input("x", (2, "C", "H", "W"), layout=layout)
    graph.output("y", ops.to_layout(ops.abs(ops.neg(x)), layout))
    graph.resize({"x": (2, 8, 30, 40)})
    before = work(device)
    for shape in [(2, 4, 3, 8), (2, 8, 30, 40), (2, 8, 17, 4), (2, 4, 30, 40)]:
        x = rng.standard_normal(shape, np.float32)
        assert_array_equal(graph.run({"x": x})["y"], abs(x))
    assert work(device) == before


def test_a_replay_sees_no_stale_size(device):
    graph = graph_of(device, lambda _, x: ops.sum(x), x=["N"])
    assert [graph.run({"x": np.ones(n)})["y"] for n in (8, 3, 8)] == [8, 3, 8]


def test_a_matmul_goes_to_matrix_vector_at_one_row(device, rng):
    w = rng.standard_normal((256, 256), np.float32)
    graph = graph_of(device, lambda g, x: ops.matmul(x, g.weight(w)), x=["M", 256])
    variants = []
    for rows in (1024, 1):
        x = rng.standard_normal((rows, 256), np.float32)
        assert_allclose(graph.run({"x": x})["y"], x @ w, atol=1e-3)
        variants.append(graph.plan()[0].variant)
        assert variants[-1] == ops.matmul(device.tensor(x), device.tensor(w)).variant
    assert ["matvec" in variant for variant in variants] == [False, True]


@pytest.mark.parametrize("cycle", [(40, 1), (1, 40), (1, 3, 40, 9)])
def test_alternating_shapes_encode_nothing_after_the_first_round(device, probes, rng, cycle):
    w = rng.standard_normal((6, 5), np.float32)
    graph = graph_of(device, lambda g, x: ops.neg(probes.dense(x, g.weight(w))), x=["M", 6])
    expected = {1: "dense_row", 3: "dense_split", 9: "dense_packed", 40: "dense_packed"}
    counts = []
    for _ in range(3):
        for rows in cycle:
            x = rng.standard_normal((rows, 6), np.float32)
            assert_allclose(graph.run({"x": x})["y"], -x @ w, atol=1e-5)
            assert graph.plan()[0].variant == expected[rows]
        counts.append(work(device))
    assert counts[0] == counts[2]


def test_an_input_is_prepacked_at_each_run_and_resizes_virtually(device, probes, rng):
    graph = graph_of(device, lambda _, x, w: probes.dense(x, w), x=[8, "K"], w=["K", "N"])
    counts = []
    for k, n in [(9, 9), (3, 7), (9, 2)]:
        x, w = rng.standard_normal((8, k), np.float32), rng.standard_normal((k, n), np.float32)
        assert_allclose(graph.run({"x": x, "w": w})["y"], x @ w, atol=1e-5)
        counts.append(work(device))
    assert [record.op for record in graph.plan()] == ["flip", "dense"]
    assert counts[0] == counts[2]


@pytest.mark.parametrize("layout", ["row_major", "texture_width"])
def test_storage_grows_geometrically(device, probes, layout):
    graph = sl.Graph(device)
    graph.output("y", ops.neg(graph.input("x", ("N", 64), layout=layout)))
    graph.resize({"x": (1, 64)})
    before = device.stats
    for rows in range(2, 1025):
        graph.resize({"x": (rows, 64)})
    assert device.stats.allocations - before.allocations <= 3 * 10
    assert device.stats.live_bytes - before.live_bytes <= 3 * 1024 * 64 * 4
    assert graph.run({"x": np.ones((1024, 64))})["y"].sum() == -1024 * 64


def test_a_bound_means_no_allocation(device, probes, rng):
    w = rng.standard_normal((300, 5), np.float32)
    graph = graph_of(device, lambda g, x: probes.dense(x, g.weight(w)), x=["M", 300])
    graph.reserve({"x": (24, 300)})
    before = device.stats.allocations
    variants = {}
    for rows in (1, 3, 24, 4, 2, 7):
        x = rng.standard_normal((rows, 300), np.float32)
        assert_allclose(graph.run({"x": x})["y"], x @ w, atol=1e-3)
        variants[rows] = graph.plan()[0].variant
    assert device.stats.allocations == before
    # Halving 24 or 23 never gives 4, whose scratch is the largest, so that shape does without.
    assert (variants[1], variants[3], variants[4]) == ("dense_row", "dense_split", "dense_packed")
    with pytest.raises(sl.Error, match="M is 25 in input `x`, past the 24 that was reserved"):
        graph.run({"x": np.ones((25, 300))})


def test_many_shapes_leave_caches_and_memory_bounded(device, build_library):
    fixed = build_library(
        {
            "count.yaml": """
                op: count
                inputs: {x: N}
                outputs: {y: N}
                values: {kind: N % 12}
                kernels: {plain: {template: count.wgsl.j2, specialize: [kind]}}
                """,
            "count.wgsl.j2": "fn element(i: u32) -> f32 { return load_x(i) + f32(params.kind); }",
        }
    )
    graph = graph_of(device, lambda _, x: fixed.ops.count(x), x=["N"])
    graph.resize({"x": (600,)})
    gc.collect()
    before = device.stats
    for size in range(1, 600):
        graph.resize({"x": (size,)})
    assert_array_equal(graph.run({"x": np.zeros(17)})["y"], [5] * 17)
    assert device.stats.live_bytes == before.live_bytes
    assert len(graph._runner._seen) == runner.CACHED_SHAPES
    assert len(graph._runner._planner._plans) == planner.CACHED_PLANS


def test_only_what_reads_a_change_is_chosen_again(device, probes, monkeypatch):
    graph = sl.Graph(device)
    a, b = graph.input("a", ["A"]), graph.input("b", ["B"])
    for _ in range(20):
        a, b = probes.double(a), ops.neg(b)
    graph.output("a", a)
    graph.output("b", b)
    graph.resize({"a": (9,), "b": (9,)})
    asked, choose = [], device.context.dispatcher.choose
    monkeypatch.setattr(
        device.context.dispatcher, "choose", lambda *c: asked.append(c[1]) or choose(*c)
    )
    assert_array_equal(graph.run({"a": np.ones(5), "b": np.ones(9)})["a"], [2**20] * 5)
    assert asked == ["double"]
    graph.run({"a": np.ones(5), "b": np.ones(9)})
    assert asked == ["double"]


def test_a_change_of_tuning_selects_again(device, probes, monkeypatch):
    graph = graph_of(device, lambda _, x, w: probes.dense(x, w), x=[1, 4], w=[4, 4])
    assert graph.plan()[-1].variant == "dense_row"
    (((library, op, forms, attrs, forced, layout), _),) = graph.calls()
    assert (op, [form and form.shape for form in forms]) == ("dense", [(1, 4), (4, 4), None])
    dispatcher, choose = device.context.dispatcher, device.context.dispatcher.choose
    assert choose(library, op, forms, attrs, forced, layout).variant.name == "dense_row"
    tuned = {"dense": "dense_packed"}
    monkeypatch.setattr(dispatcher, "choose", lambda *c: choose(*c[:4], tuned.get(c[1]), c[5]))
    dispatcher.forget()
    assert_array_equal(graph.run({"x": np.ones((1, 4)), "w": np.eye(4)})["y"], np.ones((1, 4)))
    assert graph.plan()[-1].variant == "dense_packed"


def test_only_dynamic_calls_are_dispatched_indirectly(device, monkeypatch):
    seen, record = [], device.context.backend.record

    def spy(commands, resizable):
        seen.append(resizable)
        return record(commands, resizable=resizable)

    monkeypatch.setattr(device.context.backend, "record", spy)

    def build(_, a, b):
        return ops.mul(ops.neg(a), ops.abs(b), variant="*")  # forced, and so not fused

    graph = graph_of(device, build, a=[1], b=["N"])
    assert_array_equal(graph.run({"a": [2.0], "b": [-1.0, 3.0]})["y"], [-2, -6])
    assert seen == [{1, 2}]


def test_a_tensor_too_large_for_a_texture_falls_back_to_a_buffer(device, rng):
    graph = sl.Graph(device)
    x = graph.input("x", ["N"], layout="texture_width")
    graph.output("y", ops.to_layout(ops.neg(x), "texture_width"))
    large = 4 * device.info.max_texture_extent + 1
    for size, layout in [(9, "texture_width"), (large, "row_major"), (7, "texture_width")]:
        x = rng.standard_normal(size, np.float32)
        y = graph.run({"x": x}, on_device=True)["y"]
        assert_array_equal(y.numpy(), -x)
        assert (y.layout, [record.layout for record in graph.plan()]) == (layout, [layout])


def test_push_constants_are_recorded_again(device, build_library):
    files = {
        "fill.yaml": """
            op: fill
            inputs: {x: N}
            outputs: {y: N}
            kernels: {raw: {template: fill.comp, block: {n: N}, workgroup: 1, grid: N}}
            """,
        "fill.comp": """
            #version 450
            layout(local_size_x = 1) in;
            layout(binding = 0) readonly buffer X { float x[]; };
            layout(binding = 1) writeonly buffer Y { float y[]; };
            layout(push_constant) uniform Push { uint n; };
            void main() { y[gl_WorkGroupID.x] = x[gl_WorkGroupID.x] + float(n); }
            """,
    }
    if device.info.backend != "vulkan":
        pytest.skip("GLSL alone runs on Vulkan")
    fill = build_library(files).ops.fill
    graph = graph_of(device, lambda _, x: fill(x), x=["N"])
    for size in (5, 2, 5):
        assert_array_equal(graph.run({"x": np.zeros(size)})["y"], [size] * size)

"""Fusion, layouts, barriers, memory reuse and submissions, as the plan shows them."""

import gc
import json

import numpy as np
import pytest
from graph_probes import graph_of, library, steps
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import shaderloom as sl
from shaderloom import ops


@pytest.fixture(scope="module")
def probes(build_library):
    return library(build_library)


def compare(device, rng, function, **shapes):
    """The steps of a graph, once it has matched the same calls made eagerly."""
    feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    graph = graph_of(device, lambda _, *values: function(*values), **shapes)
    expected = function(*map(device.tensor, feeds.values())).numpy()
    assert_allclose(graph.run(feeds)["y"], expected, atol=1e-4)
    return steps(graph)


@pytest.mark.parametrize("name", ["relu", "clip", "gelu", "silu", "sigmoid", "tanh"])
def test_bias_residual_and_activation_fuse(device, rng, name):
    def function(a, b, bias, residual):
        y = ops.add(bias, ops.add(ops.matmul(a, b), residual))
        return getattr(ops, name)(y, **{"low": -0.5} if name == "clip" else {})

    found = compare(device, rng, function, a=(5, 4), b=(4, 3), bias=(1, 3), residual=(5, 3))
    assert found == [f"matmul+add+add+{name}"]


@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        (lambda y, c: ops.gelu(y, approximate="tanh"), ["matmul+gelu"]),
        (lambda y, c: ops.add(ops.relu(y), c), ["matmul+relu+add"]),
        (lambda y, c: ops.tanh(ops.relu(y)), ["matmul+relu+tanh"]),
        (lambda y, c: ops.add(ops.add(y, c), c), ["matmul+add+add"]),
        (lambda y, c: ops.add(y, y), ["matmul+add"]),
        (lambda y, c: ops.add(y, 1.0), ["matmul+add"]),
        (lambda y, c: ops.sub(y, c), ["matmul+sub"]),
        (lambda y, c: ops.mul(ops.relu(y), y), ["matmul+relu+mul"]),
        (lambda y, c: ops.sin(y), ["matmul", "sin"]),
        (lambda y, c: ops.relu(y, variant="relu_*"), ["matmul", "relu"]),
        (lambda y, c: ops.add(y, ops.reshape(c, (3, 1, 3))), ["matmul", "add"]),
    ],
)
def test_what_no_rule_fits_is_a_program_or_stays_apart(device, rng, tail, expected):
    shapes = {"a": (3, 4), "b": (4, 3), "c": (3, 3)}
    assert compare(device, rng, lambda a, b, c: tail(ops.matmul(a, b), c), **shapes) == expected


@pytest.mark.parametrize(("shape", "fused"), [((4, 1, 1), True), ((4,), False), ((4, 1), False)])
def test_a_conv_takes_a_bias_along_its_channels_only(device, rng, shape, fused):
    shapes = {"x": (1, 3, 4, 4), "w": (4, 3, 1, 1), "c": shape}
    found = compare(device, rng, lambda x, w, c: ops.add(ops.conv2d(x, w), c), **shapes)
    assert ("conv2d+add" in found) == fused


def test_a_fusion_stays_right_as_an_add_starts_to_broadcast(device, rng):
    shapes = {"a": ["M", 4], "b": [4, 3], "c": [None, None]}
    graph = graph_of(device, lambda _, a, b, c: ops.relu(ops.add(ops.matmul(a, b), c)), **shapes)
    cases = [(5, (5, 3), 1), (5, (5, 1), 1), (1, (1, 3), None), (1, (6, 3), 2), (5, (1, 3), None)]
    for rows, added, count in cases:
        a, b, c = (rng.standard_normal(shape, np.float32) for shape in [(rows, 4), (4, 3), added])
        assert_allclose(graph.run({"a": a, "b": b, "c": c})["y"], np.maximum(a @ b + c, 0), 0, 1e-5)
        assert count in (None, len(steps(graph)))


def test_fused_clips_each_keep_their_own_bound(device):
    for high in (1000015, 1000025):
        graph = sl.Graph(device)
        y = ops.conv2d(graph.input("x", (1, 1, 1, 1)), graph.weight(np.ones((1, 1, 1, 1))))
        graph.output("fixed", ops.clip(y, high=high))
        assert graph.run({"x": np.full((1, 1, 1, 1), 2e6)})["fixed"].item() == high
        assert steps(graph) == ["conv2d+clip"]


def test_a_fused_attr_can_be_a_scalar(device):
    graph = sl.Graph(device)
    y = ops.matmul(graph.input("x", (1, 1)), graph.weight([[1.0]]))
    graph.output("y", ops.clip(y, high=graph.scalar("high", "f32")))
    assert [graph.run({"x": [[9.0]], "high": h})["y"].item() for h in (2.5, 4)] == [2.5, 4]
    assert steps(graph) == ["matmul+clip"]


def test_a_users_op_fuses_by_its_own_rules(device, probes, rng):
    def function(x, w, bias):
        return probes.double(ops.add(probes.dense(x, w), bias))

    assert compare(device, rng, function, x=(3, 4), w=(4, 5), bias=(5,)) == ["dense+add+double"]


def test_fusion_leaves_a_call_to_a_users_kernel(device, open_device, build_library):
    files = {
        "outer.yaml": "{extends: matmul, kernels: {outer: {template: o.wgsl.j2, when: K == 1}}}",
        "o.wgsl.j2": "fn element(i: u32) -> f32 { return load_a(i / 2u) * load_b(i % 2u); }",
    }
    with open_device(device.info.backend, libraries=[build_library(files)]) as extended:
        shapes = {"a": [2, "K"], "b": ["K", 2]}
        graph = graph_of(extended, lambda _, a, b: ops.relu(ops.matmul(a, b)), **shapes)
        for k, expected in [(3, ["matmul+relu"]), (1, ["matmul", "relu"]), (2, ["matmul+relu"])]:
            y = graph.run({"a": np.ones((2, k)), "b": np.tile([1.0, -1.0], (k, 1))})["y"]
            assert (y.tolist(), steps(graph)) == ([[k, 0]] * 2, expected)
            assert (graph.plan()[0].variant == "matmul_outer") == (k == 1)


def test_any_value_can_be_read_back(device, rng):
    a, b = rng.standard_normal((2, 4, 4), np.float32)
    graph = sl.Graph(device)
    hidden = ops.matmul(graph.input("a", (4, 4)), graph.weight(b))
    unused = ops.neg(hidden)
    graph.output("y", ops.abs(ops.relu(hidden)))
    fused = graph.plan()[0].outputs[0]
    results = graph.run({"a": a}, read={"hidden": hidden, "unused": unused, "fused": fused})
    for name, expected in [("hidden", a @ b), ("unused", -a @ b), ("fused", (a @ b).clip(0))]:
        assert_allclose(results[name], expected, atol=1e-5)
    assert list(graph.run({"a": a})) == ["y"]
    assert steps(graph) == ["matmul+relu", "abs"]


def test_layouts_are_chosen_over_the_whole_graph(device, rng):
    def function(x, w):
        # Converting `x` serves both branches, and the sum serves both readers.
        y = ops.add(ops.conv2d(ops.abs(x), w), ops.conv2d(ops.neg(x), w))
        return ops.mul(ops.exp(ops.tanh(y)), ops.abs(x))

    found = compare(device, rng, function, x=(2, 4, 3, 3), w=(4, 4, 1, 1))
    assert [index for index, op in enumerate(found) if op == "to_layout"] == [0, len(found) - 1]


def test_a_pin_holds_and_weights_are_converted_once(device, rng):
    x, w = rng.standard_normal((2, 2, 5, 3, 3), np.float32)
    graph = sl.Graph(device)
    y = ops.mul(ops.to_layout(graph.input("x", x.shape), "texture_channels"), graph.weight(w))
    graph.output("plain", y)
    graph.output("pinned", ops.to_layout(y, "texture_channels"))
    results = graph.run({"x": device.tensor(x, layout="channels_last")})
    assert [tensor.layout for tensor in results.values()] == ["row_major", "texture_channels"]
    assert steps(graph) == ["to_layout", "mul", "to_layout"]
    for tensor in results.values():
        assert_array_equal(tensor.numpy(), x * w)


def test_views_copy_nothing(device, rng):
    def function(x):
        return ops.flatten(ops.neg(ops.unsqueeze(ops.reshape(x, (3, -1)), [0])))

    assert compare(device, rng, function, x=(2, 6)) == ["neg"]


def test_barriers_go_only_between_dependent_dispatches(device):
    def build(_, x):
        x = ops.neg(x)
        # Forced calls are not fused.
        a, b, c = (op(x, variant="*") for op in (ops.abs, ops.exp, ops.sin))
        return ops.mul(ops.mul(a, b, variant="*"), ops.cos(c, variant="*"))

    graph = graph_of(device, build, x=[64])
    waits = [record.op for record in graph.plan() if record.barrier]
    assert waits == ["abs", "mul", "mul"]


@settings(max_examples=15)
@given(picks=st.lists(st.tuples(*[st.integers(0, 99)] * 3), min_size=1, max_size=25))
def test_random_graphs_have_no_hazard_between_barriers(device, probes, picks):
    """A software driver runs dispatches in order, so this looks at the commands themselves."""
    x = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)
    calls = [
        (lambda a, b: ops.sin(ops.add(a, b)), lambda a, b: np.sin(a + b)),
        (lambda a, b: ops.tanh(ops.matmul(a, b)), lambda a, b: np.tanh(a @ b)),
        (lambda a, b: ops.div(probes.dense(a, b), 4), lambda a, b: a @ b / 4),
        (lambda a, b: probes.signs(a)[1], lambda a, b: np.minimum(a, 0)),
        (lambda a, b: ops.reshape(ops.flatten(a), (4, 4)), lambda a, b: a),
        (lambda a, b: ops.to_layout(a, "texture_width"), lambda a, b: a),
    ]
    graph = sl.Graph(device)
    pairs = [(graph.input("x", ("M", "M")), x)]
    for call, *operands in picks:
        values, arrays = zip(*(pairs[-1 - i % len(pairs)] for i in operands), strict=True)
        record, compute = calls[call % len(calls)]
        pairs.append((record(*values), compute(*arrays)))
    for index, (value, _) in enumerate(pairs[::-3]):
        graph.output(str(index), value)
    commands, record = [], device.context.backend.record
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            device.context.backend, "record", lambda c, **k: commands.extend(c) or record(c, **k)
        )
        results = graph.run({"x": x})
    for result, (_, expected) in zip(results.values(), pairs[::-3], strict=True):
        assert_allclose(result, expected, atol=5e-3)
    wave = []
    for command in commands:
        # Where the driver limits loops, the backend itself fills a last slot, for its probe.
        slots = command.pipeline.source.slots[: len(command.resources)]
        uses = [(r, slot.writable) for r, slot in zip(command.resources, slots, strict=True)]
        hazard = any(a is b and (p or q) for a, p in uses for b, q in wave)
        assert hazard == command.barrier
        wave = uses if hazard else wave + uses


def test_a_chain_runs_in_two_buffers_and_several_submissions(device):
    gc.collect()
    live = device.stats.live_bytes
    graph = sl.Graph(device, submission_budget=100)
    y = graph.input("x", ["N"])
    for _ in range(1000):
        y = ops.add(y, 1, variant="add_*")  # forced, and so not fused
    graph.output("y", y)
    for size in (256, 5):
        assert_array_equal(graph.run({"x": np.zeros(size)})["y"], [1000] * size)
    assert len(graph._runner.plan.programs.parts) == 10
    assert device.stats.live_bytes - live <= 2 * 1024 + 16


def test_short_parts_are_submitted_apart(device):
    """A few long dispatches are what a watchdog ends, and a queue would batch so few."""
    graph = sl.Graph(device, submission_budget=2)
    y = graph.input("x", [4])
    for _ in range(12):
        y = ops.add(y, 1, variant="add_*")  # forced, and so not fused
    graph.output("y", y)
    graph.run({"x": np.ones(4)})
    queue, counter = device.context.backend._queue, {"vulkan": "submitted", "wgpu": "batch"}
    before = getattr(queue, counter[device.info.backend])
    assert_array_equal(graph.run({"x": np.zeros(4)})["y"], [12] * 4)
    assert getattr(queue, counter[device.info.backend]) - before >= 6


def test_a_plan_prints_and_a_profile_is_saved(device, tmp_path):
    graph = graph_of(device, lambda _, x: ops.neg(ops.relu(ops.matmul(x, x))), x=["M", "M"])
    with pytest.raises(sl.Error, match="`x` is not known yet"):
        graph.plan()
    graph.run({"x": np.ones((64, 64))})
    plan = graph.plan()
    heading, *rows = str(plan).splitlines()
    assert heading.split()[:3] == ["#", "op", "variant"]
    assert all(record.variant in row for record, row in zip(plan, rows, strict=True))
    assert "matmul + relu" in rows[0]
    assert plan[-1].key == ops.neg(device.tensor(np.ones((64, 64)))).key
    if "timestamps" not in device.info.features:
        pytest.skip("the device has no timestamp queries")
    profile = graph.profile()
    assert [record.key for record in profile] == [record.key for record in plan]
    assert profile.seconds > 0
    assert "total" in str(profile)
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["dur"] for event in events] == [record.seconds * 1e6 for record in profile]
    with pytest.raises(sl.Error, match="cannot write the trace"):
        profile.save(tmp_path / "absent" / "trace.json")

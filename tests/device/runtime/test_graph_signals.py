"""Between 1D convs that run on images of one row, a signal keeps its channels last."""

import numpy as np
import pytest
from graph_probes import steps, work
from random_chains import assert_same, data, on

import shaderloom as sl
from shaderloom import ops

CHANNELS = 8
#: The batch and the length, in the order in which a graph meets them.
SIZES = [(2, 6), (2, 5), (1, 1), (3, 9), (2, 6)]


def conv(graph, x):
    """Each channel plus twice its next sample."""
    channels = x.shape[1]
    taps = graph.weight(np.tile(np.float32([1, 2]), (channels, 1, 1, 1)))
    y = ops.conv2d(ops.unsqueeze(x, [2]), taps, padding=(0, 0, 0, 1), groups=channels)
    return ops.squeeze(y, axes=[2])


def convolved(x):
    return x + 2 * np.pad(x[..., 1:], ((0, 0), (0, 0), (0, 1)))


def grow(graph, rng, pool, mask):
    """One more value, and the function that gives it from the arrays of the pool and the mask."""
    i = int(rng.integers(max(len(pool) - 2, 0), len(pool)))
    x = pool[i]
    j = int(rng.choice([n for n, other in enumerate(pool) if other.shape[1] == x.shape[1]]))
    channels, other = x.shape[1], pool[j]
    scale = np.float32(rng.integers(-2, 3, [(channels, 1), (1, channels, 1)][rng.integers(2)]))
    axis = int(rng.choice([1, -2]))
    options = [
        (lambda: conv(graph, x), lambda a, _: convolved(a[i])),
        (lambda: ops.relu(x) - other, lambda a, _: np.maximum(a[i], 0) - a[j]),
        (lambda: x * graph.weight(scale) + 1.0, lambda a, _: a[i] * scale + 1),
        (lambda: mask * x, lambda a, m: m * a[i]),
        (lambda: ops.where(x > 0.0, other, x), lambda a, _: np.where(a[i] > 0, a[j], a[i])),
        (lambda: ops.neg(x[:, ::-1]), lambda a, _: -a[i][:, ::-1]),
    ]
    if channels > 4:
        half = channels // 2
        options.append(
            (lambda: x[:, :half] + x[:, half:], lambda a, _: a[i][:, :half] + a[i][:, half:])
        )
    if channels < 16:
        options += 2 * [
            (lambda: ops.concat([x, other], axis=axis), lambda a, _: np.hstack([a[i], a[j]]))
        ]
    record, compute = options[rng.integers(len(options))]
    return record(), compute


def check(device, seed):
    rng = np.random.default_rng(seed)
    with sl.Graph(device) as graph:
        x, mask = graph.input("x", ("N", CHANNELS, "L")), graph.input("mask", ("N", 1, "L"))
        pool, functions = [conv(graph, x)], []
        for _ in range(5):
            value, function = grow(graph, rng, pool, mask)
            pool.append(value)
            functions.append(function)
        inner, axis = int(rng.integers(len(pool))), int(rng.choice([0, 2, -1]))
        graph.output("last", conv(graph, pool[-1]))
        graph.output("twice", ops.concat([pool[inner], pool[inner]], axis=axis))
        for batch, length in SIZES:
            # Whole numbers stay exact, however the steps are fused.
            feeds = {
                "x": np.round(np.clip(data(rng, (batch, CHANNELS, length), "f32"), -9, 9)),
                "mask": np.float32(rng.integers(0, 2, (batch, 1, length))),
            }
            feeds["x"][0, :2, 0] = np.inf, -np.inf
            with np.errstate(invalid="ignore"):
                arrays = [convolved(feeds["x"])]
                for function in functions:
                    arrays.append(function(arrays, feeds["mask"]))
                last = convolved(arrays[-1])
            results, note = graph.run(feeds), f"seed {seed} at {batch, length}\n{graph.plan()}"
            assert_same(results["last"], last, note, 0)
            assert_same(results["twice"], np.concatenate([arrays[inner]] * 2, axis), note, 0)


@on("vulkan")
def test_a_random_graph_of_signals_agrees_with_numpy(device):
    check(device, 0)


@pytest.mark.slow
def test_more_random_graphs_of_signals(device):
    for seed in range(1, 4):
        check(device, seed)


@on("vulkan")
def test_nothing_is_transposed_between_two_convs(device, rng):
    with sl.Graph(device) as graph:
        rows = graph.input("rows", (1, "L", CHANNELS))
        first = conv(graph, ops.permute(rows, axes=(0, 2, 1)))
        gated = first[:, :4] * ops.abs(first[:, 4:])
        joined = ops.concat([gated, conv(graph, gated)], axis=1)
        graph.output("y", ops.permute(conv(graph, joined + first), axes=(0, 2, 1)))
        graph.reserve({"rows": (1, 9, CHANNELS)})
        plan = graph.plan()
        assert steps(graph) == ["conv2d", "abs+mul", "conv2d", "add", "conv2d"]
        assert len(plan) == 6  # one half of the concat is copied, as its conv reads the other
        assert {record.layout for record in plan} == {"channels_last"}
        assert any(value is gated for record in plan for value in record.outputs)
        graph.run({"rows": np.ones((1, 9, CHANNELS))})
        before, x = work(device), rng.standard_normal((1, CHANNELS, 7), np.float32)
        y = graph.run({"rows": x.swapaxes(1, 2)})["y"]
        assert work(device) == before
    first = convolved(x)
    gated = first[:, :4] * abs(first[:, 4:])
    assert_same(y, convolved(np.hstack([gated, convolved(gated)]) + first).swapaxes(1, 2))


def conv1d(x, weight, stride=1, padding=(0, 0), dilation=1):
    padded = np.pad(x, ((0, 0), (0, 0), padding))
    span = dilation * (weight.shape[2] - 1) + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, 2)[:, :, ::stride, ::dilation]
    return np.einsum("nclk,ock->nol", windows, weight)


@on("vulkan")
def test_a_stack_of_conv1d_keeps_its_channels_last(device, rng):
    first, second = rng.standard_normal((2, CHANNELS, CHANNELS, 3), np.float32)
    bias, attrs = np.float32(range(CHANNELS)), {"stride": 2, "padding": (3, 1), "dilation": 2}
    with sl.Graph(device) as graph:
        x = ops.permute(graph.input("rows", ("N", "L", CHANNELS)), axes=(0, 2, 1))
        x = ops.relu(ops.conv1d(x, graph.weight(first), graph.weight(bias), **attrs))
        y = ops.conv1d(x, graph.weight(second), padding=1) + x
        graph.output("y", ops.permute(y, axes=(0, 2, 1)))
        for batch, length in [(2, 9), (2, 11)]:
            rows = rng.standard_normal((batch, length, CHANNELS), np.float32)
            x = np.maximum(conv1d(rows.swapaxes(1, 2), first, **attrs) + bias[:, None], 0)
            expected = (conv1d(x, second, padding=(1, 1)) + x).swapaxes(1, 2)
            np.testing.assert_allclose(graph.run({"rows": rows})["y"], expected, 1e-4, 1e-4)
        assert [(record.op, record.fused) for record in graph.plan()] == [
            ("conv2d", ("relu",)),
            ("conv2d", ("add",)),
        ]
        with pytest.raises(sl.Error, match="larger than the padded input"):
            graph.resize({"rows": (2, 0, CHANNELS)})


@on("vulkan")
@pytest.mark.parametrize(
    ("count", "variant", "expected"),
    [(1, None, "conv1d"), (2, None, "conv2d"), (2, "conv1d_direct_*", "conv1d")],
)
def test_conv1d_runs_on_images_only_where_that_pays(device, monkeypatch, count, variant, expected):
    monkeypatch.setattr("shaderloom.runtime.graph.plan.Plan.record", lambda plan: None)
    with sl.Graph(device) as graph:
        x = graph.input("x", (2, CHANNELS, 9))
        for _ in range(count):
            x = ops.conv1d(x, graph.weight(np.ones((CHANNELS, CHANNELS, 3))), variant=variant)
        graph.output("y", x)
        assert {record.op for record in graph.plan()} - {"to_layout", "as_strided"} == {expected}


SCALE = """
op: {op}
inputs: {{x: {shape}}}
outputs: {{y: {shape}}}
kernels: {{plain: {{template: scale.wgsl.j2}}}}
"""


@pytest.mark.parametrize(
    ("name", "more", "cause"),
    [
        ("imag", "attrs: {by: f32}", "has no op `imag`"),
        ("image", "", "both need an attr `by`"),
        ("image", "attrs: {by: {type: f32, length: 2}}", "twice as many and a default"),
    ],
)
def test_on_images_must_name_an_op_that_fits(write_specs, tmp_path, name, more, cause):
    files = {
        "signal.yaml": SCALE.format(op="signal", shape='"N, C, L"')
        + f"attrs: {{by: f32}}\non_images: {name}",
        "image.yaml": SCALE.format(op="image", shape='"N, C, H, W"') + more,
        "scale.wgsl.j2": "fn element(i: u32) -> f32 { return load_x(i); }",
    }
    with pytest.raises(sl.Error, match=rf"(?s)signal\.yaml:\d.*{cause}"):
        sl.generate(write_specs(files), tmp_path / "out")

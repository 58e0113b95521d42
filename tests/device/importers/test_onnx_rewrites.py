"""Nodes that need no dispatch of their own, and give what ONNX Runtime gives."""

from dataclasses import replace

import numpy as np
import pytest
from onnx_fixtures import compare, model_of
from random_chains import on

import shaderloom as sl

SPECIAL = [np.nan, np.inf, -np.inf]


def calls(plan):
    """Each call once, with what it fused. A copy has no outputs to tell it by."""
    named = {r.outputs or index: "+".join((r.op, *r.fused)) for index, r in enumerate(plan)}
    return list(named.values())


def floats(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


@pytest.fixture
def plan_of(device, monkeypatch):
    """A model's plan, for which no pipeline is built."""

    def plan(model, precision="f32"):
        with monkeypatch.context() as patch:
            patch.setattr("shaderloom.runtime.graph.plan.Plan.record", lambda plan: None)
            with sl.load_onnx(model, device, precision=precision) as graph:
                return graph.plan()

    return plan


def conformer(rng, length):
    """Its convolution module, with a reflected border and a norm that other models have."""
    return model_of(
        f"""(float[2, {length}, 8] x) => (float[2, ?, 8] y) {{
            t = Transpose<perm = [0, 2, 1]>(x)  wide = Conv(t, up)
            a, b = Split<axis = 1, num_outputs = 2>(wide)  s = Sigmoid(b)  g = Mul(a, s)
            p = Pad<mode = "reflect">(g, border)  d = Conv<group = 8>(p, taps)
            n = InstanceNormalization(d, scale, scale)  r = Relu(n)
            q = Pad(r, causal)  c = Conv(q, down)
            back = Transpose<perm = [0, 2, 1]>(c)  y = Add(x, back)
        }}""",
        up=floats(rng, 16, 8, 1),
        taps=floats(rng, 8, 1, 3),
        down=floats(rng, 8, 8, 3),
        scale=floats(rng, 8),
        border=[0, 0, 1, 0, 0, 1],
        causal=[0, 0, 2, 0, 0, 0],
    )


@pytest.mark.parametrize("precision", ["f32", "f16"])
@on("wgpu")
def test_1d_convs_keep_their_channels_last(plan_of, rng, precision):
    found = calls(plan_of(conformer(rng, 12), precision))
    inner = ["conv2d", "sigmoid+mul", "pad", "conv2d", "instance_norm+relu"]
    casts = ["cast"] if precision == "f16" else []
    assert found == [*casts, *inner, "conv2d+add", *casts]


@pytest.mark.slow
def test_1d_convs_give_their_results_at_any_length(device, rng):
    compare(device, conformer(rng, "L"), *({"x": floats(rng, 2, n, 8)} for n in (12, 3, 17)))


@pytest.mark.parametrize(
    ("pad", "pads", "joins"),
    [
        ("Pad(x, pads)", [0, 0, 0, 2, 0, 0, 1, 0], True),
        ("Pad(x, pads, one)", [0, 0, 0, 2, 0, 0, 1, 0], False),
        ('Pad<mode = "edge">(x, pads)', [0, 0, 0, 2, 0, 0, 1, 0], False),
        ("Pad(x, pads)", [0, 0, -1, 2, 0, 0, 1, 0], False),
        ("Pad(x, pads)", [1, 0, 0, 2, 0, 0, 1, 0], False),
    ],
)
@on("wgpu")
def test_only_a_border_of_zeros_joins_a_conv(device, rng, pad, pads, joins):
    model = model_of(
        f"""(float[1, 4, H, 5] x) => (float[?, 4, ?, ?] y) {{
            p = {pad}  y = Conv<group = 4, strides = [2, 1], auto_pad = "SAME_UPPER">(p, w)
        }}""",
        w=floats(rng, 4, 1, 3, 3),
        pads=pads,
        one=np.float32(1),
    )
    feeds = [{"x": floats(rng, 1, 4, height, 5)} for height in (6, 5)]
    feeds[0]["x"][0, :3, 2, 2] = SPECIAL
    assert ("pad" not in calls(compare(device, model, *feeds))) == joins


@pytest.mark.parametrize(("size", "expected"), [(1, "conv2d"), (1e3, "conv2d mul+add")])
@on("wgpu")
def test_a_frozen_batch_norm_joins_a_convs_weights(device, rng, size, expected):
    model = model_of(
        """(float[1, 4, 3, 5] x) => (float[1, 4, 3, 5] y) {
            c = Conv<group = 4, pads = [1, 1, 1, 1]>(x, w)  m = Mul(scale, c)  y = Add(m, shift)
        }""",
        w=floats(rng, 4, 1, 3, 3),
        scale=np.float32([2, -1, 0, size]).reshape(1, 4, 1, 1),
        shift=floats(rng, 4, 1, 1),
    )
    x = floats(rng, 1, 4, 3, 5)
    x[0, :3, 0, 0] = SPECIAL
    found = calls(compare(device, model, {"x": x}, tolerance=1e-5 * size))
    assert [call for call in found if call != "to_layout"] == expected.split()


@on("wgpu")
def test_a_gather_of_one_fixed_index_is_a_view(device, rng):
    text = """(float[3, N, 8] x) => (float[1, N, 8] y) {
        a = Gather(x, last)  b = Gather(x, first)  y = Add(a, b)
    }"""
    feeds = ({"x": floats(rng, 3, n, 8)} for n in (2, 5))
    assert calls(compare(device, model_of(text, last=-1, first=[0]), *feeds)) == ["add"]
    beyond = model_of(text, last=3, first=[0])
    with sl.load_onnx(beyond, device) as graph, pytest.raises(sl.Error, match="out of range"):
        graph.run({"x": floats(rng, 3, 2, 8)})


@on("wgpu")
def test_prelu_has_no_step_that_a_product_cannot_run(device, plan_of, rng):
    slope = np.float32([0.25, -2, 0, 1] * 2)
    x = np.float32([*SPECIAL, -3, 0, 2])[:, None].repeat(8, 1)
    alone = model_of("(float[6, 8] x) => (float[6, 8] y) { y = PRelu(x, slope) }", slope=slope)
    compare(device, alone, {"x": x}, tolerance=0)
    text = "(float[6, 8] x) => (float[6, 8] y) { h = MatMul(x, w)  y = PRelu(h, slope) }"
    assert len(calls(plan_of(model_of(text, w=floats(rng, 8, 8), slope=slope)))) == 1


@on("wgpu")
def test_a_gate_joins_a_conv_from_either_side(plan_of, rng):
    text = """(float[2, 8, 1, 1] gate, float[2, 8, 3, 3] x) => (float[2, 4, 3, 3] y) {
        g = Mul(gate, x)  y = Conv(g, w)
    }"""
    found = calls(plan_of(model_of(text, w=floats(rng, 4, 8, 1, 1))))
    assert [call for call in found if call != "to_layout"] == ["scaled_conv2d"]


@on("wgpu")
def test_a_concat_of_one_tensor_does_not_narrow_it(plan_of, rng):
    text = """(float[4, 4] x) => (float[4, 4] y, float[4, 4] same) {
        same = Concat<axis = 0>(x)  y = MatMul(same, w)
    }"""
    plan = plan_of(model_of(text, w=floats(rng, 4, 4)), "f16")
    assert calls(plan) == ["cast", "matmul", "cast"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("r = Softmax(c)", "softmax"),
        ("r = LayerNormalization(c, half, half)", "layer_norm"),
        ("r = LayerNormalization(c, fine, half)", "cast layer_norm cast"),
        ("r = ReduceMean(c, last)", "mean"),
    ],
)
@on("wgpu")
def test_casts_around_an_op_that_computes_in_f32_vanish(device, rng, body, expected):
    model = model_of(
        f"""(float16[4, 72] x) => (float16[4, ?] y) {{
            c = Cast<to = 1>(x)  {body}  y = Cast<to = 10>(r)
        }}""",
        half=np.float32(np.float16(rng.uniform(-0.25, 0.25, 72))),
        fine=np.float32(rng.uniform(-0.25, 0.25, 72)),
        last=[-1],
    )
    x = floats(rng, 4, 72, dtype=np.float16)
    x[0, 5], x[1] = np.nan, 60_000 * np.sign(x[1]) if "Norm" in body else 60_000
    assert calls(compare(device, model, {"x": x}, tolerance=1e-3)) == expected.split()


def layer_scale(ending):
    return model_of(
        f"""(float[4, 4] x, float[4, 4] z) => (float[4, 4] y) {{
            h = MatMul(x, eye)  branch = MatMul(z, eye)  m = Mul(branch, gamma)  t = Transpose(m)
            {ending}  y = MatMul(r, eye)
        }}""",
        eye=np.eye(4, dtype=np.float32),
        gamma=np.float32([1e-6, -3e-6, 0, 1.3e-7]),
    )


@pytest.mark.parametrize(
    ("ending", "half"),
    [("r = Add(h, t)", True), ("s = Add(h, t)  r = Reciprocal(s)", False), ("r = Neg(t)", False)],
)
@on("wgpu")
def test_a_tiny_layer_scale_leaves_its_sum_in_f16(plan_of, ending, half):
    plan = plan_of(layer_scale(ending), "f16")
    casts = sum((record.op, *record.fused).count("cast") for record in plan)
    assert (casts == 3) == half  # of x, z and y


@pytest.mark.slow
@on("wgpu")
def test_a_tiny_layer_scale_keeps_its_value(device, rng):
    """Rounded to f16, the last scale would be 8% off."""
    feeds = {"x": np.zeros((4, 4), np.float32), "z": np.full((4, 4), 6e4, np.float32)}
    compare(device, layer_scale("r = Add(h, t)"), feeds, precision="f16", tolerance=2e-4)


@on("wgpu")
@pytest.mark.parametrize(
    ("attrs", "channels", "expected"),
    [
        ("", 8, "matmul+relu"),
        ("<group = 2>", 4, "conv2d+relu"),
        ("<pads = [0, 1, 0, 0]>", 8, "conv2d+relu"),
    ],
)
def test_a_conv_of_pooled_channels_is_a_linear_layer(device, rng, attrs, channels, expected):
    model = model_of(
        f"""(float[N, 8, 1, 1] x) => (float[N, 6, 1, ?] y) {{
            c = Conv{attrs}(x, w, b)  y = Relu(c)
        }}""",
        w=floats(rng, 6, channels, 1, 1),
        b=floats(rng, 6),
    )
    assert expected in calls(compare(device, model, {"x": floats(rng, 3, 8, 1, 1)}))


@on("wgpu")
@pytest.mark.parametrize(
    ("axes", "end", "gathers"),
    [((1, 2), -2, 1), ((-2, 1), -2, 1), ((2, 3), -2, 0), ((1, 1), -2, 0), ((1, 2), -3, 0)],
)
def test_rolls_of_two_axes_are_one_gather(device, rng, axes, end, gathers):
    model = model_of(
        f"""(float[N, 5, 7, 4] x) => (float[N, ?, ?, ?] y) {{
            a = Slice(x, one, far, first)  b = Slice(x, zero, one, first)
            r = Concat<axis = {axes[0]}>(a, b)
            c = Slice(r, start, far, second)  d = Slice(r, zero, end, second)
            y = Concat<axis = {axes[1]}>(c, d)
        }}""",
        **{"zero": [0], "one": [1], "far": [2**63 - 1], "start": [-2], "end": [end]},
        first=[axes[0]],
        second=[axes[1]],
    )
    found = calls(compare(device, model, *({"x": floats(rng, n, 5, 7, 4)} for n in (2, 1))))
    assert found == ["gather"] if gathers else "gather" not in found


@on("wgpu")
@pytest.mark.parametrize("ran", [False, True])
@pytest.mark.parametrize(
    ("node", "place"),
    [
        ("Add(r, four)", "Add `y`"),
        ("Reshape(r, halves)", "Reshape `y`"),
        ("MatMul(r, square)", "MatMul `y`"),
        ("Concat<axis = 0>(r, square)", "Concat `y`"),
    ],
)
def test_an_error_in_the_shapes_of_a_run_names_its_node(device, monkeypatch, node, place, ran):
    monkeypatch.setattr("shaderloom.runtime.graph.plan.Plan.record", lambda plan: None)
    model = model_of(
        f"(float[1, N] x) => (float[?, ?] z) {{ r = Relu(x)  y = {node}  z = Neg(y) }}",
        four=np.ones(4, np.float32),
        halves=[2, -1],
        square=np.ones((4, 4), np.float32),
    )
    with sl.load_onnx(model, device) as graph:
        if ran:
            graph.resize({"x": (1, 4)})
        with pytest.raises(sl.Error) as raised:
            graph.resize({"x": (1, 3)})
    assert str(raised.value).count("(at ") == 1 and f"(at {place})" in str(raised.value)


@on("wgpu")
@pytest.mark.parametrize("node", ["MatMul(x, w)", "Gemm(x, w)"])
def test_an_f16_weight_is_transposed_once_for_nvidias_tensor_cores(device, monkeypatch, rng, node):
    info = replace(device.info, features=device.info.features | {"cooperative_matrix2"})
    monkeypatch.setattr(sl.Device, "info", property(lambda _: info), raising=False)
    x, w = (np.float32(rng.integers(-2, 3, shape)) for shape in ((5, 24), (24, 16)))
    model = model_of(f"(float[5, 24] x) => (float[5, 16] y) {{ y = {node} }}", w=w)
    with sl.load_onnx(model, device, precision="f16") as graph:
        np.testing.assert_array_equal(graph.run({"x": x})["y"], x @ w)
        assert "permute" not in calls(graph.plan())
        (task,) = (t for t, _ in graph._runner.load({"x": x})[0].dispatches() if "b" in t.bound)
        assert task.group.choice.call.env.transpose_b

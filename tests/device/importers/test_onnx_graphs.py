"""Shape arithmetic, fusions, int64 and f16 in imported graphs."""

import numpy as np
import pytest
from onnx_fixtures import compare, model_of

import shaderloom as sl


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def ops_of(plan):
    return list({record.outputs: record.op for record in plan if record.outputs}.values())


def test_shape_chains_and_sentinels_run_on_the_host(device, rng):
    model = model_of(
        """(float[?, ?, 6] x, float[6] w) => (float[?, ?, 3] y, int64[3] shape) {
            shape = Shape(x)
            rows = Gather(shape, zero)
            first = Unsqueeze(rows, zeros)
            target = Concat<axis = 0>(first, tail)
            moved = Add(x, w)
            viewed = Reshape(moved, target)
            y = Slice(viewed, last, before, "", back)
        }""",
        w=normal(rng, 6),
        zero=0,
        zeros=[0],
        tail=[-1, 3],
        last=[2**63 - 1],
        before=[-(2**63)],
        back=[-1],
    )
    feeds = ({"x": normal(rng, *shape, 6)} for shape in [(2, 5), (7, 1), (2, 5)])
    assert ops_of(compare(device, model, *feeds)) == ["add", "slice"]


def test_a_backward_slice_from_before_the_start_takes_the_first_element(device, rng):
    model = model_of(
        """(float[?, ?] x) => (float[?, ?] y, int64[1] rows) {
            part = Slice(x, start, before, axis, back)
            y = Gemm<transB = 1>(part, part)
            shape = Shape(x)
            rows = Slice(shape, start, before, "", back)
        }""",
        start=[-4],
        before=[-(2**63)],
        axis=[1],
        back=[-1],
    )
    compare(device, model, *({"x": normal(rng, 2, length)} for length in (6, 3, 4)))


def test_a_fed_shape_and_fed_axes_can_change(device, rng):
    model = model_of("""(float[N] x, int64[3] shape, int64[1] axes) => (float[?, ?] y) {
        viewed = Reshape(x, shape)
        y = ReduceSum<keepdims = 0>(viewed, axes)
    }""")
    feeds = [
        {"x": normal(rng, 24), "shape": np.array(shape), "axes": np.array([axis])}
        for shape, axis in [((2, 3, 4), 0), ((2, 3, 4), -1), ((6, -1, 2), 1)]
    ]
    compare(device, model, *feeds)


FUSED = {
    "layer_norm": """m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) s = Pow(d, two)
        v = ReduceMean<axes = [-1]>(s) e = Add(v, eps) r = Sqrt(e) n = Div(d, r)
        a = Mul(n, w) y = Add(w, a)""",
    "rms_norm": """s = Mul(x, x) v = ReduceMean<axes = [2]>(s) e = Add(eps, v) r = Sqrt(e)
        i = Div(one, r) n = Mul(x, i) y = Mul(w, n)""",
    "gelu": """h = Mul(x, half) c = Pow(x, three) b = Mul(c, cubic) s = Add(x, b)
        u = Mul(s, slope) t = Tanh(u) g = Add(t, one) y = Mul(h, g)""",
    "silu": "s = Sigmoid(x) y = Mul(x, s)",
    "attention": """k = Transpose<perm = [0, 2, 1]>(x) p = MatMul(x, k) s = Mul(p, half)
        a = Softmax<axis = 2>(s) y = MatMul(a, x)""",
}
#: Each changes a pattern so that its fused op would be wrong.
NEAR_MISSES = [
    ("layer_norm", "m = ReduceMean<axes = [-1]>", "m = ReduceMean<axes = [1]>"),
    ("layer_norm", "Pow(d, two)", "Pow(x, two)"),
    ("layer_norm", "axes = [-1]", "axes = [1]"),
    ("layer_norm", "a = Mul(n, w) y = Add(w, a)", "a = Add(n, w) y = Mul(w, a)"),
    ("rms_norm", "Div(one, r)", "Div(two, r)"),
    ("gelu", "Mul(c, cubic)", "Mul(c, half)"),
    ("gelu", "Add(t, one)", "Add(t, two)"),
    ("attention", "axis = 2", "axis = 1"),
    ("attention", "s = Mul(p, half)", "q = Add(p, p) s = Mul(q, half)"),
]


def pattern(body, rng):
    numbers = {"one": 1, "two": 2, "three": 3, "half": 0.5, "eps": 1e-5}
    numbers |= {"cubic": 0.044715, "slope": 0.7978846}
    weights = {name: np.float32(number) for name, number in numbers.items()}
    text = f"(float[B, T, 8] x) => (float[B, T, 8] y) {{ {body} }}"
    return model_of(text, 13, w=normal(rng, 8), **weights), {"x": normal(rng, 2, 5, 8)}


@pytest.mark.parametrize("op", FUSED)
def test_decomposed_ops_are_fused(device, rng, op):
    assert ops_of(compare(device, *pattern(FUSED[op], rng))) == [op]


@pytest.mark.parametrize(("op", "old", "new"), NEAR_MISSES)
def test_near_misses_keep_their_meaning(device, rng, op, old, new):
    assert old in FUSED[op]
    compare(device, *pattern(FUSED[op].replace(old, new), rng))


def test_attention_as_pytorch_exports_it(device, rng):
    model = model_of(
        """(float[B, T, 4, 8] x, bool[B, T] live) => (float[B, T, 4, 8] y) {
            q = Transpose<perm = [0, 2, 1, 3]>(x)
            b = Shape<end = 1>(x)  t = Shape<start = 1, end = 2>(x)
            flat = Concat<axis = 0>(rest, t, eight)  whole = Concat<axis = 0>(b, four, eight, t)
            k1 = Reshape(q, flat)  k2 = Transpose<perm = [0, 2, 1]>(k1)  k3 = Reshape(k2, whole)
            qs = Mul(q, half)  ks = Mul(k3, half)  p = MatMul(qs, ks)
            keep = Unsqueeze(live, middle)  mask = Where(keep, zero, hidden)  s = Add(p, mask)
            a = Softmax(s)  nan = IsNaN(a)  safe = Where(nan, zero, a)  o = MatMul(safe, q)
            y = Transpose<perm = [0, 2, 1, 3]>(o)
        }""",
        **{"rest": [-1], "four": [4], "eight": [8], "middle": [1, 2]},
        **{"half": np.float32(0.5), "zero": np.float32(0), "hidden": np.float32(-np.inf)},
    )
    feeds = {"x": normal(rng, 3, 5, 4, 8), "live": np.arange(5) < np.array([[5], [2], [0]])}
    assert ops_of(compare(device, model, feeds)) == ["where", "attention"]


def test_a_conv_that_is_read_twice_keeps_its_batch_norm(device, rng):
    model = model_of(
        """(float[1, 3, 5, 5] x) => (float[1, 3, ?, ?] y, float[1, 3, ?, ?] c) {
            c = Conv(x, w, v)  n = BatchNormalization(c, v, v, v, v)
            d = Conv<pads = [1, 1, 1, 1]>(n, w, v)
            y = BatchNormalization<epsilon = 0.1>(d, v, v, v, v)
        }""",
        w=normal(rng, 3, 3, 3, 3),
        v=rng.uniform(0.5, 2, 3).astype(np.float32),
    )
    plan = compare(device, model, {"x": normal(rng, 1, 3, 5, 5)})
    assert sorted(ops_of(plan)) == ["conv2d", "conv2d", "mul"]
    assert [record.fused for record in plan if record.op == "mul"] == [("add",)]


@pytest.mark.parametrize(
    ("node", "shape", "weight"),
    [
        ('Conv<auto_pad = "SAME_LOWER", strides = [2]>(x, w)', (2, 3, 8), (4, 3, 3)),
        (
            "Conv<strides = [2, 1, 2], pads = [1, 0, 1, 2, 1, 0]>(x, w)",
            (2, 3, 6, 4, 5),
            (2, 3, 3, 2, 2),
        ),
        (
            "ConvTranspose<strides = [2, 1, 2], pads = [1, 0, 1, 0, 1, 0]>(x, w)",
            (1, 2, 3, 4, 3),
            (2, 3, 3, 2, 2),
        ),
        (
            'MaxPool<kernel_shape = [3, 2], auto_pad = "SAME_UPPER", strides = [2, 2]>(x)',
            (1, 2, 7, 6),
            (),
        ),
        (
            "AveragePool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1>(x)",
            (1, 2, 6, 6),
            (),
        ),
        ('Resize<mode = "linear">(x, "", scales)', (1, 4, 5, 3), ()),
        ("Softmax<axis = 1>(x)", (2, 3, 4), ()),
    ],
)
def test_windows_on_dynamic_sizes(device, rng, node, shape, weight):
    dims = ", ".join("?" * len(shape))
    text = f"(float[{dims}] x) => (float[{dims}] y) {{ y = {node} }}"
    scales = np.float32([1, 2, 1.6, 1])
    model = model_of(text, 12 if "Softmax" in node else 19, w=normal(rng, *weight), scales=scales)
    compare(device, model, {"x": normal(rng, *shape)}, {"x": normal(rng, *shape[:-1], 9)})


@pytest.mark.parametrize(
    ("body", "dtype", "fits", "past"),
    [
        ("y = Identity(x)", "int64", 2**31 - 1, 2**32 + 5),
        ("y = Add(x, x)", "int64", 2**30 - 1, 2**30),
        ("y = Mul(x, x)", "int64", 46340, 65536),
        ("y = Neg(x)", "int64", 1 - 2**31, -(2**31)),
        ("y = Pow(x, x)", "int64", 9, 10),
        ("y = ReduceSum(x)", "int64", 2**30 - 1, 2**30),
        ("y = Cast<to = 7>(x)", "float", 2e9, 3e9),
    ],
)
def test_int64_is_right_or_refused(device, body, dtype, fits, past):
    model = model_of(f"({dtype}[2] x) => (int64[?] y) {{ {body} }}")
    kind = np.int64 if dtype == "int64" else np.float32
    compare(device, model, {"x": np.full(2, fits, kind)})
    with sl.load_onnx(model, device) as graph, pytest.raises(sl.Error, match="does not fit"):
        graph.run({"x": np.full(2, past, kind)})


@pytest.mark.parametrize(("kind", "precision"), [("float16", "f32"), ("float", "f16")])
def test_a_decomposed_f16_layer_norm_does_not_overflow(device, kind, precision):
    dtype = np.float16 if kind == "float16" else np.float32
    numbers = {"two": dtype(2), "eps": dtype(1e-5), "w": np.ones(2, dtype)}
    body = FUSED["layer_norm"].replace("Add(w, a)", "Identity(a)")
    model = model_of(f"({kind}[1, 2] x) => ({kind}[1, 2] y) {{ {body} }}", 13, **numbers)
    with sl.load_onnx(model, device, precision=precision) as graph:
        y = graph.run({"x": np.array([[795, -795]], dtype)})["y"]
    np.testing.assert_array_equal(y, np.array([[1, -1]], dtype), strict=True)


@pytest.mark.parametrize(
    ("node", "indices"),
    [
        ("GatherElements<axis = 1>(x, i)", [[[3, -1], [0, 1]]]),
        ("GatherND(x, i)", [[[2, -1], [0, 1]]]),
    ],
)
def test_gathers_by_fed_and_by_constant_indices(device, rng, node, indices):
    x, body = normal(rng, 3, 4, 5), f"=> (float[?, ?, ?] y) {{ y = {node} }}"
    fed = model_of(f"(float[A, B, C] x, int64[D, E, 2] i) {body}")
    compare(device, fed, {"x": x, "i": np.array(indices)})
    compare(device, model_of(f"(float[A, B, C] x) {body}", i=indices), {"x": x})


@pytest.mark.parametrize(
    ("count", "wrong", "places"),
    [
        (3, [1], "Gather `y1`"),
        (3, [0, 2], "Gather `y0`, Gather `y2`"),
        (10, [4], "Gather `y4`"),
        (10, [9], "one or more of Gather `y1`, Gather `y9`"),
    ],
)
def test_a_fault_names_its_node(device, count, wrong, places):
    inputs = ", ".join(f"int64[N] i{k}" for k in range(count))
    outputs = ", ".join(f"float[N] y{k}" for k in range(count))
    nodes = " ".join(f"y{k} = Gather(x, i{k})" for k in range(count))
    model = model_of(f"({inputs}) => ({outputs}) {{ {nodes} }}", x=np.float32([1, 2]))
    with sl.load_onnx(model, device) as graph:
        for length in (1, 3):
            with pytest.raises(sl.Error) as raised:
                graph.run({f"i{k}": np.full(length, 2 * (k in wrong)) for k in range(count)})
            assert str(raised.value).endswith(f"that it picks from (at {places})")
        assert graph.run({f"i{k}": np.array([1]) for k in range(count)})["y1"] == 2
    with pytest.raises(sl.Error, match=r"picks from$"):
        sl.ops.checked_gather(device.tensor([1.0, 2.0]), device.tensor([2])).numpy()


def test_a_fault_in_a_branch_names_its_node(device):
    text = """(int64[N] a, int64[N] b, bool go) => (int64[N] y) {
        y = If(go) <
            then_branch = yes () => (int64[N] share) { share = Div(a, b) },
            else_branch = no () => (int64[N] square) { square = Mul(a, a) }
        >
    }"""
    feeds = {"a": np.array([2**20]), "b": np.array([0])}
    with sl.load_onnx(model_of(text), device) as graph:
        for go, place in ((True, "Div `share`"), (False, "Mul `square`")):
            with pytest.raises(sl.Error, match=f"at {place}"):
                graph.run(feeds | {"go": np.array(go)})


@pytest.mark.parametrize("index", [5, 7, -6])
@pytest.mark.parametrize("node", ["Gather(x, i)", "GatherElements(x, i)", "GatherND(x, i)"])
def test_an_index_out_of_range_is_an_error(device, rng, node, index):
    dims = "?, ?, ?" if node == "Gather(x, i)" else "?, ?" if "Elements" in node else "?"
    x, body = normal(rng, 5, 5), f"=> (float[{dims}] y) {{ y = {node} }}"
    fed = model_of(f"(float[A, 5] x, int64[1, 2] i) {body}")
    with sl.load_onnx(fed, device) as graph:
        with pytest.raises(sl.Error, match="out of range"):
            graph.run({"x": x, "i": np.array([[0, index]])})
        assert (
            graph.run({"x": x, "i": np.array([[-5, 4]])})["y"].flat[0] == x[0, 4 * ("ND" in node)]
        )
    constant = model_of(f"(float[A, 5] x) {body}", i=[[0, index]])
    with pytest.raises(sl.Error, match="out of range"), sl.load_onnx(constant, device) as graph:
        graph.run({"x": x})


def test_int64_arithmetic_takes_no_second_pass(device):
    model = model_of("(int64[N] x) => (int64[N] y) { y = Mul(x, x) }")
    assert len(compare(device, model, {"x": np.array([3, -46340])})) == 1


@pytest.mark.parametrize("start", ["d = Cast<to = 1>(x)", "n = Shape(x) d = Cast<to = 1>(n)"])
def test_an_infinity_may_be_cast_to_int64_and_discarded(device, start):
    """T5 does this for its relative positions."""
    model = model_of(
        f"""(int64[N] x) => (int64[?] y) {{
            {start}  e = Sub(d, three)  l = Log(e)  i = Cast<to = 7>(l)  far = Add(i, eight)
            near = Less(e, three)  y = Where(near, eight, far)
        }}""",
        three=np.float32(3),
        eight=8,
    )
    compare(device, model, {"x": np.array([3, 4, 100])})


@pytest.mark.parametrize(
    "body", ["r = Pow(s, half)", "r = Sqrt(s)", "r = Div(s, x)", "c = Mul(s, x) r = Pow(c, third)"]
)
def test_exact_results_survive_truncation(device, body):
    text = f"(float[N] x) => (int64[N] y) {{ s = Mul(x, x) {body} y = Cast<to = 7>(r) }}"
    model = model_of(text, half=np.float32(0.5), third=np.float32(1 / 3))
    compare(device, model, {"x": np.arange(1, 250, dtype=np.float32)})


def test_weights_are_folded_before_they_are_let_go(device, rng):
    model = model_of(
        """(float[2, 80] x) => (float[2, 80] y, float[80] same) {
            same = Cast<to = 1>(w)  r = Pow(v, power)  n = Mul(x, r)  y = Mul(n, same)
        }""",
        w=normal(rng, 80),
        v=np.float32(rng.uniform(1, 2, 80)),
        power=np.float32(-0.5),
    )
    compare(device, model, {"x": normal(rng, 2, 80)})


def test_nodes_may_come_in_any_order(device, rng):
    model, feeds = pattern(FUSED["layer_norm"], rng)
    model.graph.node.reverse()
    assert ops_of(compare(device, model, feeds)) == ["layer_norm"]


@pytest.mark.parametrize(("scale", "size"), [(0.35, 224), (0.7, 448)])
def test_resize_gives_onnx_runtimes_sizes(device, rng, scale, size):
    text = f"""(float[1, 1, 2, W] x) => (float[1, 1, 2, {size}] y) {{
        y = Resize<mode = "linear">(x, "", scales)
    }}"""
    model = model_of(text, scales=np.float32([1, 1, 1, scale]))
    compare(device, model, {"x": normal(rng, 1, 1, 2, 640)}, tolerance=1e-3)


@pytest.mark.parametrize("in_turn", [True, False])
def test_branches_that_are_summed_share_their_memory(open_device, device, rng, in_turn):
    def peak(count):
        branches = [f"a{i} = Mul(x, w{i}) b{i} = Tanh(a{i})" for i in range(count)]
        sums = ["s0 = Identity(b0)", *(f"s{i} = Add(s{i - 1}, b{i})" for i in range(1, count))]
        steps = map(" ".join, zip(branches, sums, strict=True)) if in_turn else branches + sums
        model = model_of(
            f"(float[4096] x) => (float[4096] s{count - 1}) {{ {' '.join(steps)} }}",
            **{f"w{i}": np.float32(i) for i in range(count)},
        )
        with open_device(device.info.backend) as fresh, sl.load_onnx(model, fresh) as graph:
            graph.resize({"x": (4096,)})
            return fresh.stats.live_bytes - fresh.stats.weight_bytes

    # A fused sum reads up to seven tensors at once, however many branches there are.
    assert max(peak(40), peak(120)) < 10 * 4 * 4096

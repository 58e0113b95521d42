"""Each fusion gives what its steps give, for NaN, infinities and fully masked rows too."""

import numpy as np
import pytest
from onnx_fixtures import compare, model_of, oracle

import shaderloom as sl
from shaderloom.importers.onnx import fusions

NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "half": 0.5, "eps": 1e-5, "root": 2**0.5}
NUMBERS |= {"cubic": 0.044715, "slope": 0.7978846, "low": -1e4}
NUMBERS |= {"lowest": np.finfo(np.float32).min, "hidden": -np.inf}
CONSTANTS = {name: np.float32(number) for name, number in NUMBERS.items()}
SPECIAL = [np.nan, np.inf, -np.inf]

RMS = "s = Mul(c, c) v = ReduceMean<axes = [2]>(s) e = Add(eps, v) r = Sqrt(e) n = Div(c, r)"
#: Each has the dispatches that it becomes, and its steps.
PATTERNS = {
    "layer norm": (
        ["layer_norm"],
        """m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) s = Pow(d, two)
        v = ReduceMean<axes = [-1]>(s) e = Add(v, eps) r = Sqrt(e) n = Div(d, r)
        a = Mul(n, w) y = Add(w, a)""",
    ),
    "rms norm": (["rms_norm"], f"c = Identity(x) {RMS} y = Mul(w, n)"),
    "norm between casts": (
        ["cast", "rms_norm", "cast"],
        f"h = Cast<to = 10>(x) c = Cast<to = 1>(h) {RMS} g = Cast<to = 10>(n) y = Cast<to = 1>(g)",
    ),
    "gelu": (
        ["gelu"],
        "d = Div(x, root) e = Erf(d) g = Add(e, one) m = Mul(x, g) y = Mul(m, half)",
    ),
    "gelu by tanh": (
        ["gelu"],
        """h = Mul(x, half) c = Pow(x, three) b = Mul(c, cubic) s = Add(x, b)
        u = Mul(s, slope) t = Tanh(u) g = Add(t, one) y = Mul(h, g)""",
    ),
    "silu": (["silu"], "s = Sigmoid(x) y = Mul(x, s)"),
    "log softmax": (
        ["log_softmax"],
        """m = ReduceMax<axes = [2]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last)
        l = Log(s) y = Sub(d, l)""",
    ),
    "log softmax that may overflow": (
        ["sum", "log"],  # `exp` is in the first, and `sub` in the second
        "e = Exp(x) s = ReduceSum(e, last) l = Log(s) y = Sub(x, l)",
    ),
    **{
        f"{op} with an expanded operand": (
            ["max", op.lower()],
            f"m = ReduceMax<axes = [2]>(x) s = Shape(x) e = Expand(m, s) y = {op}({operands})",
        )
        for op, operands in (("Add", "e, x"), ("Sub", "e, x"), ("Mul", "x, e"), ("Div", "x, e"))
    },
    "transposes": (
        ["permute"],
        """f = Reshape(x, flat) t = Transpose<perm = [0, 2, 1]>(f) u = Reshape(t, turned)
        y = Transpose<perm = [1, 0, 2]>(u)""",
    ),
}


def stepwise(device, model, feeds, monkeypatch):
    """The model's results in f32, with no fusion by the importer."""
    with monkeypatch.context() as patch:
        patch.setattr(fusions, "fuse", lambda term: None)
        with sl.load_onnx(model, device) as graph:
            return graph.run(feeds)["y"]


def ops_of(plan):
    return list({record.outputs: record.op for record in plan if record.outputs}.values())


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_gives_what_its_steps_give(device, rng, monkeypatch, name):
    fused, body = PATTERNS[name]
    shapes = {"last": [2], "flat": [2, 5, 8], "turned": [2, 8, 5]}
    w = np.float32([1, -2, 0, 0.5, 1, 1, 3, -1])
    text = f"(float[2, 5, 8] x) => (float[?, ?, ?] y) {{ {body} }}"
    model = model_of(text, 13, w=w, **shapes, **CONSTANTS)
    x = rng.standard_normal((2, 5, 8), np.float32)
    for row, value in enumerate(SPECIAL):
        x[0, row, row], x[1, row] = value, value
    x[0, 3, :2], x[1, 3], x[1, 4, :2] = SPECIAL[1:], 0, (200, -200)
    with sl.load_onnx(model, device) as graph:
        found = graph.run({"x": x})["y"]
        assert ops_of(graph.plan()) == fused
    expected = stepwise(device, model, {"x": x}, monkeypatch)
    np.testing.assert_allclose(found, expected, 1e-3 if "casts" in name else 1e-5, 1e-5)


MASKS = {
    "none": "m = Identity(s)",
    "added": "m = Add(s, bias)",
    "two added": "a = Add(bias, s) m = Add(a, bias)",
    "-inf": "m = Where(keep, s, hidden)",
    "lowest": "m = Where(keep, s, lowest)",
    "finite, by its opposite": "hide = Not(keep) m = Where(hide, low, s)",
    "filled, then added": "a = Where(keep, s, lowest) m = Add(a, bias)",
    "added, then filled": "a = Add(s, bias) m = Where(keep, a, lowest)",
    "two fills": "a = Where(keep, s, hidden) m = Where(also, a, lowest)",
}
GUARDS = {"bare": "w = Identity(p)", "guarded": "n = IsNaN(p) w = Where(n, zero, p)"}


def attention_feeds(rng, tokens):
    """The first batch is finite. Each other has one special value in q, in k or in v."""
    q, k, v = rng.standard_normal((3, 10, 1, tokens, 8), np.float32)
    for index, value in enumerate(SPECIAL):
        q[1 + index, 0, 1, 2] = k[4 + index, 0, -1, 2] = v[7 + index, 0, -1, 2] = value
    keep = np.tri(tokens, dtype=bool)
    keep[2] = False
    bias = rng.standard_normal((tokens, tokens), np.float32)
    bias[0, 1:], bias[1], bias[3], bias[4, 0] = -np.inf, NUMBERS["lowest"], -np.inf, -1e9
    return {"q": q, "k": k, "v": v, "keep": keep, "also": keep.T.copy(), "bias": bias}


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("mask", MASKS)
def test_attention_gives_what_its_steps_give(device, rng, monkeypatch, mask, guard):
    model = model_of(
        f"""(float[B, 1, T, 8] q, float[B, 1, T, 8] k, float[B, 1, T, 8] v, bool[T, T] keep,
        bool[T, T] also, float[T, T] bias) => (float[B, 1, T, 8] y) {{
            t = Transpose<perm = [0, 1, 3, 2]>(k)  r = MatMul(q, t)  s = Mul(r, half)
            {MASKS[mask]}  p = Softmax(m)  {GUARDS[guard]}  y = MatMul(w, v)
        }}""",
        **CONSTANTS,
    )
    # Few queries and many have kernels of their own.
    for tokens in (5, 9) if mask == "filled, then added" else (5,):
        feeds = attention_feeds(rng, tokens)
        expected = stepwise(device, model, feeds, monkeypatch)
        np.testing.assert_allclose(expected[0], oracle(model)(feeds)["y"][0], 0, 1e-5)
        for precision, tolerance in (("f32", 1e-5), ("f16", 5e-3)):
            with sl.load_onnx(model, device, precision=precision) as graph:
                np.testing.assert_allclose(graph.run(feeds)["y"], expected, 0, tolerance)
                assert "attention" in ops_of(graph.plan())


@pytest.mark.parametrize("masking", ["m = Add(s, bias)", "m = Where(keep, s, lowest)"])
def test_a_dynamic_mask_may_broadcast_attention_up(device, rng, masking):
    model = model_of(
        f"""(float[B, 2, T, 8] q, float[K, 2, 5, 8] k, float[M, 1, N, 5] bias)
        => (float[?, 2, ?, 8] y) {{
            t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)  keep = Greater(bias, zero)
            {masking}  p = Softmax(m)  y = MatMul(p, k)
        }}""",
        **CONSTANTS,
    )

    def feeds(batch, tokens, masks, rows, keys=1):
        shapes = {"q": (batch, 2, tokens, 8), "k": (keys, 2, 5, 8), "bias": (masks, 1, rows, 5)}
        return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}

    compare(device, model, feeds(3, 4, 3, 4), feeds(1, 4, 3, 4), feeds(3, 1, 1, 4))
    found = ops_of(compare(device, model, feeds(1, 4, 1, 4, keys=3), feeds(3, 4, 1, 4, keys=3)))
    assert "attention" in found and "expand" not in found


@pytest.mark.parametrize("variance", [1, 0])
def test_a_folded_batch_norm_gives_what_its_steps_give(device, rng, variance):
    text = """(float[1, 2, 2, 3] x) => (float[1, 3, 2, 3] y {}) {{
        c = Conv(x, w)  y = BatchNormalization<epsilon = 0.0>(c, scale, shift, zeros, variance)
    }}"""
    weights = {
        "w": rng.standard_normal((3, 2, 1, 1), np.float32),
        "scale": np.float32([2, -1, 0]),
        "shift": np.float32([1, 2, 3]),
        "zeros": np.zeros(3, np.float32),
        "variance": np.float32([variance, 1, 1]),
    }
    x = rng.standard_normal((1, 2, 2, 3), np.float32)
    x[0, 0, 0], x[0, 1, 1, 0] = SPECIAL, 0
    results = []
    for second_reader in ("", ", float[1, 3, 2, 3] c"):  # which keeps the two apart
        with sl.load_onnx(model_of(text.format(second_reader), **weights), device) as graph:
            results.append(graph.run({"x": x})["y"])
    np.testing.assert_allclose(*results, 1e-5)

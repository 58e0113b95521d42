"""Which values stay f32 under precision="f16"."""

import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from onnx_decoder import decoder, decoder_feeds
from onnx_fixtures import compare, model_of, oracle

import shaderloom as sl

LOWEST = np.finfo(np.float32).min
EYE = np.eye(4, dtype=np.float32)
NUMBERS = {"rate": 0.7, "million": 1e6, "huge": 1e5, "tiny": 1e-9, "two": 2, "thousand": 1000}
CONSTANTS = {name: np.float32(number) for name, number in NUMBERS.items()} | {
    "eye": EYE,
    "milli": np.float32(1e-3),
    "hundred": np.float32(100),
    "vast": EYE * np.float32(1e6),
    "faint": EYE * np.float32(1e-9),
    "uneven": np.float32([1, 1e-7, 1, 1]),
    "table": np.float32([[1001.3] * 4, [6000.7] * 4]),
    "first": np.array([1]),
    "slight": np.float32([1e-9, 3e-9, 2e-8, 1e-7]),
    "token": np.float32([[1e-9, 3e-9, 2e-8, 1e-7]]),
    "ones": np.ones(4, np.float32),
}


@pytest.fixture(scope="module")
def llama():
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[3] / "examples" / "llama.py"))


def products(plan):
    return [str(record) for record in plan if record.op in ("matmul", "attention", "conv2d")]


def check(device, kind, x, body):
    """`h` is x after a product, and so f16. The result is within f16's rounding of f32's."""
    dtype = {"float": np.float32, "float16": np.float16, "int64": np.int64}[kind]
    start = "h = MatMul(x, eye)" if kind == "float" else ""
    model = model_of(f"({kind}[1, 4] x) => (float[?, ?] y) {{ {start} {body} }}", **CONSTANTS)
    feeds = {"x": np.broadcast_to(np.array(x, dtype), (1, 4))}
    with sl.load_onnx(model, device, precision="f16") as graph:
        np.testing.assert_allclose(graph.run(feeds)["y"], oracle(model)(feeds)["y"], 2e-3)


@pytest.mark.parametrize(
    ("kind", "x", "body"),
    [
        ("int64", 1001, "f = Cast<to = 1>(x) a = Mul(f, rate) y = Sin(a)"),
        ("int64", 70001, "f = Cast<to = 1>(x) a = MatMul(f, eye) y = Cos(a)"),
        ("int64", 70001, "f = Cast<to = 1>(x) y = MatMul(f, eye)"),
        ("float", 6001, "a = Mul(h, rate) y = Sin(a)"),
        ("float", 4099, "s = Sin(x) a = MatMul(s, eye) y = Mul(a, two)"),
        ("float", 0, "a = Gather(table, first) y = Sin(a)"),
    ],
)
def test_counts_and_angles_stay_exact(device, kind, x, body):
    check(device, kind, x, body)


def test_a_value_that_follows_from_a_shape_stays_exact(device):
    model = model_of("""(float[N] x) => (float[1] y) {
        s = Shape(x)  f = Cast<to = 1>(s)  q = Mul(f, f)  y = Cos(q)
    }""")
    compare(device, model, {"x": np.zeros(2049, np.float32)}, precision="f16", tolerance=1e-3)


@pytest.mark.parametrize(
    ("x", "body"),
    [
        (50000, "y = Div(x, million)"),
        (0.01, "y = Mul(x, huge)"),
        (50000, "y = Div(h, million)"),
        (3, "a = Mul(h, huge) b = MatMul(a, eye) y = Div(b, huge)"),
        (3, "a = Mul(h, tiny) b = MatMul(a, eye) y = Div(b, tiny)"),
        (0, "a = Add(h, tiny) y = Log(a)"),
        (0, "a = Clip(h, tiny) y = Log(a)"),
        (0.25, "a = Add(h, million) y = Sub(a, million)"),
        (3, "y = Div(h, uneven)"),
        (3, "y = MatMul(h, vast)"),
        (3, "y = MatMul(h, faint)"),
        (3, "y = Gemm<alpha = 1e-9>(h, eye)"),
        (3e6, "a = Div(x, thousand) y = MatMul(a, eye)"),
        (0, "y = Gemm(h, eye, slight)"),
        (0, "a = Gemm(h, eye, slight) b = Relu(a) c = Log(b) y = MatMul(c, eye)"),
        (0, "a = Add(h, slight) b = Sqrt(a) y = MatMul(b, eye)"),
        (0, "a = Concat<axis = 0>(token, h) y = MatMul(a, vast)"),
        (1, "a = Concat<axis = 0>(token, h) b = Add(a, tiny) c = Log(b) y = MatMul(c, eye)"),
        (1, "a = Concat<axis = 0>(token, h) b = Add(a, ones) c = Log(a) y = MatMul(c, eye)"),
    ],
)
def test_constants_that_f16_cannot_hold_are_not_changed(device, x, body):
    check(device, "float", x, body)


@pytest.mark.parametrize(
    "body",
    [
        "a = Gemm(h, eye, slight) b = Relu(a)",
        "a = Add(h, slight) b = Relu(a)",
        "a = Concat<axis = 0>(token, h) b = Add(a, ones)",
        "s = Shape(x) t = Expand(token, s) a = Concat<axis = 0>(t, h) b = Add(a, ones)",
    ],
)
def test_a_tiny_bias_or_token_leaves_its_layer_in_f16(device, rng, body):
    text = f"(float[N, 4] x) => (float[?, ?] y) {{ h = MatMul(x, eye) {body} y = MatMul(b, eye) }}"
    feeds = {"x": rng.uniform(-1, 1, (1, 4)).astype(np.float32)}
    plan = compare(device, model_of(text, **CONSTANTS), feeds, precision="f16", tolerance=2e-3)
    assert {record.dtype for record in plan[:-1]} == {"f16"}


@pytest.mark.parametrize(
    ("x", "body"),
    [
        (300, "s = Mul(h, h) t = ReduceSum(s) r = Sqrt(t) y = Div(h, r)"),
        (300, "s = Pow(h, two) t = Add(s, s) y = Sqrt(t)"),
        (2**-13, "s = Mul(h, h) t = ReduceMean(s) y = Sqrt(t)"),
        (300, "g = Neg(h) s = Mul(h, g) y = ReduceSum(s)"),
        (30000, "y = ReduceSum(h)"),
        (20, "e = Exp(h) s = Add(e, two) y = Log(s)"),
        ([0, 30, 0, 60], "p = Softmax(h) l = Log(p) y = Sub(l, two)"),
        (300, "c = Cast<to = 1>(h) y = Mul(c, thousand)"),
        (300, "g = MatMul(h, eye) y = Mul(h, g)"),
        (300, "s = Mul(h, thousand) d = Div(s, thousand) y = MatMul(d, eye)"),
        (300, "s = Div(h, milli) d = Mul(s, milli) y = MatMul(d, eye)"),
        (2**-18, "r = Reciprocal(h) l = Log(r) y = MatMul(l, eye)"),
    ],
)
def test_what_outgrows_f16_is_computed_in_f32(device, x, body):
    check(device, "float", x, body)


@pytest.mark.parametrize(
    "body",
    [
        "s = Mul(c, c) t = ReduceSum(s) r = Sqrt(t) y = Div(c, r)",
        "t = Transpose(c) y = MatMul(c, t)",
    ],
)
def test_what_an_f16_model_casts_to_f32_stays_f32(device, body):
    check(device, "float16", 200, f"c = Cast<to = 1>(x) {body}")


@pytest.mark.parametrize(
    "body",
    [
        "a = Mul(c, hundred) b = Mul(a, hundred) n = Softmax(b)",
        "t = Transpose(c) a = Mul(t, h) b = Div(a, thousand) n = Transpose(b)",
        "g = Neg(h) a = Mul(c, g) n = Div(a, thousand)",
        "a = Add(c, thousand) n = Sub(a, thousand)",
    ],
)
def test_an_f32_models_upcast_holds_between_products(device, body):
    check(device, "float", [300, 300, 0.125, 2], f"c = Cast<to = 1>(h) {body} y = MatMul(n, eye)")


def test_the_casts_around_an_f32_models_norm_cost_nothing(device, rng):
    model = model_of(
        """(float[2, 4] x) => (float[2, 4] y) {
            h = MatMul(x, eye)  c = Cast<to = 1>(h)
            s = Pow(c, two)  m = ReduceMean<axes = [-1]>(s)  e = Add(m, tiny)  r = Sqrt(e)
            n = Div(c, r)  back = Cast<to = 1>(n)  scaled = Mul(w, back)
            p = MatMul(scaled, eye)  residual = Add(c, p)  y = MatMul(residual, eye)
        }""",
        13,
        w=np.float32(rng.uniform(0.5, 1, 4)),
        **CONSTANTS,
    )
    feeds = {"x": rng.standard_normal((2, 4), np.float32)}
    plan = compare(device, model, feeds, precision="f16", tolerance=4e-3)
    expected = ["cast", "matmul", "rms_norm", "matmul", "matmul", "cast"]
    assert [record.op for record in plan] == expected


def test_a_norm_between_casts_is_one_f16_kernel(device, rng):
    model = model_of(
        """(float16[2, 8] x) => (float16[2, 8] y) {
            c = Cast<to = 1>(x)  s = Pow(c, two)  m = ReduceMean<axes = [-1]>(s)  e = Add(m, tiny)
            r = Sqrt(e)  n = Div(c, r)  h = Cast<to = 10>(n)  y = Mul(w, h)
        }""",
        13,
        w=np.float16(rng.uniform(0.5, 1, 8)),
        **CONSTANTS,
    )
    feeds = {"x": np.float16(rng.standard_normal((2, 8)) * 500)}
    plan = compare(device, model, feeds, precision="f16", tolerance=2e-3)
    assert [record.op for record in plan] == ["rms_norm"]


@pytest.mark.parametrize("masking", ["m = Identity(mask)", "m = Mul(hide, lowest)"])
@pytest.mark.parametrize("ending", ["y = Softmax(s)", "p = Softmax(s) y = MatMul(p, x)"])
def test_masks_keep_their_values(device, rng, masking, ending):
    model = model_of(
        f"""(float[4, 4] x, float[4, 4] mask, float[4, 4] hide) => (float[4, 4] y, float[4, 4] m) {{
            {masking}  scores = MatMul(x, eye)  s = Add(scores, m)  {ending}
        }}""",
        eye=EYE,
        lowest=LOWEST,
    )
    hide = np.float32([[0, 1, 0, 1], [1, 1, 1, 1], [1, 0.5, 1, 1], [0, 0, 0, 0]])
    feeds = {"x": rng.standard_normal((4, 4), np.float32), "mask": hide * LOWEST, "hide": hide}
    plan = compare(device, model, feeds, precision="f16", tolerance=5e-3)
    assert all("f16" in product for product in products(plan))


def test_a_convolution_of_integer_pixels_is_f16(device, rng):
    model = model_of(
        """(int32[1, 3, 6, 6] x) => (float[1, 4, 4, 4] y) {
            f = Cast<to = 1>(x)  s = Div(f, thousand)  y = Conv(s, w)
        }""",
        w=rng.standard_normal((4, 3, 3, 3), np.float32),
        **CONSTANTS,
    )
    feeds = {"x": rng.integers(0, 256, (1, 3, 6, 6), np.int32)}
    plan = compare(device, model, feeds, precision="f16", tolerance=5e-3)
    assert all("f16" in product for product in products(plan))


def errors_by_position(device, model, tokens):
    """How far f16's logits are from f32's near positions 0 and 6,000, and the plan.

    A shift of one position can double the error or halve it, so four are pooled at each.
    """
    expect, errors = oracle(model), []
    with sl.load_onnx(model, device, precision="f16") as graph:
        for start in (0, 6000):
            shifted = (decoder_feeds(tokens, start + shift) for shift in range(4))
            gaps = [graph.run(feeds)["logits"] - expect(feeds)["logits"] for feeds in shifted]
            errors.append(np.sqrt(np.mean(np.square(gaps))))
        return errors, graph.plan()


def test_a_rotary_model_is_as_close_at_a_far_position(device, llama):
    config = llama.Config(vocabulary=50, width=32, hidden=48, layers=2, heads=2, kv_heads=1)
    model = decoder(config, llama.random_weights(config))
    (near, far), plan = errors_by_position(device, model, [3, 41, 7, 7, 20, 11])
    assert near < 0.02 and far < 1.5 * near
    (angles,) = (product for product in products(plan) if "f16" not in product)
    assert "matmul" in angles
    calls = Counter(op for record in plan for op in (record.op, *record.fused))
    assert calls["cast"] == 4  # the positions, the cosines, the sines and the logits
    assert calls["rms_norm"] == 5


@pytest.mark.models
def test_smollm2_is_as_close_at_a_far_position(device, llama):
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors"]
    folder = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))
    model = decoder(llama.Config.read(folder / "config.json"), llama.read_weights(folder))
    (near, far), _ = errors_by_position(device, model, [1, 4093, 198, 1780, 314, 260, 3575, 282])
    print(f"RMS error of the logits: {near:.4f} at position 0, {far:.4f} at 6,000")
    assert near < 0.05 and far < 1.5 * near


@pytest.mark.parametrize(
    "node",
    [
        "Gemm<alpha = 0.001>(x, w)",
        "Gemm<alpha = -0.001, transA = 1>(x, w, w)",
        "com.microsoft.FusedMatMul<alpha = 0.001, transB = 1>(x, w)",
        'Einsum<equation = "ij,jk,kl->il">(x, w, small)',
        'Einsum<equation = "ij,ik->ik">(many, small)',
    ],
)
@pytest.mark.parametrize("kind", ["float", "float16"])
def test_a_step_inside_a_node_may_pass_the_range_of_f16(device, rng, kind, node):
    def model(kind, dtype):
        return model_of(
            f"""({kind}[4, 4] x, {kind}[4, 400] many) => (float[?, ?] y) {{
                h = {node}  y = Cast<to = 1>(h)
            }}""",
            w=dtype(w),
            small=dtype(w * 2**-16),
        )

    x, many, w = (np.float32(rng.integers(200, 256, (4, n))) for n in (4, 400, 4))
    expected = oracle(model("float", np.float32))({"x": x, "many": many})["y"]
    dtype, precision = (np.float32, "f16") if kind == "float" else (np.float16, "f32")
    with sl.load_onnx(model(kind, dtype), device, precision=precision) as graph:
        y = graph.run({"x": dtype(x), "many": dtype(many)})["y"]
    np.testing.assert_allclose(y, expected, 2e-3)


@pytest.mark.parametrize(
    "scores",
    [
        "k = Transpose<perm = [0, 1, 3, 2]>(q)  s = MatMul(q, k)  z = Mul(s, rate)",
        "z = com.microsoft.FusedMatMul<alpha = 0.7, transB = 1>(q, q)",
        'z = Einsum<equation = "bhid,bhjd->bhij">(q, q)',
    ],
)
@pytest.mark.parametrize("more", ["", ", float[?, ?, ?, ?] p"])
def test_scores_may_pass_the_range_of_f16(device, rng, scores, more):
    """Attention stays in steps where its weights are an output."""
    model = model_of(
        f"""(float[1, 2, 5, 8] q) => (float[?, ?, ?, ?] y{more}) {{
            {scores}  p = Softmax(z)  y = MatMul(p, q)
        }}""",
        **CONSTANTS,
    )
    feeds = {"q": np.float32(rng.integers(300, 500, (1, 2, 5, 8)))}
    plan = compare(device, model, feeds, precision="f16", tolerance=1e-2)
    dtypes = [record.dtype for record in plan if record.op in ("matmul", "attention")]
    assert dtypes == (["f32", "f16"] if more or "Einsum" in scores else ["f16"])


def test_a_classifier_before_a_softmax_stays_f16(device):
    model = model_of(
        "(float[1, 4] x) => (float[?, ?] y) { h = MatMul(x, eye)  y = Softmax(h) }", **CONSTANTS
    )
    plan = compare(device, model, {"x": EYE[:1]}, precision="f16", tolerance=1e-3)
    assert [record.dtype for record in plan if record.op == "matmul"] == ["f16"]

"""Ops that sort, index, recur and sample, at shapes that change, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_fixtures import compare, model_of

import shaderloom as sl


def normal(rng, *shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def test_top_k_along_any_axis_keeps_ties_in_order(device, rng):
    model = model_of(
        """(float[N, 3] x, int64[1] k) => (float[K, 3] y, int64[K, 3] at) {
            y, at = TopK<axis = 0>(x, k)
        }"""
    )
    feeds = [
        {"x": np.round(normal(rng, n, 3)), "k": np.array([k])} for n, k in ((9, 4), (3000, 70))
    ]
    compare(device, model, *feeds, tolerance=0)


def test_counts_that_depend_on_the_data_set_shapes(device, rng):
    model = model_of(
        """(float[N, 5] x) => (int64[2, A] at, float[A] picked, float[B] u, int64[B] first,
                               int64[C] inverse, int64[B] counts) {
            at = NonZero(x)
            tuples = Transpose(at)
            picked = GatherND(x, tuples)
            u, first, inverse, counts = Unique<sorted = 0>(x)
        }"""
    )
    arrays = (np.round(normal(rng, n, 5, scale=s)) + 0 for n, s in ((7, 1), (3, 0), (40, 2)))
    compare(device, model, *({"x": x} for x in arrays), tolerance=0)


def test_non_max_suppression_over_several_rounds(device, rng):
    model = model_of(
        """(float[2, N, 4] boxes, float[2, 3, N] scores, float[1] least) => (int64[K, 3] y) {
            y = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap, least)
        }""",
        most=np.array([2**63 - 1]),
        overlap=np.float32([0.3]),
    )
    feeds = [
        {
            "boxes": (rng.random((2, 600, 4)) * [60, 60, 9, 9]).astype(np.float32),
            "scores": normal(rng, 2, 3, 600),
            "least": np.float32([least]),
        }
        for least in (-1, 9)
    ]
    compare(device, model, *feeds)


@pytest.mark.parametrize(
    ("op", "gates", "attrs"),
    [
        ("LSTM", 4, "clip = 1.5"),
        ("GRU", 3, "linear_before_reset = 1"),
        ("RNN", 1, 'activations = ["LeakyRelu", "Tanh"], activation_alpha = [0.3]'),
    ],
)
def test_recurrent_layers_with_lengths(device, rng, op, gates, attrs):
    model = model_of(
        f"""(float[T, N, 6] x, int32[N] lengths, float[2, N, 9] h)
            => (float[T, 2, N, 9] y, float[2, N, 9] last) {{
            y, last = {op}<hidden_size = 9, direction = "bidirectional", {attrs}>(
                x, w, r, b, lengths, h)
        }}""",
        w=normal(rng, 2, gates * 9, 6, scale=0.4),
        r=normal(rng, 2, gates * 9, 9, scale=0.3),
        b=normal(rng, 2, gates * 18),
    )
    feeds = [
        {
            "x": normal(rng, max(n), len(n), 6),
            "lengths": np.int32(n),
            "h": normal(rng, 2, len(n), 9),
        }
        for n in ([5, 2, 0], [11])
    ]
    compare(device, model, *feeds)
    with sl.load_onnx(model, device) as graph, pytest.raises(sl.Error, match="length is out of"):
        graph.run(feeds[1] | {"lengths": np.int32([12])})


def test_a_wide_layer_is_one_call_at_any_length(device, rng):
    model = model_of(
        """(float[T, 2, 4] x) => (float[T, 2, 2, 370] y, float[2, 2, 370] h, float[2, 2, 370] c) {
            y, h, c = LSTM<hidden_size = 370, direction = "bidirectional">(x, w, r)
        }""",
        w=normal(rng, 2, 1480, 4),
        r=normal(rng, 2, 1480, 370, scale=0.05),
    )
    plan = compare(device, model, {"x": normal(rng, 5, 2, 4)}, {"x": normal(rng, 3, 2, 4)})
    assert [record.op for record in plan].count("lstm") == 1 + 2 * 3


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bqhk", ["N,2,3,4", "N,2,5,4"]),
        ("...ij,jk,k", ["N,3,4", "4,5", "5"]),
        ("iij,ka->aji", ["N,N,2", "3,4"]),
    ],
)
def test_einsum(device, rng, equation, shapes):
    arrays = [normal(rng, *map(int, shape.replace("N", "3").split(","))) for shape in shapes]
    feeds, expected = {f"x{i}": x for i, x in enumerate(arrays)}, np.einsum(equation, *arrays)
    ports = ", ".join(f"float[{shape}] x{i}" for i, shape in enumerate(shapes))
    model = model_of(
        f"""({ports}) => (float[{",".join("?" * expected.ndim)}] y) {{
            y = Einsum<equation = "{equation}">({", ".join(feeds)})
        }}"""
    )
    with sl.load_onnx(model, device) as graph:
        np.testing.assert_allclose(graph.run(feeds)["y"], expected, 0, 1e-5, strict=True)


def test_the_last_update_wins_and_a_bad_index_is_an_error(device, rng):
    model = model_of(
        """(float[4, 3, 2] x, int64[N, 2] at, float[N, 2] new) => (float[4, 3, 2] y) {
            y = ScatterND(x, at, new)
        }"""
    )
    feeds = {"x": normal(rng, 4, 3, 2), "at": rng.integers(-3, 3, (9, 2)), "new": normal(rng, 9, 2)}
    compare(device, model, feeds, tolerance=0)
    feeds["at"][4] = 0, 3
    with sl.load_onnx(model, device) as graph, pytest.raises(sl.Error, match="out of range"):
        graph.run(feeds)


@pytest.mark.parametrize(
    "call", ['ScatterElements<reduction = "mul">(x, at, x)', "CumProd(x, axis)"]
)
def test_an_int64_product_that_does_not_fit_is_an_error(device, call):
    text = f"(int64[2] x) => (int64[2] y) {{ y = {call} }}"
    model = model_of(text, opset=26, at=np.array([0, 1]), axis=np.array(0))
    with sl.load_onnx(model, device) as graph:
        assert graph.run({"x": np.array([40_000, 40_000])})["y"][1] == 1_600_000_000
        with pytest.raises(sl.Error, match="does not fit"):
            graph.run({"x": np.array([65_536, 65_536])})


def test_sampling_ops(device, rng):
    model = model_of(
        """(float[2, 3, H, W] x, float[2, 4, 5, 2] at, float[R, 5] regions)
            => (float[2, 3, 4, 5] y, float[R, 3, 2, 3] pooled) {
            y = GridSample<padding_mode = "reflection">(x, at)
            pooled = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, regions)
        }"""
    )
    regions = np.float32([[0, 1, 2, 14, 9], [1, -3, 4.2, 5, 30], [1, 7, 7, 7, 7]])
    feeds = {"x": normal(rng, 2, 3, 8, 11), "at": normal(rng, 2, 4, 5, 2), "regions": regions}
    compare(device, model, feeds)


def test_log_sum_exp_neither_overflows_nor_makes_nan(device):
    model = model_of(
        "(float[3, 2] x) => (float[3] y) { y = ReduceLogSumExp<keepdims = 0>(x, axes) }",
        axes=np.array([1]),
    )
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])
    with sl.load_onnx(model, device) as graph:
        np.testing.assert_allclose(graph.run({"x": x})["y"], [1000 + np.log(2), -np.inf, np.inf])


NOISE = """(float[N] x) => (float[N] a, float[N] b, float[N] own) {
    a = RandomNormalLike<mean = 2.0, scale = 3.0>(x)
    b = RandomNormalLike<mean = 2.0, scale = 3.0>(x)
    own = RandomUniformLike<seed = 4.0, low = -1.0>(x)
}"""


def test_noise_is_new_at_each_run_and_follows_its_seed(device):
    def runs(seed):
        with sl.load_onnx(model_of(NOISE), device, seed=seed) as graph:
            return [graph.run({"x": np.zeros(20_000, np.float32)}) for _ in range(2)]

    (first, second), (_, again), (free, _), (other, _) = map(runs, (7, 7, None, None))
    draws = [first["a"], first["b"], second["a"], first["own"], second["own"]]
    assert abs(np.corrcoef(draws) - np.eye(5)).max() < 0.04
    assert abs(first["a"].mean() - 2) < 0.1 and abs(first["a"].std() - 3) < 0.1
    assert -1 <= first["own"].min() < -0.99 and 0.99 < first["own"].max() < 1
    assert all(np.array_equal(second[name], again[name]) for name in second)
    assert not np.array_equal(free["a"], other["a"])
    assert np.array_equal(free["own"], first["own"])
    with pytest.raises(sl.Error, match="`seed` must be"):
        runs(-1)


def test_samples_follow_their_chances(device):
    model = model_of(
        """(float[1, 4] logits, float[4000] p) => (int64[1, 4000] y, bool[4000] coins) {
            y = Multinomial<sample_size = 4000, dtype = 7>(logits)
            coins = Bernoulli<dtype = 9>(p)
        }"""
    )
    feeds = {"logits": np.float32([[0, -1e9, np.log(3), -1e9]]), "p": np.full(4000, 0.2, "f")}
    with sl.load_onnx(model, device, seed=0) as graph:
        results = graph.run(feeds)
    shares = np.bincount(results["y"][0], minlength=4) / 4000
    np.testing.assert_allclose(shares, [0.25, 0, 0.75, 0], 0.1)
    assert abs(results["coins"].mean() - 0.2) < 0.03


def test_floats_that_are_cast_to_f64_are_computed_in_f32(device, rng):
    text = "(float[N] x) => (double[N] y) { wide = Cast<to = 11>(x)  y = Mul(wide, by) }"
    compare(device, model_of(text, by=np.float64(8)), {"x": normal(rng, 5)}, tolerance=0)
    with pytest.raises(sl.Error, match="`by` does not fit in f32"):
        sl.load_onnx(model_of(text, by=np.float64(1e300)), device)


ATAN2 = """
    slope = Div(y, x)  angle = Atan(slope)
    above = Greater(y, zero)  more = Add(angle, pi)  less = Sub(angle, pi)
    turned = Where(above, more, less)  left = Less(x, zero)
    phase = Where(left, turned, angle)
"""
ANGLES = {"zero": np.float32(0), "pi": np.float32(np.pi)}


@pytest.mark.parametrize("length", [20, 16])
def test_a_negative_real_bin_has_a_phase_of_pi(device, rng, length):
    text = f"""(float[1, L, 1] signal) => (float[1, F, B] phase) {{
        spectrum = STFT(signal, step, , length)
        x = Gather<axis = 3>(spectrum, re)  y = Gather<axis = 3>(spectrum, im)  {ATAN2}
    }}"""
    model = model_of(text, step=length, length=length, re=0, im=1, **ANGLES)
    frames = rng.standard_normal((1, 12, length), np.float32)
    expected = np.angle(np.fft.rfft(frames.astype(float)))
    assert (expected[..., [0, -1]] == np.pi).any(axis=1).all()
    with sl.load_onnx(model, device) as graph:
        found = graph.run({"signal": frames.reshape(1, -1, 1)})["phase"]
    np.testing.assert_allclose(found, expected, 0, 1e-4)


def test_an_exported_atan2_is_zero_at_the_origin(device):
    model = model_of(f"(float[N] y, float[N] x) => (float[N] phase) {{ {ATAN2} }}", **ANGLES)
    compare(device, model, {"y": np.float32([0]), "x": np.float32([-1])})
    y, x = np.float32([[0, 1, -2, 3, np.nan, 0], [0, 0, -1, -4, 0, 5]])
    with sl.load_onnx(model, device) as graph:
        np.testing.assert_allclose(graph.run({"y": y, "x": x})["phase"], np.arctan2(y, x), 1e-6)


def test_bytes_are_resized_and_unsigned_words_reduced(device, rng):
    model = model_of(
        """(uint8[1, 2, 3, 4] x, uint32[3] words) => (uint8[1, 2, 6, 6] y, uint32[1] most) {
            y = Resize(x, , scales)
            most = ReduceMax(words)
        }""",
        scales=np.float32([1, 1, 2, 1.5]),
    )
    x = rng.integers(0, 256, (1, 2, 3, 4), np.uint8)
    with sl.load_onnx(model, device) as graph:
        results = graph.run({"x": x, "words": np.uint32([7, 2**31 + 1, 0])})
    np.testing.assert_array_equal(
        results["y"], x.repeat(2, 2)[..., [0, 0, 1, 2, 2, 3]], strict=True
    )
    assert results["most"] == 2**31 + 1

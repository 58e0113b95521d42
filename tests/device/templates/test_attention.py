"""Attention, its caches and rotary embedding: what random data cannot show."""

import numpy as np
import pytest
from each_variant import each_variant

import shaderloom as sl
from shaderloom.templates.attention import reference

DTYPES = [np.float32, np.float16]
LEAST = float(np.finfo(np.float32).min)
DEFAULTS = {
    "heads_first": True,
    "causal": False,
    "offset": 0,
    "window": (-1, -1),
    "scale": 0.0,
    "softcap": 0.0,
}


def expected(q, k, v, **options):
    return reference.attention(*(x.astype(float) for x in (q, k, v)), **DEFAULTS | options)


def assert_all_give(want, device, q, k, v, **options):
    tolerance = 3e-3 if q.dtype == np.float16 else 1e-5
    for name, y in each_variant(device, "attention", q, k, v, **options):
        np.testing.assert_allclose(y, want, tolerance, tolerance, equal_nan=False, err_msg=name)


def heads(rows, size, dtype):
    """One head, whose tokens each repeat a number."""
    return np.repeat(np.array(rows, dtype).reshape(1, 1, -1, 1), size, axis=3)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1), (np.float16, 8)])
def test_keys_past_the_live_length_are_not_read(device, dtype, size):
    q, k, v = (heads(rows, size, dtype) for rows in ([0], [0, np.nan], [1, np.inf]))
    assert_all_give(heads([1], size, dtype), device, q, k, v, position=np.array([0]))


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1), (np.float16, 8)])
def test_a_fully_masked_row_is_zero(device, dtype, size):
    zeros, v, want = (heads(rows, size, dtype) for rows in ([0, 0], [3, 5], [0, 5]))
    mask = np.array([[-np.inf, -np.inf], [-np.inf, 0]], dtype)
    assert_all_give(want, device, zeros, zeros, v, mask=mask)


def test_a_finite_mask_hides_nothing_however_low(device):
    zeros, v = heads([0, 0], 1, np.float32), heads([3, 5], 1, np.float32)
    mask = np.full((2, 2), np.finfo(np.float32).min)
    assert_all_give(heads([4, 4], 1, np.float32), device, zeros, zeros, v, mask=mask)


def random_heads(rng, dtype, tokens, keys=70):
    return [rng.standard_normal((1, 1, n, 8)).astype(dtype) for n in (tokens, keys, keys)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("hiding", ["keep", "fill", "causal", "window"])
def test_a_hidden_key_may_hold_anything(device, rng, dtype, hiding):
    q, k, v = random_heads(rng, dtype, tokens=3)
    keep = np.arange(70) % 3 != 1
    options, hidden = {
        "keep": ({"keep": keep}, ~keep),
        "fill": ({"keep": keep, "fill": LEAST}, ~keep),
        "causal": ({"causal": True, "offset": 30}, slice(31, None)),
        "window": ({"window": (2, 30), "offset": 30}, np.r_[:28, 61:70]),
    }[hiding]
    want = expected(q, k, v, **options)
    k[:, :, hidden] = np.resize([np.nan, np.inf, -np.inf], k[:, :, hidden].shape[2])[:, None]
    # Later queries may see what the first does not.
    for name, y in each_variant(device, "attention", q, k, v, **options):
        np.testing.assert_allclose(y[:, :, 0], want[:, :, 0], 3e-3, 3e-3, False, err_msg=name)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_row_filled_with_the_least_float_is_the_mean_of_the_values(device, rng, dtype):
    q, k, v = random_heads(rng, dtype, tokens=2)
    keep = np.stack([np.zeros(70, bool), np.arange(70) == 5])
    k[:, :, 6] = np.nan
    want = np.stack([v.astype(float).mean(2), v[:, :, 5]], axis=2)
    assert_all_give(want, device, q, k, v, keep=keep, fill=LEAST)


@pytest.mark.parametrize("variant", [None, "attention_prefill_f16_32x64_aligned_f32"])
def test_an_f32_mask_keeps_its_range_beside_f16(device, rng, variant):
    q, k, v = random_heads(rng, np.float16, tokens=3)
    mask = np.full((3, 70), LEAST, np.float32)
    mask[1] = -1e9
    mask[1, 7] = -1e8
    mask[2] = rng.standard_normal(70)
    want = expected(q, k, v, mask=mask)
    np.testing.assert_allclose(want[:, :, :2], np.stack([v.mean(2, float), v[:, :, 7]], axis=2))
    y = sl.ops.attention(*map(device.tensor, (q, k, v, mask)), variant=variant)
    np.testing.assert_allclose(y.numpy(), want, 3e-3, 3e-3, equal_nan=False)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_query_that_sees_no_key_can_give_nan(device, dtype):
    zeros, v = heads([0, 0], 8, dtype), heads([3, 5], 8, dtype)
    keep = np.array([[False, False], [False, True]])
    for name, y in each_variant(device, "attention", zeros, zeros, v, keep=keep, nan_rows="nan"):
        np.testing.assert_array_equal(y, heads([np.nan, 5], 8, dtype), err_msg=name)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_softmax_of_nan_can_give_weights_of_zero(device, dtype):
    q, k, v = (heads(rows, 8, dtype) for rows in ([np.nan, np.inf, 0, 0], [1, 1], [3, 5]))
    keep = np.array([[True], [True], [False], [True]])
    want = heads([0, 0, 0, 4], 8, dtype)
    v[0, 0, 1, 2] = want[..., 2] = np.nan
    for name, y in each_variant(device, "attention", q, k, v, keep=keep, nan_rows="zero"):
        np.testing.assert_array_equal(y, want, err_msg=name)


def test_grouped_heads_of_an_odd_size(device, rng):
    q, k = rng.standard_normal((1, 2, 1, 5), np.float32), np.ones((1, 1, 1, 5), np.float32)
    v = np.arange(1, 6, dtype=np.float32).reshape(1, 1, 1, 5)
    assert_all_give(np.repeat(v, 2, axis=1), device, q, k, v)


def test_scores_past_the_range_of_f16(device):
    q, k, v = (heads(rows, 8, np.float16) for rows in ([300], [299, 300], [3, 5]))
    assert_all_give(heads([5], 8, np.float16), device, q, k, v)


@pytest.mark.parametrize("step", [0.02, 0.4, -0.4])
def test_scores_that_climb_or_fall_along_the_keys(device, rng, step):
    """A running maximum may lag behind a slow climb, but never so far that a weight overflows."""
    q, k = heads([1, 0.5, -1], 8, np.float16), heads(np.arange(300) * step, 8, np.float16)
    v = rng.standard_normal(k.shape).astype(np.float16)
    assert_all_give(expected(q, k, v), device, q, k, v)


def test_a_last_value_of_infinity_stays_infinite(device):
    q, k, v = (heads(rows, 8, np.float16) for rows in ([0], [0, 0, 0], [1, 2, np.inf]))
    assert_all_give(heads([np.inf], 8, np.float16), device, q, k, v)


@pytest.mark.parametrize(("tokens", "keys"), [(3, 0), (0, 3)])
def test_no_keys_or_no_queries(device, tokens, keys):
    q, k = heads([1] * tokens, 8, np.float16), heads([1] * keys, 8, np.float16)
    assert_all_give(np.zeros_like(q), device, q, k, k)


def test_each_batch_has_its_own_length(device, rng):
    q, k, v = (rng.standard_normal((3, 2, n, 8)).astype(np.float16) for n in (3, 300, 300))
    lengths = [0, 5, 290]
    want = np.concatenate(
        [expected(q[[b]], k[[b], :, :n], v[[b], :, :n]) for b, n in enumerate(lengths)]
    )
    assert_all_give(want, device, q, k, v, position=np.array(lengths), offset=-3)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_cache_filled_in_steps_gives_the_whole_sequence(device, rng, dtype):
    """Prefill, then decode, through the fused op and through the separate ones."""
    qkv = rng.standard_normal((2, 14, 8, 8)).astype(dtype)
    angles = rng.uniform(0, 6, (16, 4))
    tables = [np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)]
    q, k, v = np.split(qkv, [4, 6], axis=2)
    turned = [
        reference.rotary_embedding(x.astype(float), *tables, heads_first=False, interleaved=False)
        for x in (q, k)
    ]
    want = expected(*turned, v, heads_first=False, causal=True)

    def fused(part, caches, position):
        return sl.ops.rotary_qkv(device.tensor(qkv[:, part]), cos, sin, *caches, position)

    def separate(part, caches, position):
        new_q, new_k = (
            sl.ops.rotary_embedding(
                device.tensor(x[:, part]), cos, sin, position=position, heads_first=False
            )
            for x in (q, k)
        )
        sl.ops.append_kv(new_k, device.tensor(v[:, part]), *caches, position, heads_first=False)
        return new_q

    cos, sin = map(device.tensor, tables)
    for append in (fused, separate):
        caches = [device.tensor(np.full((2, 16, 2, 8), np.nan, dtype)) for _ in "kv"]
        for part in (slice(0, 11), slice(11, 12), slice(12, 14)):
            position = device.tensor([part.start])
            queries = append(part, caches, position)
            y = sl.ops.attention(
                queries, *caches, position=position, heads_first=False, causal=True
            )
            tolerance = 1e-2 if dtype == np.float16 else 1e-5
            np.testing.assert_allclose(y.numpy(), want[:, part], tolerance, tolerance)
        assert np.isnan(caches[0].numpy()[:, 14:]).all()


def test_memory_is_linear_in_length(device):
    q = device.tensor(np.zeros((1, 1, 1024, 8), np.float32))
    before = device.stats.live_bytes
    y = sl.ops.attention(q, q, q, causal=True)
    assert device.stats.live_bytes - before <= 2 * y.numpy().nbytes


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"k": (2, 2, 5, 8), "v": (2, 2, 5, 8)}, "multiple of those of `k`"),
        ({"mask": (2, 4, 5)}, "`mask` must broadcast"),
        ({"mask": (4, 6)}, "`mask` must broadcast"),
        ({"position": (3,)}, "1 or B values"),
    ],
)
def test_bad_shapes_are_named(device, shapes, message):
    shapes = {"q": (2, 3, 4, 8), "k": (2, 1, 5, 8), "v": (2, 1, 5, 8)} | shapes
    inputs = {
        name: device.tensor(np.zeros(shape, int if name == "position" else float))
        for name, shape in shapes.items()
    }
    with pytest.raises(sl.Error, match=message):
        sl.ops.attention(**inputs)


@pytest.mark.parametrize("causal", [0, 1])
def test_the_reference_agrees_with_onnx(rng, causal):
    onnx = pytest.importorskip("onnx.reference.ops.op_attention")
    q, k, v = (rng.standard_normal(s) for s in [(2, 4, 3, 6), (2, 2, 9, 6), (2, 2, 9, 5)])
    mask, lengths = rng.standard_normal((4, 3, 8)), np.array([2, 8])
    want, *_ = onnx._compute_attention(
        q, k, v, mask, nonpad_kv_seqlen=lengths, is_causal=causal, softcap=2.0, left_window_size=4
    )
    options = {"causal": causal, "softcap": 2.0, "window": (4, -1), "offset": -3}
    np.testing.assert_allclose(expected(q, k, v, mask=mask, position=lengths, **options), want)

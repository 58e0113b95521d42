"""Packing weights, and multiplying by them."""

import numpy as np
import pytest
from each_variant import each_variant

import shaderloom as sl


def test_sums_do_not_overflow_f16(device):
    a = np.full((1, 64), 512, np.float16)
    sevens = np.full((1, 8), -1, np.int32)  # every code is 15, and the zero is 8
    scales = np.full((1, 2), 1 / 16, np.float16)
    for name, y in each_variant(device, "quantized_matmul", a, sevens, scales):
        assert y.tolist() == [[14336]], name


@pytest.mark.parametrize(("bits", "words"), [(4, [0x76543210]), (8, [0x03020100, 0x07060504])])
def test_codes_fill_a_word_from_its_lowest_bits(device, bits, words):
    parts = map(device.tensor, ([words], [[1.0]], [[0.0]]))
    assert sl.ops.dequantize(*parts, bits=bits).numpy().tolist() == [list(range(8))]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("symmetric", [False, True])
def test_a_packed_weight_is_within_a_step(device, rng, dtype, bits, symmetric):
    weight = rng.standard_normal((7, 96)) * np.array([[1], [0], [1e-5], [1e4], [1], [1], [1]])
    weight[4], weight[5] = 3, weight[5] + 100
    weight = weight.astype(dtype)
    parts = sl.quantize(weight, bits=bits, symmetric=symmetric)
    assert [part.shape for part in parts] == [(7, 3 * bits), (7, 3), (7, 3)][: 3 - symmetric]
    back = sl.ops.dequantize(*map(device.tensor, parts), bits=bits).numpy().astype(float)

    step = np.abs(weight.astype(float)).max(axis=1, keepdims=True) / 2 ** (bits - 1)
    slack = 2 * np.spacing(np.abs(weight).max(axis=1, keepdims=True))
    assert (np.abs(back - weight) <= step * (1 if symmetric else 0.54) + slack).all()


@pytest.mark.parametrize("rows", [1, 20])
def test_a_product_is_close_to_the_unpacked_one(device, rng, rows):
    a, weight = rng.standard_normal((rows, 64)), rng.standard_normal((9, 64))
    parts = map(device.tensor, sl.quantize(weight, bits=8))
    y = sl.ops.quantized_matmul(device.tensor(a), *parts, bits=8)
    np.testing.assert_allclose(y.numpy(), a @ weight.T, atol=0.15)


@pytest.mark.parametrize(
    ("weight", "options", "message"),
    [
        (np.ones((2, 32)), {"bits": 3}, "4 or 8"),
        (np.ones(32), {}, "real matrix"),
        (np.ones((2, 32), complex), {}, "real matrix"),
        (np.ones((2, 40)), {}, "divides K = 40"),
        (np.ones((2, 40)), {"group_size": 20}, "multiple of 8"),
        (np.full((2, 32), np.nan), {}, "holds NaN"),
    ],
)
def test_what_cannot_be_packed_is_refused(weight, options, message):
    with pytest.raises(sl.Error, match=message):
        sl.quantize(weight, **options)


def test_the_wrong_bits_are_refused(device):
    parts = map(device.tensor, sl.quantize(np.ones((2, 32)), bits=8))
    with pytest.raises(sl.Error, match=r"K \* bits / 32 words"):
        sl.ops.quantized_matmul(device.tensor(np.ones((1, 32))), *parts)

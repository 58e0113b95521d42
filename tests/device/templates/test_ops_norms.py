"""Softmax and the norms: overflow, cancellation, masks and rows of every length."""

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.templates.norm import reference

KERNELS = ["*_registers_*", "*_split_*"]


@pytest.mark.parametrize("op", ["layer_norm", "rms_norm", "instance_norm"])
def test_f16_squares_do_not_overflow(device, op):
    x = device.tensor(np.float16([[[795, -795]]]))
    assert getattr(sl.ops, op)(x).numpy().ravel().tolist() == [1, -1]


@pytest.mark.parametrize("variant", KERNELS)
def test_a_large_mean_does_not_swamp_the_variance(device, rng, variant):
    x = np.float32(10_000 + rng.standard_normal((2, 6000)))
    wanted = reference.layer_norm(x.astype(float), axis=-1, epsilon=1e-5)
    found = sl.ops.layer_norm(device.tensor(x), variant=variant).numpy()
    np.testing.assert_allclose(found, wanted, atol=5e-3)


@pytest.mark.parametrize("variant", KERNELS)
def test_softmax_of_masked_and_huge_rows(device, variant):
    x = np.full((5, 6000), -np.inf, np.float32)
    x[0, -2:] = 1e30
    x[1] = np.finfo(np.float32).min
    x[2], x[2, 17] = 0, np.nan
    x[3, 5] = -1000
    wanted = np.zeros(x.shape)
    wanted[0, -2:], wanted[1], wanted[2], wanted[3, 5], wanted[4] = 0.5, 1 / 6000, np.nan, 1, np.nan
    found = sl.ops.softmax(device.tensor(x), variant=variant).numpy()
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


def test_ragged_rows_take_nothing_from_those_that_share_their_vectors(device, rng):
    x = rng.standard_normal((6, 8195), np.float32)
    x[0], x[2, [0, -1]], x[4] = 1e30, np.nan, -np.inf
    found = sl.ops.softmax(device.tensor(x), variant="*ragged*").numpy()
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(found, reference.softmax(x.astype(float), axis=1), rtol=1e-4)


def test_log_softmax_keeps_what_softmax_underflows(device):
    found = sl.ops.log_softmax(device.tensor([0.0, -500.0])).numpy()
    np.testing.assert_allclose(found, [0, -500], atol=1e-6)


@pytest.mark.parametrize("variant", KERNELS)
def test_log_softmax_of_a_peak_that_is_nearly_all(device, variant):
    x = np.full((6, 6000), -30, np.float32)
    x[0, 0], x[1, 5000], x[2, [7, 5999]], x[3, 9], x[4], x[5, 4500] = 0, -9, 1, 40, -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        gaps = x.astype(float) - x.max(1, keepdims=True)
    others = np.where(gaps == 0, 0, np.exp(gaps)).sum(1, keepdims=True)
    wanted = gaps - np.log1p(others + ((gaps == 0).sum(1, keepdims=True) - 1))
    found = sl.ops.log_softmax(device.tensor(x), variant=variant).numpy()
    np.testing.assert_allclose(found, wanted, rtol=1e-4)


@pytest.mark.parametrize("length", [1, 49_152, 1_100_001])
def test_softmax_of_any_length(device, rng, length):
    x = rng.standard_normal(length, np.float32)
    found = sl.ops.softmax(device.tensor(x)).numpy()
    np.testing.assert_allclose(found, reference.softmax(x.astype(float), axis=0), rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_softmax_of_one_value_is_nan_unless_that_is_finite(device, dtype):
    x = device.tensor(np.array([[3], [-np.inf], [np.inf], [np.nan], [-60000]], dtype))
    np.testing.assert_array_equal(sl.ops.softmax(x).numpy()[:, 0], [1, *[np.nan] * 3, 1])
    np.testing.assert_array_equal(sl.ops.log_softmax(x).numpy()[:, 0], [0, *[np.nan] * 3, 0])


def test_empty_rows(device):
    for shape in [(0, 4), (4, 0)]:
        assert sl.ops.softmax(device.tensor(np.ones(shape))).shape == shape
        assert sl.ops.layer_norm(device.tensor(np.ones(shape))).shape == shape


def test_bad_calls_name_the_cause(device):
    x, short = device.tensor(np.ones((2, 6, 4))), device.tensor(np.ones(3))
    with pytest.raises(sl.Error, match="`scale` must have the shape"):
        sl.ops.layer_norm(x, short)
    with pytest.raises(sl.Error, match="`bias` must have the shape"):
        sl.ops.group_norm(x, 2, bias=short)
    with pytest.raises(sl.Error, match="divide into the groups"):
        sl.ops.group_norm(x, 4)
    with pytest.raises(sl.Error, match="rank 2 or more"):
        sl.ops.instance_norm(short)
    with pytest.raises(sl.Error, match="out of range"):
        sl.ops.softmax(x, axis=3)

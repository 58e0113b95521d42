"""Reductions, scans and pooling: empty and huge inputs, ties, NaN and bad axes."""

import itertools

import numpy as np
import pytest

import shaderloom as sl

INF, NAN = np.inf, np.nan


def run(device, op, array, **attrs):
    return getattr(sl.ops, op)(device.tensor(array), **attrs).numpy()


def test_each_length_gets_its_own_sum(device):
    assert [run(device, "sum", np.ones(n)).item() for n in (8, 3, 8)] == [8, 3, 8]


def test_many_short_rows(device):
    assert run(device, "sum", np.ones((70_000, 3)), axes=1).tolist() == [3] * 70_000


def test_every_set_of_axes(device, rng):
    x = rng.integers(-9, 9, (3, 2, 3, 4))
    for count in range(1, 5):
        for axes in itertools.combinations(range(-4, 0), count):
            np.testing.assert_array_equal(run(device, "sum", x, axes=axes), x.sum(axes))


def test_nothing_reduces_to_the_identity(device):
    wanted = {"sum": 0, "prod": 1, "max": -INF, "min": INF, "mean": NAN}
    for op, value in wanted.items():
        np.testing.assert_array_equal(run(device, op, np.ones((2, 0)), axes=1), [value] * 2)


def test_a_long_sum_is_shared_accurate_and_repeatable(device, rng):
    array = rng.uniform(0, 1, 1 << 20).astype(np.float32)
    x = device.tensor(array)
    before = device.stats.encodes
    totals = {sl.ops.sum(x).numpy().item() for _ in range(3)}
    assert device.stats.encodes - before == 6
    assert list(totals) == [pytest.approx(array.sum(dtype=float), rel=1e-6)]


def test_f16_is_summed_in_f32(device):
    assert run(device, "mean", np.full(4096, 60_000, np.float16)) == 60_000
    assert run(device, "cumsum", np.ones(4096, np.float16))[-1] == 4096


@pytest.mark.parametrize("op", ["max", "min"])
def test_nan_wins_from_any_place(device, op):
    x = np.where(np.eye(41, 40), NAN, -5.0)
    np.testing.assert_array_equal(run(device, op, x, axes=1), [NAN] * 40 + [-5])


@pytest.mark.parametrize("layout", ["channels_last", "texture_channels"])
def test_global_pooling_converts_nothing(device, rng, layout):
    array = rng.standard_normal((2, 5, 7, 7), np.float32)
    x = device.tensor(array, layout=layout)
    before = device.stats.encodes
    y = sl.ops.mean(x, axes=[2, 3], keepdims=True)
    assert device.stats.encodes - before == 1
    np.testing.assert_allclose(y.numpy(), array.mean((2, 3), keepdims=True), atol=1e-6)


def test_ties_zeros_and_nan_in_a_search(device):
    x = np.float32([[1, 7, 7, 1], [-0.0, 0, -0.0, 0], [INF, NAN, -INF, NAN], [-INF] * 4])
    assert run(device, "argmax", x).tolist() == [1, 0, 1, 0]
    assert run(device, "argmax", x, select_last_index=True).tolist() == [2, 3, 3, 3]
    assert run(device, "argmin", x).tolist() == [0, 0, 1, 0]
    assert run(device, "argmin", np.int32([16777217, 16777216, 2**31 - 1])) == 1


def test_a_search_of_a_vocabulary(device, rng):
    x = rng.standard_normal((2, 49_152), np.float32)
    np.testing.assert_array_equal(run(device, "argmax", x), x.argmax(1))


def test_an_exclusive_sum_does_not_see_its_own_infinity(device):
    x = np.ones(100)
    x[64] = INF
    assert run(device, "cumsum", x, exclusive=True).tolist() == [*range(65), *[INF] * 35]


def test_padding_never_wins_a_window_and_nan_does(device):
    x = np.float32([[[[-3, -2, -1, NAN]]]])
    found = run(device, "max_pool2d", x, window=(1, 2), stride=(1, 2), padding=(0, 1))
    np.testing.assert_array_equal(found.ravel(), [-3, -1, NAN])


def test_a_mean_counts_padding_but_not_overhang(device):
    attrs = {"window": (1, 3), "stride": (1, 2), "padding": (0, 1, 0, 0), "ceil_mode": True}
    x = np.full((1, 1, 1, 5), 6.0)
    assert run(device, "avg_pool2d", x, **attrs).ravel() == pytest.approx([6, 6, 6])
    counted = run(device, "avg_pool2d", x, count_include_pad=True, **attrs)
    assert counted.ravel() == pytest.approx([4, 6, 6])


@pytest.mark.parametrize(
    ("op", "shape", "attrs", "cause"),
    [
        ("sum", (2, 3), {"axes": 2}, "out of range"),
        ("sum", (2, 3), {"axes": [1, -1]}, "repeated"),
        ("argmax", (2, 0), {}, "axis is empty"),
        ("cumsum", (), {}, "out of range"),
        ("max_pool2d", (1, 1, 2, 2), {"window": 3}, "window is larger"),
    ],
)
def test_bad_calls_name_the_cause(device, op, shape, attrs, cause):
    with pytest.raises(sl.Error, match=cause):
        run(device, op, np.ones(shape), **attrs)

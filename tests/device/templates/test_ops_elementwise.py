"""Elementwise ops at the values and sizes where shaders tend to go wrong."""

import itertools

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.templates.elementwise import reference

INF, NAN = np.inf, np.nan
SPECIAL = np.float32([0, -0.0, 1, -1, NAN, INF, -INF, 100, -100, 1000, -13.24, 1e30, -2, 3, 2.5])
LAYOUTS = ["row_major", "channels_last", "texture_width", "texture_channels", "texture_2d"]


def run(device, op, *arrays, **attrs):
    return getattr(sl.ops, op)(*map(device.tensor, arrays), **attrs).numpy()


def expected(op, *arrays, **attrs):
    with np.errstate(all="ignore"):
        wide = getattr(reference, op)(*(array.astype(float) for array in arrays), **attrs)
        return wide.astype(np.float32)


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        *((op, {}) for op in ("exp", "log", "sqrt", "erf", "tanh", "sigmoid", "relu", "silu")),
        ("gelu", {"approximate": "none"}),
        ("gelu", {"approximate": "tanh"}),
        ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
        ("clip", {"low": -1.0, "high": 2.0}),
    ],
)
def test_unary_ops_hold_outside_the_built_ins_range(device, op, attrs):
    found = run(device, op, SPECIAL, **attrs)
    np.testing.assert_allclose(found, expected(op, SPECIAL, **attrs), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("op", ["mul", "div", "pow", "mod", "fmod", "minimum", "maximum"])
def test_binary_ops_match_numpy_on_every_special_pair(device, op):
    wanted = expected({"pow": "power"}.get(op, op), SPECIAL[:, None], SPECIAL)
    np.testing.assert_allclose(run(device, op, SPECIAL[:, None], SPECIAL), wanted, 1e-4, 1e-37)


@pytest.mark.parametrize("op", ["equal", "not_equal", "less_equal", "greater"])
def test_nan_is_unordered(device, op):
    wanted = getattr(np, op)(SPECIAL[:, None], SPECIAL)
    np.testing.assert_array_equal(run(device, op, SPECIAL[:, None], SPECIAL), wanted)


@pytest.mark.parametrize("op", ["sin", "cos"])
def test_angles_of_any_size_are_reduced_exactly(device, rng, op):
    x = np.float32(rng.uniform(-1, 1, 4000) * 10 ** rng.uniform(-3, 38, 4000))
    x = np.concatenate([x, np.linspace(-9, 9, 1000, dtype=np.float32), SPECIAL])
    np.testing.assert_allclose(run(device, op, x), expected(op, x), rtol=0, atol=1e-6)


def test_halves_round_to_even(device):
    assert run(device, "round", [0.5, 1.5, 2.5, -2.5]).tolist() == [0, 2, 2, -2]


def test_each_clip_keeps_its_own_bounds(device):
    x = np.float32([2e6, -INF])
    assert run(device, "clip", x, high=1000015).tolist() == [1000015, -INF]
    assert run(device, "clip", x, high=1000025).tolist() == [1000025, -INF]
    with pytest.raises(sl.Error, match="a bound cannot be NaN"):
        run(device, "clip", x, low=np.nan)


def test_whole_numbers_never_pass_through_f32(device):
    x = np.int32([16777216, 16777217])
    assert sl.ops.equal(device.tensor(x), 16777216).numpy().tolist() == [True, False]
    assert run(device, "clip", x, low=16777217).tolist() == [16777217, 16777217]
    powers = run(device, "pow", [3, -2, -1, 2], [19, 3, -3, -1])
    assert powers.tolist() == [3**19, -8, -1, 0]


def test_signed_division(device):
    a, b = np.int32([-1, -5, -769, 769, 7]), np.int32([768, 768, 768, -768, 0])
    assert run(device, "fmod", a, b).tolist() == [-1, -5, -1, 1, 0]
    assert run(device, "mod", a, b).tolist() == [767, 763, 767, -767, 0]
    assert run(device, "div", a, b).tolist() == [0, 0, -1, -1, 0]


def test_cast_truncates_and_saturates(device):
    x = np.float32([-1.9, 1.9, NAN, INF, -1e20, -0.0])
    assert run(device, "cast", x, to="i32").tolist() == [-1, 1, 0, 2**31 - 1, -(2**31), 0]
    assert run(device, "cast", x, to="bool").tolist() == [True] * 5 + [False]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_operands_of_lower_rank_broadcast_in_every_layout(device, rng, layout):
    a = rng.standard_normal((2, 2, 5, 3, 6), np.float32)
    for shape in [(), (6,), (5, 1, 1), (2, 1, 1, 3, 1)]:
        b = rng.standard_normal(shape, np.float32)
        y = sl.ops.sub(device.tensor(b), device.tensor(a, layout=layout))
        assert y.layout == layout
        np.testing.assert_array_equal(y.numpy(), b - a)


def test_one_tensor_as_both_operands(device, rng):
    array = rng.standard_normal(7).astype(np.float16)
    x = device.tensor(array)
    np.testing.assert_array_equal(sl.ops.add(x, x).numpy(), array + array)


def test_where_ignores_the_side_not_taken(device):
    assert run(device, "where", [True, False, True], [1, NAN, 3], [INF, 2, NAN]).tolist() == [
        1,
        2,
        3,
    ]


def test_empty_and_rank_0(device):
    assert run(device, "add", np.ones((2, 0)), np.ones((2, 1))).shape == (2, 0)
    assert run(device, "relu", np.float32(3)).tolist() == 3


def test_past_the_binding_size_is_never_zeros(device):
    ones = np.ones(33_792_000, np.float32)
    if ones.nbytes > device.info.max_binding_bytes:
        with pytest.raises(sl.Error, match="max_binding_bytes"):
            run(device, "relu", ones)
    else:
        assert (run(device, "relu", ones) == 1).all()


def test_clip_below_zero(device):
    x = np.array([-3, -1.5, 0, 2], np.float32)
    for low, high in ((-2, -1), (1, -1)):
        found = sl.ops.clip(device.tensor(x), low=low, high=high).numpy()
        np.testing.assert_array_equal(found, np.minimum(np.maximum(x, low), high))


@pytest.mark.parametrize("shape", [(3, 2, 3, 2), (2, 3, 2, 3), (3, 5, 2, 5), (2, 2, 7, 6)])
def test_each_set_of_axes_broadcasts_where_vectors_straddle_them(device, rng, shape):
    x = rng.standard_normal(shape, np.float32)
    for own in itertools.product(*((1, size) for size in shape)):
        b = rng.standard_normal(own, np.float32)
        np.testing.assert_array_equal(run(device, "add", x, b), x + b)
        np.testing.assert_array_equal(run(device, "where", b > 0, x, b), np.where(b > 0, x, b))

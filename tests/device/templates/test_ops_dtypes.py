"""Casts, integer arithmetic and movement, over the whole range of each dtype."""

import ml_dtypes
import numpy as np
import pytest
from random_elements import any_bits, assert_same_bits

import shaderloom as sl
from shaderloom import ops
from shaderloom.runtime.formats import DTYPES

NEWER = ["bf16", "i8", "u8", "u32"]


@pytest.mark.parametrize("source", DTYPES)
def test_casts(device, rng, source):
    array = any_bits(rng, source, 203)
    if DTYPES[source].kind == "float":
        with np.errstate(over="ignore"):
            array[:8] = np.array([np.nan, np.inf, -np.inf, -0.5, 3e9, 5e9, 255.5, -128.5])
    tensor = device.tensor(array, dtype=source)
    for target, record in DTYPES.items():
        if source not in NEWER and target not in NEWER:
            continue
        exact = array.astype(np.float64 if DTYPES[source].kind == "float" else np.int64)
        if record.kind == "integer" and exact.dtype.kind == "f":
            exact = np.clip(np.nan_to_num(exact), *record.bounds)
        found = ops.cast(tensor, target).numpy()
        assert found.dtype == record.numpy
        if target == "f16":  # a device may round either way, past the range too
            exact, found = np.clip(exact, -65504, 65504), np.clip(found, -65504, 65504)
            np.testing.assert_allclose(found, exact, rtol=1e-3)
        else:
            expected = exact.astype(record.numpy).astype(np.float64)
            np.testing.assert_array_equal(found.astype(np.float64), expected, err_msg=target)


def test_bf16_rounds_to_nearest_even_and_keeps_nan(device):
    high = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    floats = (high | np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)).view(np.float32)
    found, nan = ops.cast(device.tensor(floats), "bf16").numpy(), np.isnan(floats)
    assert_same_bits(found[~nan], floats[~nan].astype(ml_dtypes.bfloat16))
    assert ((found[nan].view(np.uint16) & 0x7FFF) > 0x7F80).all()


@pytest.mark.parametrize("dtype", ["i8", "u8", "u32"])
def test_integers_wrap_around_as_in_numpy(device, rng, dtype):
    a, b = any_bits(rng, dtype, 41, 7), any_bits(rng, dtype, 7)
    a[0, :2], b[b == 0] = DTYPES[dtype].bounds, 3
    x, y = (device.tensor(array, dtype=dtype) for array in (a, b))
    same = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "mod": np.mod}
    for name, function in (same | {"maximum": np.maximum, "less": np.less}).items():
        assert_same_bits(getattr(ops, name)(x, y), function(a, b))
    assert_same_bits(ops.div(x, y), np.trunc(a / b).astype(np.int64).astype(a.dtype))
    assert_same_bits(ops.pow(x, 5), a**5)
    assert_same_bits(ops.neg(x), -a)
    assert_same_bits(ops.abs(x), np.abs(a))
    least, greatest = DTYPES[dtype].bounds
    for low, high in ((-3.4e38, 3.4e38), (-5, 3e9), (1e10, 2e10), (-2e10, -1e10)):
        expected = np.clip(np.clip(a * 1.0, low, high), least, greatest).astype(a.dtype)
        assert_same_bits(ops.clip(x, low=low, high=high), expected)


@pytest.mark.parametrize("dtype", NEWER)
def test_movement_keeps_every_bit(device, rng, dtype):
    a, b = any_bits(rng, dtype, 3, 5, 7), any_bits(rng, dtype, 3, 5, 2)
    if dtype == "bf16":
        a.view(np.uint16)[0, 0, :4] = [0x7F81, 0xFFC1, 0x0001, 0x8000]
    x, y = (device.tensor(array, dtype=dtype) for array in (a, b))
    keep, rows = rng.random((5, 7)) < 0.5, np.array([4, 0, -1])
    assert_same_bits(ops.permute(x, axes=(2, 0, 1)), a.transpose(2, 0, 1))
    assert_same_bits(ops.slice(x, [-1], [0], axes=[2], steps=[-2]), a[..., :0:-2])
    assert_same_bits(ops.expand(y, [2, 1, 1, 1]), np.stack([b, b]))
    assert_same_bits(ops.concat([y, x, y], axis=2), np.concatenate([b, a, b], 2))
    assert_same_bits(ops.gather(x, device.tensor(rows), axis=1), a[:, rows])
    assert_same_bits(ops.trilu(x), np.triu(a))
    assert_same_bits(ops.where(device.tensor(keep), x, 3), np.where(keep, a, a.dtype.type(3)))
    assert_same_bits(ops.flatten(x), a.ravel())
    value = DTYPES[dtype].bounds[1] if dtype != "bf16" else 1.5
    padded = np.pad(a, [(0, 0), (0, 0), (1, 2)], constant_values=a.dtype.type(value))
    assert_same_bits(ops.pad(x, [0, 0, 1, 0, 0, 2], value=value), padded)


@pytest.mark.parametrize("dtype", ["bf16", "u8"])
def test_packed_rows_may_start_anywhere_in_a_word(device, rng, dtype):
    for shape in (3, 1499, 3), (2, 131, 67), (1, 65, 32), (2, 2, 5):
        a = any_bits(rng, dtype, *shape)
        y = ops.permute(device.tensor(a, dtype=dtype), axes=(0, 2, 1), variant="*strips*")
        assert_same_bits(y, a.swapaxes(1, 2))
    parts = [any_bits(rng, dtype, 7, width) for width in (301, 1, 0, 2, 3, 4, 5, 6, 97) * 2]
    tensors = [device.tensor(part, dtype=dtype) for part in parts]
    for variant in "*shifted*", "*packed*":
        assert_same_bits(ops.concat(tensors, axis=1, variant=variant), np.hstack(parts))


def test_one_variant_moves_every_dtype_of_a_width(device, rng):
    for dtypes, variant in (
        (("i8", "u8"), "i8"),
        (("f16", "bf16"), "bf16"),
        (("f32", "u32"), "i32"),
    ):
        for dtype in dtypes:
            array = any_bits(rng, dtype, 5, 3)
            moved = ops.permute(device.tensor(array, dtype=dtype), variant=f"*_strided_{variant}")
            assert_same_bits(moved, array.T)
    with pytest.raises(sl.Error, match="it is for dtype = i8"):
        ops.permute(device.tensor([1]), variant="*_strided_i8")


def test_an_op_names_the_dtypes_that_it_takes(device):
    with pytest.raises(sl.Error, match=r"for dtype = f32 or f16 or bf16: convert with ops\.cast"):
        ops.exp(device.tensor([1], dtype="u8"))


def test_a_bf16_scalar_is_an_operand(device):
    total = ops.add(device.tensor([1.0], dtype="bf16"), ml_dtypes.bfloat16(0.5))
    assert_same_bits(total, np.array([1.5], ml_dtypes.bfloat16))

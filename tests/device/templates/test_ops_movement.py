"""Ops that move data, and views: bounds, empty tensors, many operands and bad shapes."""

import itertools

import numpy as np
import pytest

import shaderloom as sl

LAYOUTS = ["row_major", "channels_last", "texture_width", "texture_channels"]


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def run(device, op, *arrays, **attrs):
    return getattr(sl.ops, op)(*map(device.tensor, arrays), **attrs).numpy()


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_every_conversion_resolves(device, dtype):
    array = counting(2, 5, 3, 7, dtype=dtype)
    for source, target in itertools.product(LAYOUTS, repeat=2):
        y = sl.ops.to_layout(device.tensor(array, layout=source), target)
        assert y.layout == target
        np.testing.assert_array_equal(y.numpy(), array)


@pytest.mark.parametrize("variant", ["*_strided_*", "*_tiled_*_4", "*_tiled_*_1"])
def test_every_order_of_axes(device, variant):
    x = counting(4, 8, 12, 4)
    for axes in itertools.permutations(range(4)):
        if axes[-1] != 3 or "strided" in variant:
            found = run(device, "permute", x, axes=axes, variant=variant)
            np.testing.assert_array_equal(found, x.transpose(axes))


def test_more_than_65535_workgroups(device):
    x = counting(66_000, 2, 2)
    found = run(device, "permute", x, axes=[0, 2, 1], variant="*_tiled_*")
    np.testing.assert_array_equal(found, x.swapaxes(1, 2))


def test_concat_of_100_inputs_of_odd_length(device):
    parts = np.split(counting(300, dtype=np.float16), 100)
    assert sl.ops.concat([device.tensor(p) for p in parts]).numpy().tolist() == list(range(300))


@pytest.mark.parametrize("dtype", ["u8", "f16"])
@pytest.mark.parametrize("widths", [(1, 2), (3, 0, 4), (127, 1), (129, 0), (200, 312)])
def test_concat_of_short_rows_spans_several_workgroups(device, rng, dtype, widths):
    parts = [rng.integers(0, 256, (9001 // sum(widths) + 70, n)) for n in widths]
    tensors = [device.tensor(part, dtype=dtype) for part in parts]
    y = sl.ops.concat(tensors, axis=1, variant="*_rows_*")
    np.testing.assert_array_equal(y.numpy(), np.hstack(parts))


@pytest.mark.parametrize("unit", [2, 3, 7])
def test_a_transpose_of_bytes_keeps_a_few_together(device, rng, unit):
    x = rng.integers(0, 256, (2, 333, 41, unit), np.uint8)
    y = sl.ops.permute(device.tensor(x, dtype="u8"), axes=[2, 0, 1, 3], variant="*_strips_*")
    np.testing.assert_array_equal(y.numpy(), x.transpose(2, 0, 1, 3))


def test_concat_with_an_empty_or_repeated_input(device):
    array = counting(2, 3)
    x, empty = device.tensor(array), device.tensor(counting(2, 0))
    np.testing.assert_array_equal(sl.ops.concat([x, empty], axis=1).numpy(), array)
    np.testing.assert_array_equal(sl.ops.concat([x, x], axis=-1).numpy(), np.tile(array, 2))


@pytest.mark.parametrize("width", [3, 4])
def test_gather_wraps_once_and_gives_zeros_beyond(device, width):
    x = counting(3, width) + 1
    found = run(device, "gather", x, np.int32([[2, -1, -3, 3], [-4, 2**31 - 1, -(2**31), 0]]))
    wanted = np.vstack([x, np.zeros(width)])[[[2, 2, 0, 3], [3, 3, 3, 0]]]
    np.testing.assert_array_equal(found, wanted)


def test_slices_clamp_as_pythons_do(device):
    array = counting(2, 8)
    x, bounds = device.tensor(array), [-(2**31), -9, -8, -1, 0, 4, 8, 2**31 - 1]
    for start, end, step in itertools.product(bounds, bounds, [1, -3, 2**31 - 1]):
        y = sl.ops.slice(x, start, end, axes=1, steps=step)
        np.testing.assert_array_equal(y.numpy(), array[:, start:end:step])


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_pads_longer_than_the_axis_follow_the_crop(device, mode):
    x = counting(1, 5)
    found = run(device, "pad", x, pads=[2, -2, 0, 9], mode=mode)
    np.testing.assert_array_equal(found, np.pad(x[:, 2:], [(2, 0), (0, 9)], mode))


@pytest.mark.parametrize("width", [1, 2, 6, 1500])
def test_pads_on_every_axis_span_several_workgroups(device, width):
    x = counting(3, 4, 600 // width + 1, width) + 1
    for pads in [1, 0, 2, 0, 0, 1, 1, 0], [1, 2, 0, 1, 0, 1, 1, 1]:
        expected = np.pad(x, np.reshape(pads, (2, 4)).T)
        np.testing.assert_array_equal(run(device, "pad", x, pads=pads), expected)


@pytest.mark.parametrize("dtype", ["u8", "bf16", "f16"])
@pytest.mark.parametrize("mode", ["constant", "reflect"])
@pytest.mark.parametrize("shape", [(7, 400, 3), (900, 5, 2), (60, 3, 125)])
def test_pads_of_short_rows(device, rng, dtype, mode, shape):
    x = rng.integers(1, 256, shape)
    tensor = device.tensor(x, dtype=dtype)
    y = sl.ops.pad(tensor, pads=[1, 0, 1, 2, 1, 2], mode=mode, variant="*_short_*")
    np.testing.assert_array_equal(y.numpy(), np.pad(x, [(1, 2), (0, 1), (1, 2)], mode))


def test_a_constant_pads_an_empty_tensor(device):
    found = run(device, "pad", counting(0, dtype=np.int32), pads=[1, 1], value=16777217)
    assert found.tolist() == [16777217] * 2


def test_nearest_lands_on_exact_pixels(device):
    for old, new in [(3, 21), (14, 6), (100, 30), (7, 49), (48000, 44100), (999_983, 65_537)]:
        attrs = {"size": (1, new), "coordinates": "asymmetric", "rounding": "floor"}
        found = run(device, "resize", counting(1, old), **attrs)
        assert found[0].tolist() == [i * old // new for i in range(new)]


@pytest.mark.parametrize(("old", "new"), [(480_000, 441_000), (8303, 1_000_003)])
def test_interpolation_keeps_its_digits_far_along_an_axis(device, rng, old, new):
    x = rng.standard_normal((1, old), np.float32)
    found = run(device, "resize", x, size=(1, new), mode="linear")
    expected = np.interp((np.arange(new) + 0.5) * old / new - 0.5, np.arange(old), x[0])
    np.testing.assert_allclose(found[0], expected, rtol=0, atol=1e-5)


def test_conv_transpose_is_the_adjoint_of_conv(device, rng):
    shapes = [(2, 6, 7, 8), (10, 3, 3, 2), (2, 10, 4, 3)]
    x, weight, y = (rng.standard_normal(shape, np.float32) for shape in shapes)
    attrs = {"stride": (2, 3), "padding": 1, "dilation": (1, 2), "groups": 2}
    forward = run(device, "conv2d", x, weight, **attrs)
    back = run(device, "conv_transpose2d", y, weight, output_padding=(0, 1), **attrs)
    assert np.vdot(forward, y) == pytest.approx(np.vdot(x, back), abs=1e-2)


def test_views_dispatch_nothing(device):
    x = device.tensor(counting(2, 1, 3, 4))
    before = device.stats.encodes
    views = {
        (4, 6): sl.ops.reshape(x, [4, -1]),
        (24,): sl.ops.flatten(x),
        (2, 12): sl.ops.flatten(x, start=1),
        (2, 3, 4): sl.ops.squeeze(x),
        (1, 2, 1, 3, 4, 1): sl.ops.unsqueeze(x, [-1, 0]),
    }
    assert device.stats.encodes == before
    for shape, view in views.items():
        np.testing.assert_array_equal(view.numpy(), counting(*shape), strict=True)


@pytest.mark.parametrize(
    ("op", "attrs", "cause"),
    [
        ("reshape", {"shape": [4, -1]}, "as many elements"),
        ("reshape", {"shape": [5]}, "as many elements"),
        ("reshape", {"shape": [-1, -1]}, "only one"),
        ("squeeze", {"axes": 0}, "size 1"),
        ("unsqueeze", {"axes": [0, 1, 2, 3, 4]}, "limit of 6"),
        ("permute", {"axes": [0, 0]}, "each axis once"),
        ("slice", {"starts": 0, "ends": 1, "steps": 0}, "cannot be 0"),
        ("slice", {"starts": [0, 0], "ends": 1}, "one length"),
        ("expand", {"shape": [4]}, "do not broadcast"),
        ("expand", {"shape": [2**30, 2, 3]}, "limit of 2147483647"),
        ("pad", {"pads": [1, 1]}, "two values"),
        ("pad", {"pads": [-2, 0, -1, 0]}, "crops more"),
        ("resize", {}, "`size` or `scale`"),
    ],
)
def test_bad_calls_name_the_cause(device, op, attrs, cause):
    with pytest.raises(sl.Error, match=cause):
        run(device, op, counting(2, 3), **attrs)


def test_concat_refuses_shapes_that_differ(device):
    with pytest.raises(sl.Error, match="every other axis"):
        sl.ops.concat([device.tensor(counting(2, 3)), device.tensor(counting(2, 4))])

"""matmul and conv2d on the inputs that products in other back ends have got wrong."""

from dataclasses import replace

import numpy as np
import pytest
from each_variant import each_variant

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.formats import Form
from shaderloom.tools.tune.timing import Rig


def ones(*shape):
    return np.ones(shape, np.float32)


def test_each_fused_clip_keeps_its_own_maximum(device):
    x, weight = device.tensor(2e6 * ones(1, 1, 1, 1)), device.tensor(ones(1, 1, 1, 1))
    for high in (1000015, 1000025):
        assert sl.ops.conv2d(x, weight, activation="clip", high=high).numpy().item() == high
        assert sl.ops.matmul(x, weight, activation="clip", high=high).numpy().item() == high


def test_a_fused_clip_refuses_a_nan_bound(device):
    x = device.tensor(ones(1, 1, 1, 1))
    for op in (sl.ops.conv2d, sl.ops.matmul):
        with pytest.raises(sl.Error, match="a bound cannot be NaN"):
            op(x, x, activation="clip", high=np.nan)


@pytest.mark.parametrize("activation", ["silu", "sigmoid"])
def test_fused_activations_keep_their_tails(device, activation):
    v = np.float32([[-3e38], [-1e4], [-84], [-30], [0], [30], [3e38], [np.nan]])
    expected = np.exp(-np.logaddexp(0, -np.float64(v[:-1]))) * (
        v[:-1] if activation == "silu" else 1
    )
    fused = sl.ops.matmul(device.tensor(v), device.tensor(ones(1, 1)), activation=activation)
    results = [fused.numpy()]
    if activation == "silu":
        results.append(sl.ops.swiglu(device.tensor(np.hstack([v, ones(8, 1)]))).numpy())
    for y in results:
        np.testing.assert_allclose(y[:-1], expected, rtol=1e-4)
        assert np.isnan(y[-1])


def test_winograd_in_f16_rounds_only_its_result(device, rng):
    if "f16" not in device.info.features:
        pytest.skip("the device lacks f16")
    x, weight = (np.float16(rng.standard_normal(s)) for s in ((1, 40, 10, 18), (36, 40, 3, 3)))
    windows = np.lib.stride_tricks.sliding_window_view(np.float64(x), (3, 3), (2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows, np.float64(weight))
    y = sl.ops.conv2d(device.tensor(x), device.tensor(weight), variant="conv2d_winograd_*")
    np.testing.assert_allclose(y.numpy(), expected, rtol=2**-10, atol=1e-4)


def test_a_product_over_nothing_is_zeros(device):
    for name, y in each_variant(device, "matmul", ones(3, 0), ones(0, 4)):
        assert y.shape == (3, 4) and not y.any(), name
    a, b, bias = map(device.tensor, (ones(3, 0), ones(0, 4), ones(4)))
    assert (sl.ops.matmul(a, b, bias).numpy() == 1).all()
    assert sl.ops.matmul(b, device.tensor(ones(4, 2))).numpy().shape == (0, 2)
    x, weight = device.tensor(ones(1, 0, 3, 3)), device.tensor(ones(4, 0, 1, 1))
    assert (sl.ops.conv2d(x, weight, bias).numpy() == 1).all()


def test_no_variant_assumes_a_subgroup_size(device):
    for name, y in each_variant(device, "matmul", ones(64, 128), ones(128, 45)):
        assert (y == 128).all(), name


@pytest.mark.parametrize("channels", [3, 5, 7])
def test_channels_that_are_no_multiple_of_four(device, rng, channels):
    x = rng.standard_normal((1, channels, 6, 5), np.float32)
    weight = rng.standard_normal((10 - channels, channels, 3, 3), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows, weight)
    for name, y in each_variant(device, "conv2d", x, weight):
        np.testing.assert_allclose(y, expected, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("size", [(45, 11), (5, 45)])  # runs go down the first and across the other
def test_a_depthwise_conv_tells_its_two_axes_apart(device, rng, channels, size):
    attrs = {"stride": (2, 1), "padding": (1, 2, 3, 0), "dilation": (2, 3), "groups": channels}
    x = np.float32(rng.integers(-4, 5, (2, channels, *size)))
    weight = np.float32(rng.integers(-4, 5, (channels, 1, 3, 2)))
    tensors = [device.tensor(x, layout="channels_last"), device.tensor(weight)]
    plain = sl.ops.conv2d(*tensors, **attrs, variant="*_direct_*").numpy()
    residual = np.float32(rng.integers(-4, 5, plain.shape))
    extra = device.tensor(residual, layout="channels_last")
    y = sl.ops.conv2d(*tensors, residual=extra, **attrs, variant="*_depthwise_f32_*")
    np.testing.assert_array_equal(y.numpy(), plain + residual)


def test_f16_products_are_summed_in_f32(device):
    if "f16" not in device.info.features:
        pytest.skip("the device lacks f16")
    a = np.repeat(np.float16([[512, -512, 1]]), 64, 1)
    y = sl.ops.matmul(device.tensor(a), device.tensor(np.full((192, 4), 7, np.float16)))
    assert (y.numpy() == 64 * 7).all()


def test_a_linear_layer_gives_the_same_bits_each_run(device, rng):
    x = rng.standard_normal((1, 1500, 384), np.float32)
    weight, bias = rng.standard_normal((384, 384), np.float32), ones(384)
    tensors = list(map(device.tensor, (x, weight, bias)))
    runs = [sl.ops.matmul(*tensors, transpose_b=True).numpy() for _ in range(3)]
    np.testing.assert_allclose(runs[0], x @ weight.T + bias, atol=1e-3)
    assert runs[0].tobytes() == runs[1].tobytes() == runs[2].tobytes()


def test_one_tensor_as_both_factors(device, rng):
    x = rng.standard_normal((8, 8), np.float32)
    tensor = device.tensor(x)
    y = sl.ops.matmul(tensor, tensor, residual=tensor).numpy()
    np.testing.assert_allclose(y, x @ x + x, atol=1e-5)


@pytest.mark.parametrize(("side", "tile"), [(63, "16x64"), (64, "32x64")])
def test_im2col_takes_the_taller_tile_from_128_workgroups(device, side, tile):
    x = device.tensor(np.ones((1, 4, side, 64)), layout="channels_last")
    y = sl.ops.conv2d(x, device.tensor(np.ones((64, 4, 1, 1))), variant="conv2d_im2col_*")
    assert y.variant.endswith(tile)
    assert (y.numpy() == 4).all()


def test_winograd_keeps_a_nan_to_the_pixels_that_read_it(device, rng):
    x = rng.standard_normal((1, 3, 9, 11), np.float32)
    x[0, 1, 4, 7] = np.nan
    spoiled = np.zeros((1, 4, 9, 11), bool)
    spoiled[..., 3:6, 6:9] = True
    tensors = device.tensor(x), device.tensor(ones(4, 3, 3, 3))
    y = sl.ops.conv2d(*tensors, padding=1, variant="conv2d_winograd_*")
    np.testing.assert_array_equal(np.isnan(y.numpy()), spoiled)


@pytest.mark.parametrize(
    ("variant", "dtype", "outputs"),
    [
        ("winograd_f32_*_16x32x16", np.float32, 37),
        pytest.param("winograd_f32_*_16x64x8", np.float32, 72, marks=pytest.mark.slow),
        pytest.param("winograd_widened_*_16x32x16", np.float16, 36, marks=pytest.mark.slow),
    ],
)
def test_winograd_gives_a_direct_sums_infinities(device, rng, variant, dtype, outputs):
    if dtype == np.float16 and "f16" not in device.info.features:
        pytest.skip("the device lacks f16")
    x, weight = (dtype(rng.standard_normal(s)) for s in ((2, 19, 9, 21), (outputs, 19, 3, 3)))
    bias = dtype(rng.standard_normal(outputs))
    infinite, pruned, broken = x.copy(), weight * (rng.random(weight.shape) < 0.7), weight.copy()
    infinite[rng.random(x.shape) < 0.002] = np.inf
    infinite[1, 18, [0, 8], [0, 20]] = -np.inf
    for tap in range(9):
        broken[3 * tap, 2 * tap, tap // 3, tap % 3] = np.inf
    cases = [(infinite, weight), (infinite, pruned), (x, broken)]
    if dtype == np.float32:  # neighbours that overflow when they are added, but not when weighed
        cases.append(
            (np.where(np.arange(19)[:, None, None] == 5, dtype(-3e38), x), abs(weight) / 64)
        )
    for image, filters in cases:
        padded = np.pad(np.float64(image), ((0, 0), (0, 0), (1, 1), (2, 2)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
        with np.errstate(invalid="ignore"):
            expected = np.einsum("nchwij,ocij->nohw", windows, filters) + bias[:, None, None]
        tensors = map(device.tensor, (image, filters, bias))
        y = sl.ops.conv2d(*tensors, padding=(1, 2), variant=f"conv2d_{variant}").numpy()
        assert np.isfinite(expected).mean() > 0.5
        np.testing.assert_allclose(y, expected, rtol=2**-10, atol=1e-4)


@pytest.mark.parametrize(("k", "n", "transposed"), [(2240, 320, 0), (192, 256, 1)])
def test_workgroup_matrices_in_place(device, rng, k, n, transposed):
    """Depths that leave work for each of the loops, which are unrolled by different amounts."""
    if "cooperative_matrix2" not in device.info.features:
        pytest.skip("the device lacks cooperative_matrix2")
    a, b = (np.float16(rng.integers(-2, 3, shape)) for shape in ((130, k), (k, n)))
    tensors = device.tensor(a), device.tensor(b.T if transposed else b)
    for tile in ("128x256x32", "128x64x64"):
        variant = f"matmul_workgroup_matrix_*_{tile}"
        y = sl.ops.matmul(*tensors, transpose_b=bool(transposed), variant=variant)
        np.testing.assert_array_equal(y.numpy(), np.float32(a) @ np.float32(b), err_msg=tile)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("k", "n"), [(128, 131), (131, 136), (131, 131)])
def test_padding_with_each_operand_copied_or_read_in_place(device, rng, k, n, transposed):
    if "cooperative_matrix2" not in device.info.features:
        pytest.skip("the device lacks cooperative_matrix2")
    a, b, bias = (np.float16(rng.integers(-2, 3, shape)) for shape in ((2, 67, k), (k, n), n))
    tensors = map(device.tensor, (a, b.T if transposed else b, bias))
    y = sl.ops.matmul(*tensors, transpose_b=transposed, variant="matmul_padded_*_96x128x64")
    np.testing.assert_array_equal(y.numpy(), np.float32(a) @ np.float32(b) + bias)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_single_column_in_a_texture(device, rng, transposed):
    a, b = rng.standard_normal((5, 7), np.float32), rng.standard_normal((7, 1), np.float32)
    tensors = (device.tensor(v, layout="texture_width") for v in (a, b.T if transposed else b))
    y = sl.ops.matmul(*tensors, transpose_b=transposed)
    assert y.layout == "texture_width"
    np.testing.assert_allclose(y.numpy(), a @ b, atol=1e-5)


def test_a_transposed_conv_keeps_an_infinity_to_the_pixels_that_it_reaches(device):
    """A 3 x 3 filter at stride 2 has phases of 1, 2 and 4 taps, and none is padded with zeros."""
    x = ones(1, 4, 4, 4)
    x[0, 1, 1, 2] = np.inf
    reached = np.zeros((1, 4, 9, 9), bool)
    reached[..., 2:5, 4:7] = True
    tensors = device.tensor(x), device.tensor(ones(4, 4, 3, 3))
    y = sl.ops.conv_transpose2d(*tensors, stride=2, variant="conv_transpose2d_tiled_*_32x32x32")
    np.testing.assert_array_equal(~np.isfinite(y.numpy()), reached)


def test_fragments_of_each_shape_that_the_device_offers(device, rng):
    shapes = np.reshape(device.info.matrix_shapes, (-1, 3)).tolist()
    if not shapes:
        pytest.skip("the device lacks cooperative_matrix")
    a, b = (np.float16(rng.integers(-2, 3, shape)) for shape in ((70, 104), (104, 72)))
    for shape in shapes:
        info = replace(device.info, matrix_sizes=(), matrix_shapes=tuple(shape))
        forms = [Form(v.shape, "f16", "row_major") for v in (a, b)] + [None, None]
        attrs = (None,) * len(LIBRARY.op("matmul").attrs)
        forced = "matmul_fragments_f16_*_vector_64x64x32"
        choice = Dispatcher(info, LIBRARY, []).choose(LIBRARY, "matmul", forms, attrs, forced)
        with device.context.session():
            (y,) = Rig(device, choice.call, [a, b, None, None]).results(choice)
        np.testing.assert_array_equal(y, np.float32(a) @ np.float32(b), err_msg=str(shape))

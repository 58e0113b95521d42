"""A bool is one byte, and shaders that take it as a 32-bit word get one."""

from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.tools.library import open_library

RELEASE = Path(__file__).parents[2] / "frozen" / "release_0_1_bools"
LAYOUTS = ["row_major", "channels_last", "texture_channels"]


@pytest.fixture(
    scope="module",
    params=["package", pytest.param("specs", marks=pytest.mark.needs("shaderc", "naga"))],
)
def package(request):
    """What shaderloom 0.1 generated, and the same specs as they are generated today."""
    return open_library(RELEASE / request.param).package


def flags(rng, *shape):
    return rng.random(shape) < 0.5


def test_a_buffer_has_a_byte_for_each(device, rng):
    assert device.tensor(flags(rng, 3, 7)).data.form.nbytes == 21


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("given", [False, True])
def test_inputs_and_outputs(device, package, rng, layout, given):
    x, also = rng.standard_normal((2, 5, 3, 7), np.float32), flags(rng, 2, 5, 3, 7) & given
    y = package.ops.above(device.tensor(x, layout=layout), device.tensor(also) if given else None)
    assert y.layout == layout
    np.testing.assert_array_equal(y.numpy(), (x > 0) | also)
    np.testing.assert_array_equal((~y).numpy(), (x <= 0) & ~also)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_an_update_and_scratch(device, package, rng, layout):
    held = flags(rng, 2, 5, 3, 7)
    before = package.ops.flip(tensor := device.tensor(held, layout=layout))
    np.testing.assert_array_equal(before.numpy(), held)
    np.testing.assert_array_equal(tensor.numpy(), ~held)


def test_variadic_and_prepacked_inputs(device, package, rng):
    ballots = flags(rng, 3, 132)
    tensors = [device.tensor(each) for each in ballots]
    np.testing.assert_array_equal(package.ops.votes(tensors).numpy(), ballots.sum(0))
    rising = np.diff(ballots[0].astype(int), prepend=0) > 0
    np.testing.assert_array_equal(package.ops.rising(tensors[0]).numpy(), rising)


def test_a_raw_shader(device, package, rng):
    a, b = flags(rng, 2, 70)
    y = package.ops.either(device.tensor(a), device.tensor(b))
    np.testing.assert_array_equal(y.numpy(), a ^ b)


def test_an_extension(device, open_device, package, rng):
    a, b = rng.standard_normal((2, 131), np.float32)
    with open_device(device.info.backend, libraries=[package]) as extended:
        x, y = extended.tensor(a), extended.tensor(b)
        least = sl.ops.where(x < y, x, y)
        assert least.variant == "where_alike"
        np.testing.assert_array_equal(least.numpy(), np.minimum(a, b))


def test_an_extension_takes_a_mask_only_in_its_own_dtype(device, open_device, package):
    with open_device(device.info.backend, libraries=[package]) as extended:
        v = extended.tensor(np.ones((1, 1, 1, 8), np.float16))
        for dtype in ("f16", "f32"):
            y = sl.ops.attention(v, v, v, mask=extended.tensor([-np.inf], dtype=dtype))
            assert ("one_key" in y.variant) == (dtype == "f16")
            assert not y.numpy().any()


def test_a_graph_at_several_shapes(device, package, rng):
    held, fixed = flags(rng, 2, 37)
    graph = sl.Graph(device)
    x = graph.input("x", ("N",), "f32")
    above, small = package.ops.above(x), x < 0.5
    graph.output("either", package.ops.either(above, small))
    graph.output("votes", package.ops.votes([above, small, above]))
    graph.output("folded", package.ops.either(graph.weight(held), graph.weight(fixed)))
    graph.output("before", package.ops.flip(graph.state(device.tensor(held))))
    for turn, size in enumerate([70, 3, 0, 1001]):
        data = rng.standard_normal(size, np.float32)
        got = graph.run({"x": data})
        np.testing.assert_array_equal(got["either"], (data > 0) ^ (data < 0.5))
        np.testing.assert_array_equal(got["votes"], 2 * (data > 0) + (data < 0.5))
        np.testing.assert_array_equal(got["folded"], held ^ fixed)
        np.testing.assert_array_equal(got["before"], held ^ bool(turn % 2))


@pytest.mark.needs("shaderc")
@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_a_shader_with_no_spec(device, rng, layout):
    toggle = sl.Shader("""
        @group(0) @binding(0) var<storage, read> which: array<u32>;
        @group(0) @binding(1) var<storage, read_write> x: array<u32>;
        @compute @workgroup_size(64)
        fn main(@builtin(global_invocation_id) id: vec3u) {
          if id.x < arrayLength(&x) { x[id.x] ^= which[id.x]; }
        }
    """)
    which, x = flags(rng, 2, 2, 5, 3, 7)
    tensors = [device.tensor(each, layout=layout) for each in (which, x)]
    toggle.check(*tensors, grid=4)
    toggle(*tensors, grid=4)
    np.testing.assert_array_equal(tensors[1].numpy(), x ^ which)


RAW = """
    @group(0) @binding(0) var<storage, read> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(1) fn main() { y[0] = x[0]; }
"""


@pytest.mark.needs("shaderc")
def test_converting_an_input_is_not_reading_it(build_library):
    spec = """
        extends: attention
        kernels: {own: {template: own.wgsl, bindings: {x: q}, grid: 1}}
    """
    (variant,) = build_library({"own.yaml": spec, "own.wgsl": RAW}).LIBRARY.variants("attention")
    assert "keep" not in variant.reads


def test_a_raw_shader_cannot_take_a_variadic_bool(build_library):
    spec = """
        op: each
        inputs: {xs: {shape: ..., dtype: bool, variadic: true}}
        outputs: {y: {shape: 1, dtype: f32}}
        kernels: {own: {template: own.wgsl, for: x in xs, grid: 1}}
    """
    with pytest.raises(sl.Error, match=r"own\.wgsl:\d+: `x` is variadic(?s:.*)make it `u32`"):
        build_library({"each.yaml": spec, "own.wgsl": RAW.replace("array<f32>", "array<u32>", 1)})

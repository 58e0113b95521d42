"""The kernels that take codes as bytes: in pairs of f16, and through integer dot products."""

import numpy as np
import pytest
from needs import need

import shaderloom as sl
from shaderloom.templates.quantized import gguf_reference, reference

HALVES = """
    {% set half_runs = true %}
    {% include "shaderloom/quantized/format.wgsl.j2" %}
    fn run(global: vec3u) {
      let quad = global.x % (params.K / 4u);
      wanted_half = quad / 4u % 2u;
      let run = fetch_run(global.x / (params.K / 4u), quad / 8u);
      {% if op == "dequantize_nbits" %}
      _ = params.bits;  // an extension serves only the attrs that it reads
      {% endif %}
      store4_y(global.x, vec4f(halves_of(run, quad / 2u % 4u, quad % 2u)));
    }
"""
SPEC = """
    extends: {op}
    kernels:
      halves:
        include: [shaderloom/quantized/kernels.yaml:decoding{planes}]
        template: halves.wgsl.j2
        axes: {{dtype: [f16]}}
        params: {{as_bytes: true}}
        workgroup: 1
        grid: y.size // 4
"""


@pytest.fixture(scope="module")
def in_halves(build_library, open_device):
    """A device whose `dequantize` ops can decode as NVIDIA's tensor-core kernels do."""
    need("recent-shaderc")
    planes = ", shaderloom/quantized/kernels.yaml:planes"
    files = {
        f"{name}.yaml": SPEC.format(op=f"dequantize_{name}", planes=planes)
        for name in gguf_reference.FORMATS
    }
    files["nbits.yaml"] = SPEC.format(op="dequantize_nbits", planes="")
    with open_device(
        "vulkan", libraries=[build_library(files | {"halves.wgsl.j2": HALVES})]
    ) as device:
        if "f16" not in device.info.features:
            pytest.skip("the device lacks f16")
        yield device
        device.wait()


def assert_rounded(got, expected):
    """Within f16's rounding of the scale, the offset and the weight."""
    largest = np.abs(expected).reshape(-1, 16).max(axis=1, keepdims=True)
    assert (np.abs(got - expected).reshape(-1, 16) <= 1.5e-3 * largest + 1e-5).all()


@pytest.mark.parametrize("name", gguf_reference.FORMATS)
def test_gguf_blocks_decode_in_f16(in_halves, rng, name):
    layout = gguf_reference.FORMATS[name]
    width = 512 // layout.block_size * layout.block_bytes
    blocks = layout.valid(rng.integers(0, 256, (3, width), np.uint8))
    weight = in_halves.tensor(blocks, dtype="u8")
    got = getattr(sl.ops, f"dequantize_{name}")(weight, dtype="f16", variant="*_halves_*")
    assert_rounded(got.numpy(), layout.dequantize(blocks))


@pytest.mark.parametrize(("bits", "zeros"), [(2, "zero_points"), (4, "zeros"), (8, "zeros")])
def test_grouped_codes_decode_in_f16(in_halves, rng, bits, zeros):
    parts = {
        "weight": rng.integers(0, 256, (3, 4, 2 * bits), np.uint8),
        "scales": np.float16(rng.uniform(0.01, 0.02, (3, 4))),
        "zero_points": rng.integers(0, 256, (3, 1), np.uint8) if zeros == "zero_points" else None,
        # The last two are past the whole numbers that f16 has.
        "zeros": np.float16([[0.0, 3.3, -5004, 3002]] * 3) if zeros == "zeros" else None,
    }
    tensors = {
        name: in_halves.tensor(part, dtype="u8" if part.dtype == np.uint8 else "f16")
        for name, part in parts.items()
        if part is not None
    }
    got = sl.ops.dequantize_nbits(**tensors, bits=bits, variant="*_halves_*")
    assert_rounded(
        got.numpy(), reference.dequantize_nbits(*widened(parts.values()), None, bits=bits)
    )


def widened(arrays):
    return [a if a is None or a.dtype.kind != "f" else a.astype(float) for a in arrays]


def by_integer_dots(device, a, parts):
    """One row times a packed weight, and what it should be."""
    if not {"dot_product", "f16", "subgroups"} <= device.info.features:
        pytest.skip("the device lacks an integer dot product")
    try:
        y = sl.ops.quantized_matmul(*map(device.tensor, (a, *parts)), variant="*_vector_dot_*")
    except sl.Error as error:
        if "min_subgroup_size" not in str(error):
            raise
        pytest.skip("the device's subgroups are too narrow, or vary")
    with np.errstate(invalid="ignore"):
        weight = reference.dequantize(*widened(parts), None, None, bits=4)
        return y.numpy().astype(float), (a.astype(float) * weight).sum(axis=1)[None]


@pytest.mark.parametrize(("columns", "depth"), [(9001, 512), (11, 16416)])
def test_integer_dots_take_many_rows_and_long_ones(device, rng, columns, depth):
    parts = sl.quantize(np.float16(rng.standard_normal((columns, depth))), symmetric=True)
    got, expected = by_integer_dots(device, np.float16(rng.standard_normal((1, depth))), parts)
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=5e-4 * depth**0.5)


@pytest.mark.parametrize("size", [0, 3e-4, 1, 6e4])
def test_integer_dots_keep_small_runs_beside_large_ones(device, rng, size):
    a = np.float16(rng.uniform(-1, 1, (1, 512)) * np.repeat([6e4, size], 256))
    weight = rng.standard_normal((9, 512)) * np.repeat([0, 10 if size < 2 else 1e-3], 256)
    got, expected = by_integer_dots(device, a, sl.quantize(np.float16(weight), symmetric=True))
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=5e-4 * np.abs(expected).max())


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
def test_integer_dots_pass_on_what_is_not_finite(device, rng, special):
    a = np.float16(rng.standard_normal((1, 512)) * 1000)
    a[0, 77] = special
    weight = np.float16(rng.standard_normal((40, 512)))
    weight[0, 77] = 0
    got, expected = by_integer_dots(device, a, sl.quantize(weight, symmetric=True))
    np.testing.assert_array_equal(got, expected)

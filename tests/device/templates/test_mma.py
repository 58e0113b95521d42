"""The `mma` form of the product on any device, with NVIDIA's instruction played in software."""

import numpy as np
import pytest
from needs import need
from played_mma import played_files

import shaderloom as sl

SPECS = """
    parts:
      played:
        include:
          - shaderloom/matmul/matmul.yaml:wide_loads
          - shaderloom/common/product.yaml:tensor_cores
        product: shaderloom/matmul/operands.wgsl.j2
        bounds_checks: false
        params:
          vector: true
          across_run: 4
          threads: tile.n * tile.slices
          tile_rows: tile.rows
        specialize: tile_rows
        steps:
          product: {template: played.glsl.j2}
    extends: matmul
    each_kernel: {specialize: [activation, transpose_b]}
    kernels:
      played:
        include: played
        axes:
          known_layout: [true, false]
          tile:
            - {name: staged, m: 48, rows: 40, n: 128, k: 64, slices: 1}
            - {name: sliced, m: 48, rows: 40, n: 64, k: 128, slices: 2}
            - {name: unstaged, m: 16, rows: 16, n: 32, k: 128, slices: 2}
        exclude: not known_layout and tile.name != 'staged'
      copied:
        include: [shaderloom/common/product.yaml:copies, played]
        axes:
          turned: [true, false]
          tile: [{m: 64, rows: 16, n: 64, k: 64, slices: 1}]
        params: {known_layout: true, aligned: true, copies_right: turned or not across}
"""


@pytest.fixture(scope="module")
def played(build_library, open_device):
    need("recent-shaderc")
    files = {"played.yaml": SPECS, **played_files("common/product/mma.glsl.j2")}
    with open_device("vulkan", libraries=[build_library(files)]) as device:
        if "cooperative_matrix" not in device.info.features:
            pytest.skip("the device lacks cooperative_matrix")
        yield device
        device.wait()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("variant", "k"),
    [
        ("played_known_layout_staged", 200),
        ("played_known_layout_sliced", 384),
        ("played_known_layout_unstaged", 264),
        ("played_noknown_layout_staged", 72),
        ("copied_turned", 77),
        ("copied_noturned", 77),
    ],
)
def test_each_way_to_fill_fragments(played, rng, variant, k, transposed):
    shapes = (57, k), (k, 136), 136, (57, 136)
    a, b, bias, residual = (np.float16(rng.integers(-2, 3, shape)) for shape in shapes)
    tensors = map(played.tensor, (a, b.T if transposed else b, bias, residual))
    y = sl.ops.matmul(*tensors, transpose_b=transposed, variant=f"matmul_{variant}*")
    np.testing.assert_array_equal(y.numpy(), np.float32(a) @ np.float32(b) + bias + residual)

"""The tensor-core products at lane counts that the test device need not have.

A wider subgroup is played by several real ones, which all do its matrix operations alike. A
narrower one is played by one, whose spare lanes repeat the others' work.
"""

import numpy as np
import pytest
from needs import need

import shaderloom as sl

WRAPPER = """
    {% set body %}{% include "shaderloom/TEMPLATE" %}{% endset %}
    {{ body | replace("void run(", "void play(") | replace("subgroupBarrier()", "barrier()") }}
    void run(uvec3 group, uint local_index) {
      const uint subgroup = local_index / params.players, lane = local_index % params.lanes;
      play(group, INDEX subgroup, lane);
    }
"""
SPECS = """
    extends: matmul
    kernels:
      played:
        include:
          - shaderloom/matmul/matmul.yaml:vectors
          - shaderloom/common/product.yaml:tensor_cores
        product: shaderloom/matmul/operands.wgsl.j2
        axes:
          vector: true
          count: [4, 64, 128]
          tile:
            - {m: 16, n: 128, k: 64, tm: 16, tn: 32}
            - {m: 48, n: 16, k: 16, tm: 16, tn: 16}
        exclude: (count == 4) != (tile.m == 48)
        params:
          lanes: count
          players: max(lanes, device.subgroup_size)
          subgroups: tile.m * tile.n // (tile.tm * tile.tn)
          threads: subgroups * players
          room: 80
          fragment_m: min(device.matrix_sizes)
          fragment_n: fragment_m
          fragment_k: fragment_m
        specialize: [activation, fragment_m, fragment_n, fragment_k, lanes]
        steps:
          product: {template: matmul.glsl.j2}
"""


@pytest.fixture(scope="module")
def played(build_library, open_device):
    need("recent-shaderc")
    matmul = WRAPPER.replace("TEMPLATE", "common/product/fragments.glsl.j2").replace(
        "INDEX", "subgroup * params.lanes + lane,"
    )
    files = {"played.yaml": SPECS, "matmul.glsl.j2": matmul}
    with open_device("vulkan", libraries=[build_library(files)]) as device:
        if "cooperative_matrix" not in device.info.features:
            pytest.skip("the device lacks cooperative_matrix")
        yield device
        device.wait()


@pytest.mark.parametrize(
    ("variant", "transposed"),
    [("64_16x128x64*", False), ("128_16x128x64*", True), ("4_48x16x16*", False)],
)
def test_matmul_whose_threads_do_not_divide_a_tile(played, rng, variant, transposed):
    a, b = (np.float16(rng.integers(-2, 3, shape)) for shape in ((51, 136), (136, 152)))
    tensors = played.tensor(a), played.tensor(b.T if transposed else b)
    y = sl.ops.matmul(*tensors, transpose_b=transposed, variant=f"matmul_played_*_{variant}")
    np.testing.assert_array_equal(y.numpy(), np.float32(a) @ np.float32(b))

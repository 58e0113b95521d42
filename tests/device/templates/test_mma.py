"""The `mma` form of the product on any device, with NVIDIA's instruction played in software."""

import numpy as np
import pytest
from needs import need

import shaderloom as sl

INSTRUCTION = """
    {% extends "shaderloom/common/product/mma.glsl.j2" %}
    {% block instruction %}
    #define EACH(i, count) for (uint i = 0u; i < count + params.zero; i++)
    #define Sums vec4
    shared uvec4 all_a[{{ threads }}];
    shared uvec2 all_b[{{ threads }}];

    float pair_product(uint a, uint b) {
      return dot(unpackHalf2x16(a), unpackHalf2x16(b));
    }

    vec4 multiply(uvec4 a_words, uvec2 b_words, vec4 sums) {
      const uint me = gl_LocalInvocationIndex;
      all_a[me] = a_words{{ "" if known_layout else ".xzyw" }};
      all_b[me] = b_words;
      barrier();
      EACH(i, 8u) {
        const uvec4 a = all_a[me / 4u * 4u + i / 2u];
        const uvec2 b = all_b[me / 32u * 32u + (me % 4u * 2u + i % 2u) * 4u + i / 2u];
        sums[i % 2u] += pair_product(a.x, b.x) + pair_product(a.z, b.y);
        sums[i % 2u + 2u] += pair_product(a.y, b.x) + pair_product(a.w, b.y);
      }
      barrier();
      return sums;
    }
    {% endblock %}
"""
# A fallback that ran unasked would hide any mistake, so there it stores nothing.
WRAPPER = """
    {% set body %}{% include "instruction.glsl.j2" %}{% endset %}
    {% if known_layout %}
    {% set body = body | replace("run_without_tensor_cores(group.z, corner, thread);", "") %}
    {% endif %}
    {{ body | replace("void run(", "void play(") }}
    void run(uvec3 group, uint local_index) {
      play(group, local_index / 32u, local_index % 32u);
    }
"""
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
          across_run: tile.tn // 8
          threads: tile.m * tile.n // (tile.tm * tile.tn) * tile.slices * 32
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
            - {name: staged, m: 32, n: 128, k: 64, tm: 16, tn: 64, slices: 1, buffers: 2}
            - {name: sliced, m: 16, n: 64, k: 64, tm: 16, tn: 32, slices: 2, buffers: 1}
            - {name: unstaged, m: 16, n: 32, k: 128, tm: 16, tn: 32, slices: 2, buffers: 1}
        exclude: not known_layout and tile.name != 'staged'
      copied:
        include: [shaderloom/common/product.yaml:copies, played]
        axes:
          tile: [{m: 16, n: 64, k: 32, tm: 16, tn: 32, slices: 1, buffers: 1}]
        params: {known_layout: true, aligned: true, copies_right: not across}
"""


@pytest.fixture(scope="module")
def played(build_library, open_device):
    need("recent-shaderc")
    files = {"played.yaml": SPECS, "instruction.glsl.j2": INSTRUCTION, "played.glsl.j2": WRAPPER}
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
        ("played_known_layout_sliced", 128),
        ("played_known_layout_unstaged", 264),
        ("played_noknown_layout_staged", 72),
        ("copied", 77),
    ],
)
def test_each_way_to_fill_fragments(played, rng, variant, k, transposed):
    a, b, bias = (np.float16(rng.integers(-2, 3, shape)) for shape in ((37, k), (k, 136), 136))
    tensors = map(played.tensor, (a, b.T if transposed else b, bias))
    y = sl.ops.matmul(*tensors, transpose_b=transposed, variant=f"matmul_{variant}*")
    np.testing.assert_array_equal(y.numpy(), np.float32(a) @ np.float32(b) + bias)

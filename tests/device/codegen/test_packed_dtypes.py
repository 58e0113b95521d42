"""Users' templates on dtypes that share words, on 2D textures, and under the groups' words."""

import numpy as np
import pytest
from random_elements import any_bits, assert_same_bits

import shaderloom as sl

SPECS = {
    "reference.py": """
        def doubled(x):
            return x + x

        def flipped(x):
            return x[::-1]
        """,
    "doubled.yaml": """
        op: doubled
        inputs: {x: ...}
        outputs: {y: ...}
        reference: reference.py:doubled
        kernels:
          wgsl:
            template: doubled.wgsl.j2
            axes: {dtype: [bf16, i8], layout: [channels_last, texture_2d]}
          glsl:
            template: doubled.glsl.j2
            axes: {dtype: all_integers}
            exclude: dtype.bytes == 4 and dtype.min < 0
        """,
    "doubled.wgsl.j2": """
        fn element(i: u32) -> {{ y.type }} {
          let value: {{ dtype }} = load_x(i);
          return value + value;
        }
        """,
    "doubled.glsl.j2": """
        {{ {"i32": "int", "u32": "uint"}[y.type] }} element(uint i) {
          return load_x(i) + load_x(i);
        }
        """,
    "flipped.yaml": """
        op: flipped
        inputs: {x: N}
        outputs: {y: N}
        reference: reference.py:flipped
        kernels:
          scattered:
            template: flipped.wgsl.j2
            axes: {dtype: all_widths}
            workgroup: 64
            grid: ceil_div(N, 64)
        """,
    # The elements of a word come from workgroups far apart, which run on different cores.
    "flipped.wgsl.j2": """
        fn run(group: vec3u, local_index: u32) {
          let i = local_index * params.grid.x + group.x;
          if i < params.N {
            store_y(i, load_x(params.N - 1u - i));
          }
        }
        """,
    "head.yaml": "{op: head, inputs: {x: N}, outputs: {y: N - 2}, view: x}",
    "bump.yaml": """
        op: bump
        inputs: {x: {shape: ..., update: true}}
        kernels:
          each: {template: bump.wgsl.j2, axes: {dtype: [u8]}}
          vectors:
            template: bump4.wgsl.j2
            axes: {dtype: [bf16], layout: [channels_last]}
            workgroup: 1
            grid: ceil_div(nchw(x.shape)[1], 4), nchw(x.shape)[2], nchw(x.shape)[3]
        """,
    "bump.wgsl.j2": "fn element(i: u32) -> i32 { return load_x(i) + 1; }",
    "bump4.wgsl.j2": """
        fn run(group: vec3u) {
          let at = vec4u(0u, 4u * group.x, group.y, group.z);
          store4_x_at(at, load4_x_at(at) + 1.0);
        }
        """,
}


@pytest.fixture(scope="module")
def specs(write_specs):
    return write_specs(SPECS)


@pytest.fixture(scope="module")
def kernels(build_library, specs):
    return build_library(specs)


def test_groups_expand_and_need_no_feature(kernels):
    variants = [v for op in ("doubled", "flipped") for v in kernels.LIBRARY.variants(op)]
    assert [v.name for v in variants if v.kernel != "wgsl"] == [
        *(f"doubled_glsl_{dtype}" for dtype in ("i8", "u8", "u32")),
        *(f"flipped_scattered_{dtype}" for dtype in ("i32", "bf16", "i8")),
    ]
    assert not any(variant.requires for variant in variants)


@pytest.mark.parametrize("dtype", ["u8", "i8", "bf16", "f16", "f32"])
def test_stores_to_one_word_from_different_threads_all_land(device, kernels, rng, dtype):
    array = any_bits(rng, dtype, 200_003)
    assert_same_bits(kernels.ops.flipped(device.tensor(array, dtype=dtype)), array[::-1])


def test_updates_in_place_leave_the_neighbours_alone(device, kernels, rng):
    array = any_bits(rng, "u8", 1003)
    tensor = device.tensor(array, dtype="u8")
    kernels.ops.bump(kernels.ops.head(tensor))
    assert_same_bits(tensor, np.append(array[:1001] + np.uint8(1), array[1001:]))

    array = any_bits(rng, "bf16", 5, 9, 11)
    tensor = device.tensor(array, layout="channels_last")
    kernels.ops.bump(tensor)
    assert_same_bits(tensor, (array.astype(np.float32) + 1).astype(array.dtype))


def test_check_passes_a_users_op_and_wraps_its_reference(device, specs):
    report = sl.check(specs, device=device, op="doubled", effort="quick")
    passed = {outcome.variant for outcome in report.outcomes if outcome.status == "passed"}
    assert not report.having("failed")
    assert len(passed) == (7 if device.info.backend == "vulkan" else 4)


def test_a_packed_buffer_has_no_array_of_elements(write_specs, tmp_path):
    files = {name: SPECS[name] for name in ("flipped.yaml", "reference.py")}
    files["flipped.wgsl.j2"] = "fn run(global: vec3u) { y_data[global.x] = x_data[global.x]; }"
    with pytest.raises(sl.Error, match="there is no `x_data`, since WGSL has no array of bf16"):
        sl.generate(write_specs(files), tmp_path / "out")

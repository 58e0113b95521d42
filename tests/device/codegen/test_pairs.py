"""The accessors for two elements at once, in a user's templates."""

import pytest

import shaderloom as sl

SPECS = {
    "reference.py": """
        def swapped(x):
            return x[:, ::-1]
        """,
    "swapped.yaml": """
        op: swapped
        inputs: {x: "N, 2"}
        outputs: {y: "N, 2"}
        reference: reference.py:swapped
        each_kernel: {workgroup: 64, grid: "ceil_div(N, 64)"}
        kernels:
          wgsl: {template: swapped.wgsl.j2, axes: {dtype: [f32, f16, i32]}, strided: [x, y]}
          glsl: {template: swapped.glsl.j2}
          own: {template: own.wgsl.j2}
        """,
    "swapped.wgsl.j2": """
        fn run(global: vec3u) {
          if global.x < params.N { store2_y(global.x, load2_x(global.x).yx); }
        }
        """,
    "swapped.glsl.j2": """
        void run(uvec3 global) {
          if (global.x < params.N) store2_y(global.x, load2_x(global.x).yx);
        }
        """,
    # A template's own names come before the toolkit's.
    "own.wgsl.j2": """
        const y_data2 = 2u;
        fn load2_x(v: u32) -> vec2f { return vec2f(load_x(2u * v + 1u), load_x(2u * v)); }
        fn store2_y(v: u32, value: vec2f) {
          store_y(y_data2 * v, value.x);
          store_y(y_data2 * v + 1u, value.y);
        }
        fn run(global: vec3u) {
          if global.x < params.N { store2_y(global.x, load2_x(global.x)); }
        }
        """,
}


def test_pairs_are_loaded_and_stored(write_specs, device):
    report = sl.check(write_specs(SPECS), device=device, effort="quick")
    assert len(report.having("passed")) >= (5 if device.info.backend == "vulkan" else 3)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (("f32, f16, i32", "bf16"), "no array of bf16"),
        (("strided: [x, y]", "atomic: {y: 0}"), "`y` is atomic"),
    ],
)
def test_pairs_are_refused_where_there_are_none(write_specs, tmp_path, change, said):
    specs = write_specs(SPECS | {"swapped.yaml": SPECS["swapped.yaml"].replace(*change)})
    with pytest.raises(sl.Error, match=said):
        sl.generate(specs, tmp_path / "built")

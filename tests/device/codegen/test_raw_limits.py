"""Calls that a raw shader's declarations cannot hold are refused, and do not run."""

import pytest

import shaderloom as sl

pytestmark = pytest.mark.needs("shaderc")

NARROW = """#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(binding = 0) buffer Y { int y[]; };
layout(push_constant) uniform P { int8_t low; u16vec2 pair; };
void main() { y[0] = int(low); y[1] = int(pair.y); }
"""
SPEC = """
op: narrow
inputs: {x: {shape: N, dtype: i32}}
outputs: {y: {shape: "2", dtype: i32}}
attrs: {low: i32, high: u32}
kernels:
  plain: {template: narrow.comp, grid: 1, block: {pair: "[0, high]"}}
"""
PAST = [(128, 0), (-129, 0), (0, 65536)]
SIZED = {
    "wgsl": """
        override n: u32 = 4;
        var<workgroup> tile: array<f32, 2 * n>;
        @group(0) @binding(0) var<storage, read_write> y: array<f32>;
        @compute @workgroup_size(1)
        fn main() { tile[2 * n - 1] = 5.0; y[0] = tile[2 * n - 1]; }
    """,
    "glsl": """#version 450
        layout(constant_id = 0) const uint n = 4;
        shared float tile[2 * n];
        layout(binding = 0) buffer Y { float y[]; };
        void main() { tile[2 * n - 1] = 5.0; y[0] = tile[2 * n - 1]; }
    """,
}


def test_a_param_must_fit_a_narrow_integer(vulkan):
    shader, y = sl.Shader(NARROW), vulkan.zeros((2,), "i32")
    shader(y, grid=1, params={"low": -128, "pair": (0, 65535)})
    for low, high in PAST:
        with pytest.raises(sl.Error, match=r"`low` is i8, and cannot|`pair` is u16, and cannot"):
            shader(y, grid=1, params={"low": low, "pair": (0, high)})
    assert y.numpy().tolist() == [-128, 65535]


def test_a_specs_param_must_fit_a_narrow_integer(vulkan, build_library):
    narrow = build_library({"narrow.yaml": SPEC, "narrow.comp": NARROW}).ops.narrow
    x = vulkan.tensor([1])
    assert narrow(x, low=-128, high=65535).numpy().tolist() == [-128, 65535]
    for low, high in PAST:
        with pytest.raises(sl.Error, match="does not fit"):
            narrow(x, low=low, high=high)
    with pytest.raises(sl.Error, match=r"`low` is i8 in the shader, and 300 in the spec"):
        build_library(
            {"narrow.yaml": SPEC.replace("{pair", "{low: 300, pair"), "narrow.comp": NARROW}
        )


@pytest.mark.parametrize("language", SIZED)
def test_workgroup_memory_that_a_call_sizes_must_fit_the_device(vulkan, language):
    shader, y = sl.Shader(SIZED[language]), vulkan.zeros((1,))
    most = vulkan.info.max_workgroup_memory // 8
    with pytest.raises(sl.Error, match=f"needs {8 * most + 16} bytes, past max_workgroup_memory"):
        shader(y, grid=1, constants={"n": most + 2})
    shader(y, grid=1, constants={"n": most})
    assert y.numpy().tolist() == [5]

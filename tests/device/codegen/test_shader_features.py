"""The features that a shader needs come from its SPIR-V, and the device has enabled them."""

import struct

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.codegen.compilers import shaderc
from shaderloom.codegen.spirv import capabilities

pytestmark = pytest.mark.needs("shaderc")

TYPES = "GL_EXT_shader_explicit_arithmetic_types"
#: By feature: extensions, declarations, and an expression that is 12 where `n` is 3.
USES = {
    "int8": ([TYPES], "", "int(uint8_t(n) * uint8_t(4))"),
    "int16": ([TYPES], "", "int(int16_t(n) * int16_t(4))"),
    "int64": ([TYPES], "", "int((int64_t(n) << 40) >> 38)"),
    "f64": ([], "", "int((double(n) + 1e15lf) - 1e15lf) * 4"),
    "dot_product": (
        ["GL_EXT_integer_dot_product"],
        "",
        "dotPacked4x8EXT(n * 0x01010101, 0x01010101)",
    ),
    "f32_atomics": (
        ["GL_EXT_shader_atomic_float"],
        "shared float s;",
        "int((s = 9.0, atomicAdd(s, float(n)), s))",
    ),
    "int64_atomics": (
        [TYPES, "GL_EXT_shader_atomic_int64"],
        "shared int64_t s;",
        "int((s = 9l, atomicAdd(s, int64_t(n)), s))",
    ),
    "clustered_subgroups": (
        ["GL_KHR_shader_subgroup_clustered"],
        "",
        "subgroupClusteredAdd(n, 1) * 4",
    ),
}


def template(extensions, declarations, expression):
    lines = [f"#extension {name} : require" for name in extensions]
    return "\n".join(
        [*lines, declarations, f"int element(uint i) {{ int n = load_x(i); return {expression}; }}"]
    )


def spec(kernels):
    rows = [f"  {name}: {{template: {file}, axes: {{dtype: [i32]}}}}" for name, file in kernels]
    return "\n".join(["op: twelve", "inputs: {x: N}", "outputs: {y: N}", "kernels:", *rows])


@pytest.mark.parametrize("feature", USES)
def test_a_feature_is_required_and_enabled(build_library, vulkan, feature):
    if feature not in vulkan.info.features:
        pytest.skip(f"the device lacks {feature}")
    try:
        library = build_library(
            {"op.yaml": spec([("one", "one.glsl.j2")]), "one.glsl.j2": template(*USES[feature])}
        )
    except sl.Error as error:
        if "too old" not in str(error):
            raise
        pytest.skip(f"this shaderc has no {feature}")
    assert feature in library.LIBRARY.variants("twelve")[0].requires
    assert library.ops.twelve(vulkan.tensor([3])).numpy().tolist() == [12]


def test_bytes_in_a_buffer(open_device):
    shader = sl.Shader("""#version 450
        #extension GL_EXT_shader_8bit_storage : require
        layout(binding = 0) buffer X { uint8_t x[]; };
        void main() { x[1] = uint8_t(uint(x[0]) + x.length() + uint(x[4])); }""")
    with open_device("vulkan") as device:
        if "int8" not in device.info.features:
            pytest.skip("the device lacks int8")
        shader(x := device.tensor([3]), grid=1)
        assert x.numpy().tolist() == [0x0703]


def test_a_quad_operation_alone_needs_subgroups(build_library, device):
    library = build_library({
        "op.yaml": spec([("one", "one.wgsl.j2")]),
        "one.wgsl.j2": "fn element(i: u32) -> i32 { return quadSwapX(load_x(i)); }",
    })  # fmt: skip
    assert library.LIBRARY.variants("twelve")[0].requires == ("subgroups",)
    if "subgroups" in device.info.features:
        y = library.ops.twelve(device.tensor(np.arange(4, dtype=np.int32)))
        assert y.numpy().tolist() == [1, 0, 3, 2]


def test_a_capability_that_is_never_enabled_is_refused(build_library):
    address = "layout(buffer_reference) buffer Anywhere { int v; };\nshared Anywhere p;"
    glsl = template(["GL_EXT_buffer_reference"], address, "p.v")
    wanted = ":2: the shader needs the SPIR-V capability PhysicalStorageBufferAddresses"
    with pytest.raises(sl.Error, match=f"one.glsl.j2{wanted}"):
        build_library({"op.yaml": spec([("one", "one.glsl.j2")]), "one.glsl.j2": glsl})
    with pytest.raises(sl.Error, match=f"<shader>{wanted}"):
        sl.Shader(
            f"#extension GL_EXT_buffer_reference : require\n{address}\nvoid main() {{ p.v = 1; }}"
        )

    code = shaderc.compile_glsl("#version 450\nvoid main() {}")
    assert not capabilities.features(code)
    with pytest.raises(capabilities.UnknownCapability) as caught:
        capabilities.features(code[:20] + struct.pack("<2I", 2 << 16 | 17, 7777) + code[20:])
    assert "number 7777" in caught.value.cause

"""A device that reports a feature has enabled it: shaders that use it are right and valid."""

from contextlib import closing, contextmanager

import numpy as np
import pytest
from needs import can_validate

from shaderloom.codegen.compilers import shaderc
from shaderloom.runtime.backends import vulkan
from shaderloom.runtime.backends.protocol import Command, PipelineSource, Slot
from shaderloom.runtime.backends.vulkan import adapter, api, features, instance, matrices

pytestmark = pytest.mark.needs("shaderc")

HEADER = """#version 460
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_cooperative_matrix : require
{extensions}
#define N {size}
#define MATRIX(type, use) coopmat<type, SCOPE, N, N, gl_MatrixUse##use>
layout(local_size_x = {threads}) in;
layout(binding = 0) readonly buffer X {{ float16_t x[]; }};
layout(binding = 1) writeonly buffer Y {{ float y[]; }};
"""
MATRIX2 = """#extension GL_NV_cooperative_matrix2 : require
#extension GL_EXT_buffer_reference : require"""

# y = x @ x, with FINISH applied to the product.
SUBGROUP_SQUARE = """
#define SCOPE gl_ScopeSubgroup
float negated(const in uint row, const in uint column, const in float value) { return -value; }
void main() {
    MATRIX(float16_t, A) a;
    MATRIX(float16_t, B) b;
    coopMatLoad(a, x, 0, N, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(b, x, 0, N, gl_CooperativeMatrixLayoutRowMajor);
    MATRIX(float, Accumulator) c = coopMatMulAdd(a, b, MATRIX(float, Accumulator)(0.0));
    FINISH;
    coopMatStore(c, y, 0, N, gl_CooperativeMatrixLayoutRowMajor);
}"""

# y = x @ x, with one operand loaded through a decoding function.
WORKGROUP_SQUARE = """
#define SCOPE gl_ScopeWorkgroup
layout(buffer_reference, std430, buffer_reference_align = 2) buffer Block { float16_t value; };
float16_t decode(const in Block block, const in uint at[2], const in uint within[2]) {
    return block.value;
}
void main() {
    tensorLayoutNV<2> whole = setTensorLayoutDimensionNV(createTensorLayoutNV(2), N, N);
    MATRIX(float16_t, A) a;
    MATRIX(float16_t, B) b;
    coopMatLoadTensorNV(a, x, 0, whole, decode);
    coopMatLoadTensorNV(b, x, 0, whole);
    MATRIX(float, Accumulator) c = coopMatMulAdd(a, b, MATRIX(float, Accumulator)(0.0));
    coopMatStoreTensorNV(c, y, 0, whole);
}"""


@contextmanager
def validated(feature):
    with closing(vulkan.open_adapter(0, validate=can_validate("vulkan"))) as device:
        if feature not in device.info.features:
            pytest.skip(f"needs {feature}")
        yield device
    assert device.messages == []


def square(device, feature, body, size, threads, version="1.3"):
    """What the shader made of a random matrix, and the square of that matrix."""
    extensions = MATRIX2 if feature == "cooperative_matrix2" else ""
    text = HEADER.format(extensions=extensions, size=size, threads=threads) + body
    code, slots = shaderc.compile_glsl(text, version), (Slot(0, False, False, "f16"),)
    slots += (Slot(1, False, True, "f32"),)
    requires = frozenset({feature})
    source = PipelineSource("square", 1, code, slots, None, 0, (), (threads, 1, 1), requires)
    matrix = np.random.default_rng(0).integers(-8, 8, (size, size)).astype(np.float16)
    x, y = device.create_buffer(matrix.nbytes), device.create_buffer(2 * matrix.nbytes)
    device.write(x, matrix.view(np.uint8))
    device.write(y, np.full(y.nbytes, 255, np.uint8))
    command = Command(device.create_pipeline(source), (x, y), b"", (1, 1, 1))
    device.dispatch(command)
    device.record([command], resizable=True).run()
    result = device.read(y, y.nbytes).view(np.float32).reshape(size, size)
    return result, matrix.astype(np.float32) @ matrix.astype(np.float32)


@pytest.mark.parametrize("minor", [1, 2])
def test_an_old_loader_offers_no_matrices_as_it_cannot_read_their_shaders(monkeypatch, minor):
    monkeypatch.setattr(instance, "_loader_version", lambda: api.version(1, minor))
    with closing(instance.Instance(validate=can_validate("vulkan"))) as old:
        offered = set().union(*(each.info.features for each in old.adapters))
    assert offered
    assert not {"cooperative_matrix", "cooperative_matrix2"} & offered


@pytest.mark.parametrize("version", ["1.1", "1.3"])
def test_cooperative_matrix(version):
    with validated("cooperative_matrix") as device:
        body, info = SUBGROUP_SQUARE.replace("FINISH", ""), device.info
        assert info.matrix_sizes
        for size in info.matrix_sizes:
            result = square(device, "cooperative_matrix", body, size, info.subgroup_size, version)
            np.testing.assert_array_equal(*result)


def test_cooperative_matrix2():
    with validated("cooperative_matrix2") as device:
        result = square(device, "cooperative_matrix2", WORKGROUP_SQUARE, 64, 128)
        np.testing.assert_array_equal(*result)


def test_the_part_of_cooperative_matrix2_that_the_driver_has(monkeypatch):
    """Lavapipe has enough of the extension to prove its struct, and memory with addresses."""
    found = instance.shared_instance().adapters[0]
    offered = features.supported(found.handle, found.api_version, found.extensions)
    if not offered >= {"cooperativeMatrixPerElementOperations", "bufferDeviceAddress"}:
        pytest.skip("needs per-element operations")
    complete = offered >= set(features.MATRIX2)
    assert ("cooperative_matrix2" in found.info.features) == complete
    monkeypatch.setattr(adapter, "_MATRIX2", adapter._MATRIX2 & offered)
    monkeypatch.setattr(matrices, "serves_workgroups", lambda limits, products: True)
    with validated("cooperative_matrix2") as device:
        body = SUBGROUP_SQUARE.replace("FINISH", "coopMatPerElementNV(c, c, negated)")
        size, lanes = device.info.matrix_sizes[0], device.info.subgroup_size
        result, expected = square(device, "cooperative_matrix2", body, size, lanes)
        np.testing.assert_array_equal(result, -expected)


def test_the_driver_fills_the_structs_of_flexible_products():
    shared = instance.shared_instance()
    found = shared.adapters[0]
    offered = features.supported(found.handle, found.api_version, found.extensions)
    if "cooperativeMatrixFlexibleDimensions" not in offered:
        pytest.skip("needs flexible dimensions")
    limits, products = matrices.flexible(shared._handle, found.handle)
    assert limits.side >= 256
    subgroups = [p for p in products if matrices._widens(p, api.vk.VK_SCOPE_SUBGROUP_KHR)]
    assert {p.m for p in subgroups if p.m == p.n == p.k} == set(found.info.matrix_sizes)


@pytest.mark.parametrize(
    ("change", "side", "served"),
    [
        ({}, 1024, True),
        ({}, 128, False),
        ({"m": 64}, 1024, False),
        ({"n": 64}, 1024, False),
        ({"threads": 512}, 1024, False),
        ({"CType": 0, "ResultType": 0}, 1024, False),
        ({"scope": 3}, 1024, False),
    ],
)
def test_cooperative_matrix2_needs_the_tiles_that_shaders_use(change, side, served):
    both = {"m": 32, "k": 16, "CType": 1, "ResultType": 1, "scope": 2}
    products = [both | {"n": 16, "threads": 128}, both | {"n": 32, "threads": 256} | change]
    limits = matrices.Limits(threads=256, side=side)
    assert matrices.serves_workgroups(limits, [matrices.Product(**p) for p in products]) == served

"""A variant whose constants size its workgroup memory runs only where that fits the device."""

import numpy as np
import pytest
from portable_host import PortableHost

import shaderloom as sl
from shaderloom.codegen import expressions
from shaderloom.codegen.compilers import shaderc
from shaderloom.codegen.spirv import sizes
from shaderloom.codegen.spirv.grammar import StorageClass
from shaderloom.codegen.spirv.module import Module

pytestmark = pytest.mark.needs("shaderc")

WORKGROUP = StorageClass.WORKGROUP
#: Every kernel but the last takes 8 bytes for each of `n`, and then 16 more.
FILES = {
    "hold.yaml": """
        op: hold
        inputs: {x: n}
        outputs: {y: "1"}
        kernels:
          wgsl: {template: hold.wgsl.j2, specialize: n, workgroup: 1, grid: 1, score: 4}
          glsl: {template: hold.glsl.j2, specialize: n, workgroup: 1, grid: 1, score: 3}
          raw_wgsl: {template: hold.wgsl, constants: {n: n}, grid: 1, score: 2}
          raw_glsl: {template: hold.comp, constants: {n: n}, workgroup: 2, grid: 1, score: 1}
          plain: {template: plain.wgsl.j2}
    """,
    "hold.wgsl.j2": """
        var<workgroup> tile: array<vec2f, params.n>;
        var<workgroup> one: f32;
        fn run(global: vec3u) {
          tile[params.n - 1u].y = load_x(0u);
          store_y(0u, tile[params.n - 1u].y + one);
        }
    """,
    "hold.glsl.j2": """
        shared float tile[2u * params.n + 4u];
        void run(uvec3 global) {
          tile[2u * params.n] = load_x(0u);
          store_y(0u, tile[2u * params.n]);
        }
    """,
    "hold.wgsl": """
        override n: u32 = 100000;
        override spare: u32 = 4;
        var<workgroup> tile: array<f32, 2 * n>;
        var<workgroup> more: array<f32, spare>;
        @group(0) @binding(0) var<storage> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @compute @workgroup_size(1)
        fn main() { tile[2 * n - 1] = x[0]; y[0] = tile[2 * n - 1] + more[0]; }
    """,
    "hold.comp": """
        #version 450
        layout(local_size_x_id = 1) in;
        layout(constant_id = 0) const uint n = 100000;
        shared float tile[gl_WorkGroupSize.x][n + 2];
        layout(binding = 0) readonly buffer X { float x[]; };
        layout(binding = 1) buffer Y { float y[]; };
        void main() { if (gl_LocalInvocationID.x == 0) { tile[1][n] = x[0]; y[0] = tile[1][n]; } }
    """,
    "plain.wgsl.j2": "fn element(i: u32) -> f32 { return -load_x(i); }",
}


@pytest.fixture(scope="module")
def hold(build_library):
    return build_library(FILES).ops.hold


def test_a_variant_runs_up_to_the_limit_and_then_another_does(device, hold):
    limit = device.info.max_workgroup_memory
    most, past = (device.tensor(np.full(n, 5.0)) for n in (limit // 8 - 2, limit // 8 - 1))
    for kernel in ("wgsl", "raw_wgsl", *("glsl", "raw_glsl") * (device.info.backend == "vulkan")):
        assert hold(most, variant=f"hold_{kernel}").numpy().tolist() == [5]
        with pytest.raises(sl.Error, match=f"needs {limit + 16} bytes, past max_workgroup_memory"):
            hold(past, variant=f"hold_{kernel}")
    assert [hold(x).numpy().item() for x in (most, past)] == [5, -5]


def test_a_variant_is_passed_over_where_an_array_would_be_empty(device, hold):
    for kernel in ("wgsl", "raw_wgsl"):
        with pytest.raises(sl.Error, match="an array a length of zero or less"):
            hold(device.zeros((0,)), variant=f"hold_{kernel}")


@pytest.mark.parametrize("place", ["shared float t[n - 1];", "float t[2 * (n - 1)];"])
def test_a_shader_refuses_constants_that_leave_an_array_empty(open_device, place):
    shader = sl.Shader(f"""#version 450
        layout(local_size_x = 1) in;
        layout(constant_id = 0) const int n = 4;
        layout(binding = 0) buffer X {{ float x[]; }};
        {place}
        void main() {{ t[n - 2] = x[0]; x[0] = t[n - 2] + 1; }}
    """)
    with open_device("vulkan") as device:
        x = device.zeros((1,))
        for n in (1, 0, -7):
            with pytest.raises(sl.Error, match="an array a length of zero or less"):
                shader(x, grid=1, constants={"n": n})
        shader(x, grid=1, constants={"n": 2})
        assert x.numpy().tolist() == [1]


def test_another_workgroup_must_fit_too(open_device, hold):
    with open_device("vulkan") as device:
        n = device.info.max_workgroup_memory // 16
        with pytest.raises(sl.Error, match="past max_workgroup_memory"):
            hold(device.zeros((n,)), variant="hold_raw_glsl@4")


def test_a_compiled_model_carries_a_variant_for_larger_shapes(open_device, hold):
    with open_device("wgpu") as device:
        graph = sl.Graph(device)
        graph.output("y", hold(graph.input("x", ("n",))))
        host = PortableHost({"run": graph}, {"run": [{"x": (4,)}]})
        sizes = 4, device.info.max_workgroup_memory
        assert [host.run({"x": np.ones(n, np.float32)})["y"].item() for n in sizes] == [1, -1]


def test_sizes_follow_the_constants_as_a_driver_works_them_out(rng):
    lengths = [
        "a * (b + 1) - 1",
        "(a + 15u & ~15u) / b + a % b",
        "(a << 2 | b >> 1) ^ 1",
        "a > b && !wide ? a : (a <= 7u || b != 3 ? b : 9u + uint(wide))",
        "-c + 40 + c / -(-2) + (c < 5 ? 1 : 2) + (~c & 3)",
        "41",
    ]
    arrays = "".join(f"shared Pair t{i}[{length}];" for i, length in enumerate(lengths))
    module = Module(
        shaderc.compile_glsl(f"""#version 450
            layout(constant_id = 0) const uint a = 1;
            layout(constant_id = 1) const uint b = 2;
            layout(constant_id = 2) const int c = 3;
            layout(constant_id = 3) const bool wide = false;
            struct Pair {{ vec3 first; float rest[4]; }};
            {arrays}
            void main() {{ {"".join(f"t{i}[0].first.x = 1.0;" for i in range(len(lengths)))} }}
        """)
    )
    memory = sizes.workgroup_memory(module)
    for _ in range(50):
        given = dict(enumerate([*rng.integers(1, 20, 3).tolist(), int(rng.integers(2))]))
        del given[int(rng.integers(4))]
        values = module.evaluate(given)
        counts = (values[module.types[kind][1][1]] for _, _, kind in module.variables(WORKGROUP))
        constants = {number: expressions.constant(value) for number, value in given.items()}
        assert memory.given(constants, None) == (32 * sum(counts), None)

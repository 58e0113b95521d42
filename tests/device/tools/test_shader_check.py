"""`Shader.check` finds races, stray accesses and lane counts in either language, and no others."""

import re

import numpy as np
import pytest

import shaderloom as sl

WGSL = """\
enable subgroups;
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
var<workgroup> tile: array<f32, 64>; var<workgroup> quads: array<vec4f, 16>; var<workgroup> n: atomic<u32>;
@compute @workgroup_size(64) fn main(@builtin(local_invocation_index) t: u32, @builtin(global_invocation_id) at: vec3u) {
  let i = at.x;
BODY
}
"""  # noqa: E501
GLSL = """\
#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
layout(local_size_x = 64) in; shared float tile[64]; shared uint n;
layout(binding = 0) readonly buffer X { float x[]; }; layout(binding = 1) buffer Y { float y[]; };
void main() { uint t = gl_LocalInvocationIndex, i = gl_GlobalInvocationID.x;
BODY
}
"""
FIRST = 7  # the body's first line, in both

#: A body, and for a wrong one what is said of it, with its lines counted from the body's first.
WGSL_BODIES = {
    "write then read": (
        "tile[t] = x[i];\ny[i] = tile[63u - t];",
        r":2: a race on `tile\[\d+\]`: .* reads it, and .* writes it, with no barrier.*:1\n",
    ),
    "read then write": (
        "tile[t] = x[i]; workgroupBarrier();\ny[i] = tile[63u - t];\ntile[t] = 0.0;",
        r":3: a race on `tile.* writes it, and .* reads it.*:2\n.*workgroupBarrier",
    ),
    "two writes": (
        "tile[t / 2u] = x[i];",
        r":1: a race on `tile\[0\]`: .* writes it, and .* writes",
    ),
    "the last barriers of a reduction": (
        "tile[t] = x[i]; workgroupBarrier();\nfor (var s = 32u; s > 0u; s /= 2u) {\n"
        "if t < s { tile[t] += tile[t + s]; }\nif s > 4u { workgroupBarrier(); } }",
        r":3: a race on `tile",
    ),
    "components of a vector": ("quads[t / 4u][t % 4u] = x[i];", r":1: a race on `quads.*Metal"),
    "across workgroups": ("if t == 0u { y[0] += x[i]; }", r":1: a race on element 0 of `y`.*steps"),
    "across workgroups, past a barrier": (
        "y[i] = x[i]; storageBarrier();\ntile[t] = y[(i + 64u) % 128u];",
        r":2: a race on element \d+ of `y`.*no barrier orders workgroups",
    ),
    "the wrong barrier": (
        "y[i] = x[i]; workgroupBarrier();\ntile[t] = y[i ^ 1u];",
        r":2: a race on element .*storageBarrier",
    ),
    "a masked read": (
        "y[i] = select(0.0, x[i + 1u], i < 127u);",
        r":1: out of bounds: thread 63 of workgroup \(1, 0, 0\) reads element 128 of `x`",
    ),
    "a far write": ("y[i + 100000000u] = 1.0;", r":1: out of bounds: .* writes element 100000000"),
    "a negative index": ("y[i] = x[i32(i) - 1];", r":1: out of bounds: .* reads element -1 of `x`"),
    "a workgroup array": ("tile[t + 1u] = x[i];", r":1: out of bounds: .*`tile` at index 64"),
    "a local array": ("var a = array(1.0, 2.0);\ny[i] = a[t % 3u];", r":2: the index 2 is out of"),
    "a shuffle that stops at 32": (
        "var v = x[i]; for (var s = 16u; s > 0u; s /= 2u) {\nv += subgroupShuffleXor(v, s); }\n"
        "y[i] = v;",
        r"with subgroups of 16 lanes.*:2: this reads from a lane .* past the last of 16",
    ),
    "a sum of 32": ("y[i] = subgroupAdd(x[i]);", r"subgroups of 64 lanes, and .* with 32\n.*:1: "),
    "a barrier in a branch": ("if x[i] > 0.0 { workgroupBarrier(); }", r":1: only some threads"),
    "barriers": ("tile[t] = x[i]; workgroupBarrier(); y[i] = tile[63u - t];", None),
    "a storage barrier": ("y[i] = x[i]; storageBarrier(); tile[t] = y[i ^ 1u];", None),
    "one workgroup's barrier": (
        "if i < 64u { tile[t] = x[i]; } else { tile[t] = 1.0; }\n"
        "if workgroupUniformLoad(&tile[0]) != 1.0 { tile[t] = 2.0; workgroupBarrier(); "
        "y[i] = tile[t ^ 1u]; }",
        None,
    ),
    "atomics": ("y[i] = f32(atomicAdd(&n, 1u) + atomicLoad(&n));", None),
    "a flag that many set": ("if x[i] > 0.0 { y[0] = 1.0; }", None),
    "guarded reads": ("if i < 127u && x[i + 1u] > 0.0 { let p = &y[i + 1u]; *p = 1.0; }", None),
    "a sum for any width": (
        "let sum = subgroupAdd(x[i]); if subgroupElect() { tile[atomicAdd(&n, 1u)] = sum; }\n"
        "workgroupBarrier(); for (var s = 0u; s < 64u; s++) { y[i] += tile[s]; }",
        None,
    ),
}
GLSL_BODIES = {
    "write then read": ("tile[t] = x[i];\ny[i] = tile[63 - t];", r":2: a race on `tile.*:1\n"),
    "a fence is no barrier": (
        "tile[t] = x[i]; memoryBarrierShared();\ny[i] = tile[63 - t];",
        r":2: a race on `tile",
    ),
    "a barrier with no fence": (
        "y[i] = x[i]; barrier();\ntile[t] = y[i ^ 1];",
        r":2: a race on el",
    ),
    "a subgroup's barrier, across subgroups": (
        "tile[t] = x[i]; subgroupBarrier();\ny[i] = tile[t ^ 16];",
        r"with subgroups of 16 lanes:\n.*:2: a race on `tile",
    ),
    "an atomic and a read": (
        "atomicAdd(n, 1);\ny[i] = float(n);",
        r":2: a race on `n`.*atomically",
    ),
    "a stray read": ("y[i] = x[i + 1] * 0;", r":1: out of bounds: .* reads element 128 of `x`"),
    "a workgroup array": ("tile[t + 1] = x[i];", r":1: out of bounds: .*`tile` at index 64"),
    "an early exit": (
        "if (t > 9) return;\nbarrier();",
        r":2: only some threads reach this barrier",
    ),
    "lane 31": ("y[i] = subgroupShuffle(x[0], 31);", r"16 lanes.*:1: this reads from a lane"),
    "a subgroup's barrier": ("tile[t] = x[i]; subgroupBarrier(); y[i] = tile[t ^ 3];", None),
    "a fence and a barrier": ("y[i] = x[i]; memoryBarrier(); barrier(); tile[t] = y[i ^ 1];", None),
    "a guarded read": ("y[i] = i < 127 ? x[i + 1] : 0;", None),
}


@pytest.fixture(scope="module")
def device(open_device):
    """Nothing runs on it, so one backend serves both languages."""
    with open_device("wgpu") as device:
        yield device


def assert_verdict(device, rng, frame, body, said):
    x, y = device.tensor(np.float32(rng.standard_normal(128))), device.tensor(np.zeros(128))
    shader = sl.Shader(frame.replace("BODY", body))
    if said is None:
        shader.check(x, y, grid=2)
    else:
        said = re.sub(r":(\d)\b", lambda line: f":{int(line[1]) + FIRST - 1}", said)
        with pytest.raises(sl.Error, match=f"(?s){said}"):
            shader.check(x, y, grid=2)
    assert not y.numpy().any()


@pytest.mark.parametrize("name", WGSL_BODIES)
def test_wgsl(device, rng, name):
    assert_verdict(device, rng, WGSL, *WGSL_BODIES[name])


@pytest.mark.needs("shaderc")
@pytest.mark.parametrize("name", GLSL_BODIES)
def test_glsl(device, rng, name):
    assert_verdict(device, rng, GLSL, *GLSL_BODIES[name])


def test_a_shader_is_held_only_to_the_sizes_that_it_asks_for(device, rng):
    code = WGSL.replace("BODY", "y[i] = subgroupShuffleXor(x[i], 16u);")
    tensors = [device.tensor(np.float32(rng.standard_normal(128))) for _ in range(2)]
    sl.Shader(code, subgroup_size=32).check(*tensors, grid=2)
    sl.Shader(code).check(*tensors, grid=2, subgroup_sizes=[32, 64])
    with pytest.raises(sl.Error, match=r"out of \[4, 8, .*not \[48\]"):
        sl.Shader(code).check(*tensors, grid=2, subgroup_sizes=[48])


def test_a_race_between_far_workgroups(device):
    shader = sl.Shader(WGSL.replace("BODY", "y[i % 20000u] = f32(i);"))
    x, y = device.tensor(np.zeros(1)), device.tensor(np.zeros(20000))
    shader.check(x, y, grid=312)
    with pytest.raises(sl.Error, match=r"element 0 of `y`: thread 32 of workgroup \(312, 0, 0\)"):
        shader.check(x, y, grid=313)
    with pytest.raises(sl.Error, match="past the limit of 1,048,576"):
        shader.check(x, y, grid=20000)


@pytest.mark.parametrize(
    ("load", "store", "said"),
    [
        ("at.xy", "at.xy", None),
        ("at.xy + vec2u(0, 1)", "at.xy", r":4: out of bounds: .* reads texel \(0, 3\) of `a`"),
        ("at.xy", "at.yx", r":5: out of bounds: .* writes texel \(2, 0\) of `b`, .* \(2, 3\)"),
        ("at.xy", "vec2u(0, at.y)", r":5: a race on texel \(0, 0, 0\) of `b`"),
    ],
)
def test_textures(device, rng, load, store, said):
    shader = sl.Shader(f"""@group(0) @binding(0) var a: texture_2d<f32>;
        @group(0) @binding(1) var b: texture_storage_2d<rgba32float, write>;
        @compute @workgroup_size(2, 3) fn main(@builtin(global_invocation_id) at: vec3u) {{
          let texel = textureLoad(a, {load}, 0);
          textureStore(b, {store}, texel);
        }}""")
    a, b = (device.tensor(rng.standard_normal((3, 8)), layout="texture_2d") for _ in range(2))
    if said is None:
        shader.check(a, b, grid=1)
    else:
        with pytest.raises(sl.Error, match=said):
            shader.check(a, b, grid=1)


@pytest.mark.needs("shaderc")
def test_what_is_not_checked_is_said(device):
    tensors = device.tensor(np.zeros(128)), device.tensor(np.zeros(128))
    fenced = GLSL.replace("BODY", "y[0] = float(i); memoryBarrierBuffer(); atomicAdd(n, 1);")
    with pytest.warns(RuntimeWarning, match="races in storage were not sought"):
        sl.Shader(fenced).check(*tensors, grid=2)

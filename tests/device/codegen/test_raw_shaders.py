"""Existing shaders: adopted with a spec, translated by naga, or run with no spec at all."""

import shutil

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.codegen.compilers import naga

pytestmark = pytest.mark.needs("shaderc")

SPEC = """
op: blend
inputs: {x: "R, C", other: "R, C"}
outputs: {y: "R, C"}
attrs: {alpha: f32, flip: {type: bool, default: false}}
kernels:
  port:
    template: blend.comp
    axes: {items: [4]}
    bindings: {0: x, Second: other, dst: y}
    block: {n: x.size, sizes: "[R, C]", bias.by: -2}
    constants: {ITEMS: items, 7: flip}
    defines: {REAL: "'float'"}
    workgroup: 32
    grid: ceil_div(x.size, workgroup.x * items)
"""
GLSL = """
#version 450
#extension GL_GOOGLE_include_directive : require
#include "lib/mix.glsl"
#include "lib/mix.glsl"
#if 0
#include "absent.glsl"
#endif
layout(local_size_x_id = 4) in;
layout(constant_id = 0) const uint ITEMS = 1;
layout(constant_id = 7) const bool FLIP = false;
layout(binding = 0) readonly buffer First { REAL a[]; };
layout(binding = 2) buffer Second { REAL b[]; };
layout(binding = 5) writeonly buffer Out { REAL dst[]; };
struct Bias { int by; };
layout(push_constant, std430) uniform Push { uint n; float alpha; int sizes[3]; Bias bias; } p;
shared float staged[ITEMS * gl_WorkGroupSize.x];

void main() {
  const int unit[2][1] = {{1}, {0}};
  for (uint k = 0; k < ITEMS; k++) {
    uint i = gl_GlobalInvocationID.x * ITEMS + k, slot = gl_LocalInvocationID.x * ITEMS + k;
    if (i < p.n) {
      staged[slot] = FLIP ? weigh(b[i], a[i], p.alpha) : weigh(a[i], b[i], p.alpha);
      dst[i] = staged[slot] + float(p.sizes[1] * unit[0][0] + p.sizes[2] + p.bias.by);
    }
  }
}
"""
FILES = {
    "blend.yaml": SPEC,
    "blend.comp": GLSL,
    "lib/mix.glsl": '#pragma once\n#include "scale.glsl"\n'
    "float weigh(float a, float b, float t) { return scaled(a, t) + b; }\n",
    "lib/scale.glsl": "float scaled(float a, float t) {\n  return a * t;\n}\n",
}
BY_NAGA = FILES | {
    "blend.yaml": SPEC.replace("bias.by", "by") + "    wgsl: true\n",
    "blend.comp": GLSL.replace("int sizes[3]; Bias bias", "ivec3 sizes; int by").replace(
        "bias.", ""
    ),
}
WGSL = """
struct Settings { n: u32, alpha: f32, sizes: vec2u }
@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> other: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;
@group(0) @binding(3) var<uniform> settings: Settings;
override threads: u32 = 16;
override flipped: bool = false;

@compute @workgroup_size(threads)
fn blend(@builtin(global_invocation_id) id: vec3u) {
  if id.x < settings.n {
    let a = select(x[id.x], other[id.x], flipped);
    let b = select(other[id.x], x[id.x], flipped);
    y[id.x] = a * settings.alpha + b + f32(settings.sizes.y) - 2.0;
  }
}
"""
WGSL_FILES = {
    "blend.yaml": SPEC[: SPEC.index("    template")]
    + "    template: blend.wgsl\n"
    + '    block: {n: x.size, sizes: "[R, C]"}\n'
    + "    constants: {flipped: flip}\n"
    + "    grid: ceil_div(x.size, workgroup.x)\n",
    "blend.wgsl": WGSL,
}


def edited(files, name, old, new):
    assert old in files[name]
    return files | {name: files[name].replace(old, new)}


def check_blend(library, device, rng):
    x, other = rng.standard_normal((2, 37, 11), np.float32)
    a, b = device.tensor(x), device.tensor(other)
    for given, flip, wanted in (
        ((a, b), False, x * 0.5 + other),
        ((a, b), True, other * 0.5 + x),
        ((a, a), False, x * 1.5),
    ):
        y = library.ops.blend(*given, 0.5, flip=flip).numpy()
        np.testing.assert_allclose(y, wanted + 11 - 2, rtol=1e-6, atol=1e-5)


@pytest.fixture(scope="module")
def ported(build_library):
    return build_library(FILES)


def test_glsl_is_adopted_for_vulkan(ported, device, rng):
    if device.info.backend == "vulkan":
        check_blend(ported, device, rng)
    else:
        with pytest.raises(sl.Error, match="runs on Vulkan only"):
            check_blend(ported, device, rng)


@pytest.mark.needs("naga")
def test_glsl_runs_on_wgpu_through_naga(build_library, device, rng):
    check_blend(build_library(BY_NAGA), device, rng)
    with pytest.raises(sl.Error, match="cannot lay out the block"):
        build_library(BY_NAGA | {"blend.comp": GLSL})


WINDOW = {
    "window.yaml": """
        op: window
        inputs: {x: N}
        outputs: {y: N}
        attrs: {radius: i32}
        kernels:
          port:
            template: window.comp
            constants: {RADIUS: radius}
            grid: N
            wgsl: true
    """,
    "window.comp": """
        #version 450
        layout(constant_id = 0) const int RADIUS = 1;
        const int WIDTH = 2 * RADIUS + 1;
        const ivec2 ENDS = ivec2(-RADIUS, RADIUS);
        layout(binding = 0) buffer X { float x[]; };
        layout(binding = 1) buffer Y { float y[]; };
        layout(push_constant) uniform Push { int N; };
        float share(int i) { return x[clamp(i, 0, N - 1)] / float(WIDTH); }
        void main() {
          int i = int(gl_GlobalInvocationID.x);
          float sum = RADIUS > 1 ? float(uint(WIDTH) / 2u) : 0.0;
          for (int d = ENDS.x; d <= ENDS.y; d++) sum += share(i + d);
          y[i] = sum;
        }
    """,
}


@pytest.mark.needs("naga")
def test_expressions_of_a_constant_that_a_call_sets_reach_wgpu(build_library, device, rng):
    library, x = build_library(WINDOW), rng.standard_normal(9, np.float32)
    for radius in (0, 1, 3):
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(x, radius, "edge"), 2 * radius + 1
        )
        y = library.ops.window(device.tensor(x), radius).numpy()
        np.testing.assert_allclose(y, windows.mean(1) + radius * (radius > 1), atol=1e-5)
    with pytest.raises(sl.Error, match="cannot size an array"):
        build_library(edited(WINDOW, "window.comp", "y[i] =", "float a[WIDTH]; y[i] = a[0] ="))


def test_wgsl_is_adopted_for_both(build_library, device, rng):
    check_blend(build_library(WGSL_FILES), device, rng)


def test_an_include_and_a_constant_reach_the_key(ported, build_library):
    others = [
        edited(FILES, "lib/scale.glsl", "a * t", "t * a"),
        edited(FILES, "blend.yaml", "ITEMS: items", "ITEMS: items * 2"),
    ]
    libraries = [ported, build_library(FILES), *map(build_library, others)]
    first, same, *changed = (library.LIBRARY.variants("blend")[0].key for library in libraries)
    assert first == same
    assert len({first, *changed}) == 3


def test_a_grid_past_the_limit_is_refused(build_library, device):
    library = build_library(edited(WGSL_FILES, "blend.yaml", "grid: ", "grid: 1, 70000 * "))
    x = device.tensor(np.ones((1, 1), np.float32))
    with pytest.raises(sl.Error, match="outside the device's limit"):
        library.ops.blend(x, x, 1.0)


@pytest.mark.parametrize(
    ("files", "name", "old", "new", "wanted"),
    [
        (FILES, "lib/scale.glsl", "a * t", "a * u", r"scale.glsl:2: .*`u`[\s\S]*return a \* u"),
        (FILES, "blend.comp", "#if 0", "#if 1", "blend.comp:6: there is no file absent.glsl"),
        (FILES, "blend.comp", "binding = 2", "set = 1, binding = 102", "blend.comp:12: .*set"),
        (FILES, "blend.comp", "dst[i] =", "dst[i] = b[i] =", "writes `b`.*is an input"),
        (FILES, "blend.comp", "local_size_x_id = 4", "local_size_x = 8", "yaml:13: .* x at 8"),
        (
            FILES,
            "blend.comp",
            "struct B",
            "layout(binding=9) uniform U {int n;};struct B",
            "several blocks have a `n`\\s[\\s\\S]*p.n, Push.n, U.n",
        ),
        (FILES, "blend.yaml", "Second: other, ", "", "blend.comp:12: .*binding 2, `b`, no tensor"),
        (FILES, "blend.yaml", "Second:", "Secnd:", r"no `Secnd`[\s\S]*did you mean `Second`"),
        (FILES, "blend.yaml", "n: x.size, ", "", "blend.comp:15: .*param `n` no value"),
        (FILES, "blend.yaml", "n: x.size", "n: alpha", "yaml:10: `n` is u32 .* float"),
        (FILES, "blend.yaml", "[R, C]", "[R, C, 1, 1]", "list of 3 i32 .* longer"),
        (FILES, "blend.yaml", "7: flip", "8: flip", "the shader has no `8`"),
        (FILES, "blend.yaml", "7: flip", "4: 8", "side of the workgroup"),
        (FILES, "blend.yaml", "{items:", "{dtype: [f16], items:", "holds f32 .* tensor is f16"),
        (FILES, "blend.yaml", "{items:", "{layout: [texture_width], items:", "is a buffer"),
        (WGSL_FILES, "blend.wgsl", "y[id.x] =", "x[id.x] =", "blend.wgsl:2: .*writes `x`"),
        (WGSL_FILES, "blend.wgsl", "settings.n", "settings.m", "blend.wgsl:11: "),
        (WGSL_FILES, "blend.wgsl", "write> y", "write> z", "blend.wgsl:4: .*no tensor"),
    ],
)
def test_a_mismatch_is_a_located_build_error(build_library, files, name, old, new, wanted):
    with pytest.raises(sl.Error, match=wanted):
        build_library(edited(files, name, old, new))


def test_textures_bind_through_samplers_and_images(build_library, open_device, rng):
    library = build_library({
        "twice.yaml": """
            op: twice
            inputs: {x: "C, H, W"}
            outputs: {y: "C, H, W"}
            kernels:
              port:
                template: twice.glsl
                axes: {layout: [texture_channels]}
                grid: W, H, ceil_div(C, 4)
        """,
        "twice.glsl": """
            #version 450
            layout(binding = 0, rgba32f) uniform writeonly image3D y;
            layout(binding = 1) uniform sampler3D x;
            void main() {
              ivec3 at = ivec3(gl_GlobalInvocationID);
              imageStore(y, at, 2.0 * texelFetch(x, at, 0));
            }
        """,
    })  # fmt: skip
    x = rng.standard_normal((5, 3, 2), np.float32)
    with open_device("vulkan") as device:
        np.testing.assert_array_equal(library.ops.twice(device.tensor(x)).numpy(), 2 * x)


TEMPLATE = {
    "scale.yaml": """
        op: scale
        inputs: {x: "..., C"}
        outputs: {y: "..., C"}
        attrs: {by: i32}
        kernels:
          glsl: {template: scale.glsl.j2, wgsl: true, specialize: by, axes: {dtype: [f32, f16]}}
    """,
    "scale.glsl.j2": "float element(uint i) { return load_x(i) * float(params.by + 1); }",
}


@pytest.mark.needs("naga")
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_glsl_template_runs_on_wgpu_through_naga(build_library, device, rng, dtype):
    if dtype is np.float16 and "f16" not in device.info.features:
        pytest.skip("the device lacks f16")
    x = rng.standard_normal((3, 171)).astype(dtype)
    y = build_library(TEMPLATE).ops.scale(device.tensor(x), 3).numpy()
    np.testing.assert_array_equal(y, x * 4)


@pytest.mark.needs("naga")
def test_freshness_needs_no_compiler(write_specs, tmp_path, monkeypatch):
    specs = write_specs(TEMPLATE | BY_NAGA)
    sl.generate(specs, tmp_path / "first")
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("SHADERLOOM_SHADERC", str(tmp_path / "none"))
    sl.generate(specs, tmp_path / "second")
    sl.generate(specs, tmp_path / "first", check=True)
    sl.generate(specs, tmp_path / "second", check=True)
    (specs / "lib/scale.glsl").write_text("float scaled(float a, float t) { return t * a; }")
    with pytest.raises(sl.Error, match="is stale"):
        sl.generate(specs, tmp_path / "first", check=True)
    monkeypatch.undo()
    monkeypatch.setattr(naga, "_find", lambda: None)
    with pytest.raises(sl.Error, match=r"needs naga[\s\S]*blend_port_4[\s\S]*cargo install"):
        sl.generate(specs, tmp_path / "first")


def test_wgsl_runs_with_no_spec(device, rng):
    x, other = rng.standard_normal((2, 100), np.float32)
    a, b, y = map(device.tensor, (x, other, np.full(100, np.nan, np.float32)))
    params = {"n": 100, "alpha": 3.0, "sizes": (0, 2)}
    sl.Shader(WGSL)(a, b, y, grid=7, params=params)
    np.testing.assert_allclose(y.numpy(), x * 3 + other, atol=1e-5)
    built = device.stats.pipelines
    sl.Shader(WGSL)(a, b, y, grid=7, params=params)
    assert device.stats.pipelines == built
    sl.Shader(WGSL)(a, b, y, grid=[2, 1], params=params, constants={"threads": 64, "flipped": True})
    np.testing.assert_allclose(y.numpy(), other * 3 + x, atol=1e-5)


def test_glsl_runs_with_no_spec(write_specs, device, rng):
    files = edited(FILES, "blend.comp", "#if 0", "#define REAL float\n#if 0")
    shader = sl.Shader(write_specs(files) / "blend.comp")
    x = rng.standard_normal(50, np.float32)
    a, y = device.tensor(x), device.tensor(np.full(50, np.nan, np.float32))
    params = {"n": 50, "alpha": 2.0, "sizes": [0, 4, 1], "bias.by": -5}
    if device.info.backend == "vulkan":
        shader(a, a, y, grid=2, params=params, constants={4: 16, "ITEMS": 2})
        np.testing.assert_allclose(y.numpy(), 3 * x, atol=1e-5)
    else:
        with pytest.raises(sl.Error, match="Vulkan only"):
            shader(a, a, y, grid=2, params=params)


def test_bad_calls_of_a_shader_are_refused(device):
    a, b, y = (device.tensor(np.ones(4, np.float32)) for _ in range(3))
    good = {"grid": 1, "params": {"n": 4, "alpha": 1.0, "sizes": (0, 2)}}
    shader = sl.Shader(WGSL)
    for tensors, changes, wanted in [
        ((a, b), {}, "binds x, other, y, and got 2"),
        ((a, b, a), {}, "cannot be bound again"),
        ((a, b, np.ones(4)), {}, "device.tensor"),
        ((a, b, device.tensor([1])), {}, "holds f32 .* is i32"),
        ((a, b, y), {"grid": (1, 1, 1, 1)}, "one to three"),
        ((a, b, y), {"grid": -1}, "outside"),
        ((a, b, y), {"params": {}}, "`n` has no value"),
        ((a, b, y), {"params": good["params"] | {"n": -1}}, "cannot be -1"),
        ((a, b, y), {"params": good["params"] | {"sizes": 1}}, "holds 2 numbers"),
        ((a, b, y), {"constants": {"thread": 1}}, "did you mean `threads`"),
        ((a, b, y), {"constants": {"threads": 0}}, "outside the device"),
        ((a, b, y), {"constants": {"threads": 1 << 20}}, "outside the device"),
    ]:
        with pytest.raises(sl.Error, match=wanted):
            shader(*tensors, **good | changes)
    with pytest.raises(sl.Error, match="<shader>:12: "):
        sl.Shader(WGSL.replace("settings.n", "settings.m"))(a, b, y, **good)
    with pytest.raises(sl.Error, match="no entry point"):
        sl.Shader("blend.wgsl")

"""What the generated copy of a raw shader makes of all that one dispatch does not have."""

import itertools

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.tools.cli import main

pytestmark = pytest.mark.needs("shaderc")

OUT = "@group(0) @binding(0) var<storage, read_write> y: array<f32>;"


def poisoned(device, count):
    return device.tensor(np.full(count, np.nan, np.float32))


BLOCKS = {
    "wgsl": """
        struct Shape { n: u32, by: f32 }
        struct Gain { by: f32, steps: vec2i }
        @group(1) @binding(0) var<storage, read_write> y: array<f32>;
        @group(0) @binding(0) var<storage, read_write> x: array<f32>;
        @group(0) @binding(1) var<uniform> shape: Shape;
        @group(1) @binding(1) var<uniform> gain: Gain;
        var<push_constant> bias: f32;
        fn scaled(v: f32, shape: Gain) -> f32 { return v * shape.by + f32(shape.steps.y); }
        @compute @workgroup_size(8)
        fn main(@builtin(global_invocation_id) id: vec3u) {
          if id.x < shape.n { y[id.x] = scaled(x[id.x], gain) * shape.by + bias; }
        }
    """,
    "comp": """
        #version 450
        layout(local_size_x = 8) in;
        layout(set = 1, binding = 0) writeonly buffer Y { float y[]; };
        layout(binding = 0) readonly buffer X { float x[]; };
        layout(binding = 1) uniform Shape { uint n; float by; } shape;
        layout(set = 1, binding = 1) uniform Gain { float by; ivec2 steps; } gain;
        layout(push_constant) uniform Push { float bias; };
        void main() {
          uint i = gl_GlobalInvocationID.x;
          if (i < shape.n) y[i] = (x[i] * gain.by + float(gain.steps.y)) * shape.by + bias;
        }
    """,
}


@pytest.fixture(scope="module")
def blocks(build_library):
    spec = """
        op: affine
        inputs: {x: N}
        outputs: {z: N}
        attrs: {bias: f32}
        kernels:
          wgsl: &port
            template: affine.wgsl
            bindings: {100: z}
            block: {n: N, shape.by: 0.5, Gain.by: 3, gain.steps: "[0, -N]"}
            grid: ceil_div(N, 8)
          comp: {<<: *port, template: affine.comp, wgsl: true}
    """
    return build_library({"affine.yaml": spec} | {f"affine.{k}": v for k, v in BLOCKS.items()})


@pytest.mark.needs("naga")
@pytest.mark.parametrize("language", BLOCKS)
def test_blocks_and_sets_are_merged_for_ops_and_graphs(blocks, device, rng, language):
    graph = sl.Graph(device)
    given = graph.input("x", ("n",), "f32")
    graph.output("z", blocks.ops.affine(given, 7.0, variant=f"affine_{language}"))
    for size in (11, 3):
        x = rng.standard_normal(size, np.float32)
        z = blocks.ops.affine(device.tensor(x), 7.0, variant=f"affine_{language}")
        np.testing.assert_allclose(z.numpy(), (x * 3 - size) / 2 + 7, atol=1e-5)
        np.testing.assert_array_equal(graph.run({"x": x})["z"], z.numpy())


@pytest.mark.parametrize("language", BLOCKS)
def test_merged_blocks_keep_a_shader_within_its_tensors(vulkan, language):
    shader = sl.Shader(BLOCKS[language].strip())
    x, y = vulkan.tensor([1.0, 2.0]), poisoned(vulkan, 4)
    params = {"n": 64, "shape.by": 1, "gain.by": 3, "steps": (0, 1), "bias": 1}
    shader(x, y, grid=8, params=params)
    assert y.numpy().tolist() == [5, 8, 2, 2]
    with pytest.raises(sl.Error, match=r"several blocks have a `by`[\s\S]*shape.by"):
        shader(x, y, grid=1, params=params | {"by": 1})


def test_a_uniform_may_have_any_layout(device):
    if "f16" not in device.info.features:
        pytest.skip("needs f16")
    shader = sl.Shader(f"""
        enable f16;
        struct Pair {{ @size(16) a: i32, b: f16 }}
        struct All {{ first: f32, @align(32) pairs: array<Pair, 2>, m: mat3x2f, h: vec3h }}
        {OUT}
        @group(0) @binding(1) var<uniform> u: All;
        fn second(pair: ptr<uniform, Pair>) -> f32 {{ return f32((*pair).a) + f32(pair.b); }}
        @compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32) {{
          let whole = &u;
          y[i] = second(&whole.pairs[i]) + u.m[2][i] * f32(u.h.z) + (*whole).first;
        }}
    """)
    pairs = {"pairs.0.a": -1, "pairs.0.b": 0.5, "pairs.1.a": 20, "pairs.1.b": 0.25}
    params = {"first": 1000, "m": [0, 0, 0, 0, 3, 4], "h": [0, 0, 100]} | pairs
    shader(y := poisoned(device, 2), grid=1, params=params)
    assert y.numpy().tolist() == [1299.5, 1420.25]


@pytest.mark.needs("recent-shaderc")  # for the integer dot product
def test_glsl_may_have_narrow_and_wide_numbers_and_blocks_of_bytes(vulkan, rng):
    shader = sl.Shader("""#version 450
        #extension GL_EXT_shader_explicit_arithmetic_types : require
        #extension GL_EXT_integer_dot_product : require
        #extension GL_EXT_shader_atomic_float : require
        struct Block { float16_t scale; int8_t weights[32]; };
        layout(binding = 0) readonly buffer W { Block w[]; };
        layout(binding = 1) buffer Wide { int64_t wide[]; };
        layout(binding = 2) buffer Sum { float sum; };
        layout(push_constant) uniform P { int8_t low; f16vec2 gain; uint16_t count; int64_t big; };
        void main() {
          uint i = gl_WorkGroupID.x;
          int four = pack32(i8vec4(w[i].weights[0], w[i].weights[31], low, 0));
          float dot = float(dotPacked4x8EXT(four, 0x00010201));
          if (i < count) atomicAdd(sum, dot * float(w[i].scale) * float(gain.y));
          wide[i] *= big;
        }
    """)
    blocks = np.zeros(3, [("scale", "f2"), ("weights", "i1", 32)])
    blocks["scale"], blocks["weights"] = [0.5, 2, 4], rng.integers(-128, 128, (3, 32))
    wide, total = (
        vulkan.tensor(np.array([1 << 33, -5], "i8").view("u1"), dtype="u8"),
        vulkan.tensor([0.0]),
    )
    params = {"low": -3, "gain": (0, 1.5), "count": 2, "big": -70_000}
    shader(vulkan.tensor(blocks.view("u1"), dtype="u8"), wide, total, grid=3, params=params)
    dots = blocks["weights"][:, 0] + 2 * blocks["weights"][:, 31].astype(int) - 3
    assert total.numpy()[0] == 1.5 * (dots * blocks["scale"])[:2].sum()
    assert wide.numpy().view("i8").tolist() == [-70_000 << 33, 350_000]


def test_a_vendors_dot_product_runs_on_any_device(vulkan):
    shader = sl.Shader("""#version 450
        #extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
        #extension GL_EXT_spirv_intrinsics : require
        spirv_instruction(extensions = ["SPV_VALVE_mixed_float_dot_product"],
                          capabilities = [6912], id = 6916)
        float mixed(f16vec2 left, f16vec2 right, float sum);
        layout(binding = 0) buffer Y { float y[]; };
        void main() { y[0] = mixed(f16vec2(y[0], y[1]), f16vec2(1000, 3), y[2]); }
    """)
    shader(y := vulkan.tensor([2000.0, 5.0, 0.5]), grid=1)
    assert y.numpy()[0] == 2_000_015.5


def test_pointers_into_buffers_and_workgroup_memory_are_passed(device):
    shader = sl.Shader("""
        struct Row { cells: array<f32, 2> }
        alias Rows = ptr<storage, array<Row>, read_write>;
        @group(0) @binding(0) var<storage, read_write> rows: array<Row>;
        @group(0) @binding(1) var<storage> x: array<f32>;
        var<workgroup> tile: array<array<f32, 2>, 2>;
        var<private> calls: u32;
        fn next() -> u32 { calls++; return calls; }
        fn item(x: ptr<storage, array<f32>>, i: u32) -> f32 { return x[i] + f32(arrayLength(x)); }
        fn bump(cell: ptr<workgroup, f32>, tile: f32) { *cell += tile; }
        fn put(cell: ptr<storage, f32, read_write>, value: f32) { *cell = value; }
        fn fill(all: Rows, pair: ptr<workgroup, array<f32, 2>>) {
          let row: ptr<storage, Row, read_write> = &all[next()];
          put(&row.cells[0], pair[0]);
          put(&(*row).cells[1], pair[1]);
          put(&all[100].cells[0], -1.0);
        }
        @compute @workgroup_size(1) fn main() {
          bump(&tile[1][0], item(&x, 1u));
          bump(&tile[1][1], item(&x, 50u));
          fill(&rows, &tile[1]);
          put(&rows[0].cells[1], f32(calls));
        }
    """)
    shader(rows := device.tensor(np.zeros(6)), device.tensor([10.0, 20.0, 30.0]), grid=1)
    assert rows.numpy().tolist() == [0, 1, 23, 3, 0, 0]


ENTRIES = f"""
    {OUT}
    @group(0) @binding(0) var<storage, read_write> counts: array<i32>;
    @compute @workgroup_size(1) fn first() {{ y[0] = 1.5; }}
    @compute @workgroup_size(1) fn second() {{ counts[0] = 2; }}
"""


def test_an_entry_point_is_chosen_with_its_own_bindings(device):
    sl.Shader(ENTRIES, entry="first")(y := poisoned(device, 1), grid=1)
    sl.Shader(ENTRIES.replace("second", "main"))(counts := device.tensor([0]), grid=1)
    assert (y.numpy()[0], counts.numpy()[0]) == (1.5, 2)


def test_an_unused_variable_may_share_a_binding(device):
    sl.Shader(ENTRIES.rpartition("@compute")[0])(y := poisoned(device, 1), grid=1)
    assert y.numpy()[0] == 1.5


OVERRIDES = f"""
    {OUT}
    override total = side * 2u;
    override side: u32;
    override shift = -7;
    override gain = select(1.0, 1.0 / sqrt(f32(total)), side > 1u && shift / 2 == -3);
    var<workgroup> tile: array<f32, total + 1>;
    @compute @workgroup_size(total / 2 + side)
    fn main(@builtin(local_invocation_index) i: u32) {{
      tile[i + 1] = f32(i + 1) * gain;
      workgroupBarrier();
      y[i] = tile[total - i];
    }}
"""


def test_overrides_follow_from_each_other(build_library, device):
    spec = """
        op: ramp
        inputs: {x: N}
        outputs: {y: 2 * N}
        kernels:
          port: {template: ramp.wgsl, constants: {side: N}, grid: 1}
    """
    library = build_library({"ramp.yaml": spec, "ramp.wgsl": OVERRIDES})
    for side, gain in ((1, 1), (8, 0.25)):
        wanted = np.arange(2 * side, 0, -1) * gain
        np.testing.assert_array_equal(library.ops.ramp(poisoned(device, side)).numpy(), wanted)
        sl.Shader(OVERRIDES)(y := poisoned(device, 2 * side), grid=1, constants={"side": side})
        np.testing.assert_array_equal(y.numpy(), wanted)
    sl.Shader(OVERRIDES)(y, grid=1, constants={"side": 8, "gain": 2})
    assert y.numpy()[0] == 32


SAMPLING = {
    "wgsl": """
        @group(0) @binding(0) var picture: texture_2d<f32>;
        @group(0) @binding(1) var how: sampler;
        @group(0) @binding(2) var<storage> where_: array<vec2f>;
        @group(0) @binding(3) var<storage, read_write> y: array<vec4f>;
        fn look(t: texture_2d<f32>, s: sampler, at: vec2f) -> vec4f {
          return textureSampleLevel(t, s, at, 0.0);
        }
        @compute @workgroup_size(16) fn main(@builtin(local_invocation_index) i: u32) {
          y[i] = look(picture, how, where_[i]);
        }
    """,
    "glsl": """#version 450
        layout(local_size_x = 16) in;
        layout(binding = 0) uniform texture2D picture;
        layout(binding = 1) uniform sampler how;
        layout(binding = 2) readonly buffer At { vec2 at[]; };
        layout(binding = 3) writeonly buffer Y { vec4 y[]; };
        void main() {
          uint i = gl_LocalInvocationIndex;
          y[i] = texture(sampler2D(picture, how), at[i]);
        }
    """,
}
PADDING = {"clamp_to_edge": "edge", "clamp_to_border": "constant", "repeat": "wrap"}


def sampled(texels, positions, filter_, address):
    padded = np.pad(texels, ((9, 9), (9, 9), (0, 0)), PADDING.get(address, "symmetric"))
    scaled = positions[:, ::-1] * texels.shape[:2] + 9
    if filter_ == "nearest":
        return padded[tuple(scaled.astype(int).T)]
    corner, share = np.divmod(scaled - 0.5, 1)
    return sum(
        np.prod(1 - abs(share - far), 1, keepdims=True)
        * padded[tuple((corner + far).astype(int).T)]
        for far in itertools.product((0, 1), repeat=2)
    )


@pytest.mark.parametrize(
    ("language", "dtype", "filter_", "address"),
    [
        ("wgsl", "u8", "linear", "repeat"),
        ("wgsl", "f32", "nearest", "clamp_to_border"),
        ("glsl", "f32", "linear", "mirror_repeat"),
        ("glsl", "u8", "nearest", "clamp_to_edge"),
    ],
)
def test_samplers_filter_and_wrap(device, rng, language, dtype, filter_, address):
    if language == "glsl" and device.info.backend != "vulkan":
        pytest.skip("with no spec, GLSL runs on Vulkan only")
    texels = rng.uniform(0, 255, (3, 5, 4)).astype(np.uint8 if dtype == "u8" else np.float32)
    positions = rng.uniform(-1.4, 2.4, (16, 2)).astype(np.float32)
    shader = sl.Shader(
        SAMPLING[language], samplers={"how": {"filter": filter_, "address": address}}
    )
    picture = device.tensor(texels.reshape(3, 20), dtype=dtype, layout="texture_2d")
    shader(picture, device.tensor(positions), y := poisoned(device, (16, 4)), grid=1)
    wanted = sampled(texels / (255 if dtype == "u8" else 1), positions, filter_, address)
    np.testing.assert_allclose(y.numpy(), wanted, atol=1e-4 * wanted.max())


INVERT = {
    "invert.wgsl": """
        @group(0) @binding(0) var x: texture_storage_2d<rgba8unorm, read>;
        @group(0) @binding(1) var y: texture_storage_2d<rgba8unorm, write>;
        @compute @workgroup_size(4, 4) fn main(@builtin(global_invocation_id) id: vec3u) {
          textureStore(y, id.xy, 1.25 - textureLoad(x, id.xy));
        }
    """,
    "invert.comp": """
        #version 450
        #include "../shared/size.glsl"
        layout(binding = 0, rgba8) uniform readonly image2D x;
        layout(rgba8, binding = 1) uniform writeonly image2D y;
        void main() {
          ivec2 at = min(ivec2(gl_GlobalInvocationID), imageSize(x) - 1);
          imageStore(y, at, vec4(TOP) - imageLoad(x, at));
        }
    """,
}


@pytest.mark.parametrize("name", INVERT)
def test_init_drafts_a_spec_that_runs(write_specs, build_library, vulkan, rng, tmp_path, name):
    size = "layout(local_size_x = 4, local_size_y = 4) in;"
    theirs = write_specs({f"src/{name}": INVERT[name], "shared/size.glsl": size})
    words = ["init", str(tmp_path), "--from", str(theirs / "src" / name)]
    assert main([*words, "-D", "TOP=1.25"] if name.endswith("comp") else words) == 0
    assert next(tmp_path.rglob(name)).read_bytes() == (theirs / "src" / name).read_bytes()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    library = build_library({str(path.relative_to(tmp_path)): path.read_text() for path in files})
    x = rng.integers(0, 256, (5, 24), np.uint8)
    y = library.ops.invert(vulkan.tensor(x, dtype="u8")).numpy()
    np.testing.assert_array_equal(y, np.minimum(319 - x.astype(int), 255))
    assert main(words) == 1


def test_a_subgroup_size_is_given_or_refused(device):
    source = f"""enable subgroups; {OUT}
        @compute @workgroup_size(64) fn main() {{ y[0] = subgroupAdd(1.0); }}
    """
    for size in (4, 8, 16, 32, 64):
        shader, y = sl.Shader(source, subgroup_size=size), poisoned(device, 1)
        if f"subgroup_size_{size}" in device.info.features:
            shader(y, grid=1)
            assert y.numpy()[0] == size
        else:
            assert not size == device.info.min_subgroup_size == device.info.subgroup_size
            with pytest.raises(sl.Error, match=f"lacks .*subgroup_size_{size}"):
                shader(y, grid=1)


@pytest.mark.parametrize(
    ("source", "options", "wanted"),
    [
        (SAMPLING["wgsl"], {}, ":7: `how` is a sampler, and nothing says how it filters"),
        (SAMPLING["glsl"], {}, ":9: .*`how` is a sampler, and nothing says how it filters"),
        (SAMPLING["wgsl"], {"samplers": {"hwo": "linear"}}, "no sampler `hwo`"),
        (SAMPLING["wgsl"], {"samplers": {"how": "cubic"}}, "'nearest' or 'linear'"),
        (SAMPLING["wgsl"].replace("SampleLevel", "Sample"), {}, ":7: .*for fragment shaders"),
        (
            SAMPLING["glsl"].replace("texture(", "textureGather("),
            {},
            ":9: .*`textureGather` is not",
        ),
        (INVERT["invert.wgsl"].replace("2d<rgba8unorm, r", "1d<rgba8unorm, r"), {}, "a 1D texture"),
        ("#version 450\nlayout(binding=0) uniform samplerCube c; void main() {}", {}, "a cube map"),
        (f"enable chromium_experimental_subgroup_matrix; {ENTRIES}", {}, "subgroup matrices"),
        (ENTRIES.replace("f32", "i64"), {"entry": "first"}, "`i64` is a width"),
        (ENTRIES, {}, r"2 entry points[\s\S]*`first`, `second`"),
        (ENTRIES, {"entry": "third"}, "no entry point `third`"),
        (
            OVERRIDES.replace("total + 1", "reverseBits(total)"),
            {},
            ":7: .*cannot work out the size",
        ),
    ],
    ids=lambda value: "",
)
def test_what_is_refused_is_named(source, options, wanted):
    with pytest.raises(sl.Error, match=wanted):
        sl.Shader(source, **options)

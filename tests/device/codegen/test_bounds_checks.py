"""A user's shader sees only its own tensors, at their own length."""

from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl

pytestmark = pytest.mark.needs("shaderc")

GLSL_HEAD = """#version 450
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_samplerless_texture_functions : require
"""


@pytest.fixture(scope="module", params=["wgsl on vulkan", "wgsl on wgpu", "glsl on vulkan"])
def target(request):
    """A language and a device. It is not validated, as that would turn on checks of its own."""
    language, _, backend = request.param.split()
    with sl.Device(backend) as device:
        device.context.memory.poison = True
        yield language, device


def shader(language, buffers, threads, wgsl, glsl, declarations=("", "")):
    """`buffers` maps a name to its items' type in each language. `i` is the thread's index."""
    if language == "wgsl":
        lines = ["enable f16;"] if any("f16" in kinds[0] for kinds in buffers.values()) else []
        lines += [
            f"@group(0) @binding({n}) var<storage, read_write> {name}: array<{kinds[0]}>;"
            for n, (name, kinds) in enumerate(buffers.items())
        ]
        main = f"fn main(@builtin(local_invocation_index) i: u32) {{ {wgsl} }}"
        lines += [declarations[0], f"@compute @workgroup_size({threads}) {main}"]
    else:
        lines = [GLSL_HEAD, f"layout(local_size_x = {threads}) in;", declarations[1]]
        lines += [
            f"layout(binding = {n}) buffer B{n} {{ {kinds[1]} {name}[]; }};"
            for n, (name, kinds) in enumerate(buffers.items())
        ]
        lines.append(f"void main() {{ uint i = gl_LocalInvocationIndex; {glsl} }}")
    return sl.Shader("\n".join(lines))


F32, U32, I32 = ("f32", "float"), ("u32", "uint"), ("i32", "int")


def test_a_store_past_the_end_is_dropped(target):
    language, device = target
    tensors = [device.tensor(np.full(10, n, np.float32)) for n in range(6)]
    body = "x[i] += {0}(i); x[i + 1000000u] = 9.0; x[-1 - {1}(i)] = 9.0;"
    run = shader(language, {"x": F32}, 256, body.format("f32", "i32"), body.format("float", "int"))
    run(tensors[2], grid=1)
    for n, tensor in enumerate(tensors):
        np.testing.assert_array_equal(tensor.numpy(), n + np.arange(10) * (n == 2))


@pytest.mark.parametrize(
    ("kinds", "dtype", "per_item", "total"),
    [
        (F32, np.float32, 1, "{f}(x[k])"),
        (("f16", "float16_t"), np.float16, 1, "{f}(x[k])"),
        (
            ("vec4f", "vec4"),
            np.float32,
            4,
            "dot(x[k], vec4(0.5)) + (x[k].x + x[k][1] + x[k].zw.x + x[k].w) / 2.0",
        ),
        (U32, np.float16, 2, "dot({unpack}(x[k]), vec2(1.0))"),
    ],
    ids=["floats", "halves", "vectors", "words of halves"],
)
def test_a_buffer_has_its_tensors_length_and_zeros_after_it(target, kinds, dtype, per_item, total):
    language, device = target
    if dtype is np.float16 and "f16" not in device.info.features:
        pytest.skip("the device lacks f16")
    loop = (
        "k < 2000u; k++) { y[1] += " + total.replace("{f}", "$F").replace("{unpack}", "$U") + "; }"
    )
    wgsl = "y[0] = f32(arrayLength(&x)); for (var k = 0u; " + loop
    glsl = "y[0] = float(x.length()); for (uint k = 0u; " + loop
    wgsl = wgsl.replace("$F", "f32").replace("$U", "unpack2x16float")
    glsl = glsl.replace("$F", "float").replace("$U", "unpackHalf2x16")
    run = shader(language, {"x": kinds, "y": F32}, 1, wgsl, glsl)
    for count in (1000, 999, 5, 1, 0):
        y = device.tensor(np.zeros(2, np.float32))
        run(device.tensor(np.ones(count, dtype)), y, grid=1)
        assert y.numpy().tolist() == [-(-count // per_item), count]


def test_atomics_past_the_end_do_nothing_and_never_spin(target):
    language, device = target
    wgsl = """
        let p = &x[i];
        y[i] = atomicAdd(p, 2) + atomicLoad(&x[i]);
        while !atomicCompareExchangeWeak(&x[i], 5, 7).exchanged {}
        atomicStore(&x[i + 5], 1);"""
    glsl = """
        y[i] = atomicAdd(x[i], 2) + x[i];
        while (atomicCompSwap(x[i], 5, 7) != 5) {}
        atomicExchange(x[i + 5], 1);"""
    x, y = device.tensor(np.full(5, 3, np.int32)), device.tensor(np.full(8, -1, np.int32))
    shader(language, {"x": ("atomic<i32>", "int"), "y": I32}, 8, wgsl, glsl)(x, y, grid=1)
    assert x.numpy().tolist() == [7] * 5
    assert y.numpy().tolist() == [8] * 5 + [0] * 3


def test_structs_and_arrays_of_fixed_size_end_with_the_tensor(target):
    language, device = target
    wgsl = """
        struct Item { a: f32, b: array<f32, 2> }
        struct List { first: f32, items: array<Item> }
        @group(0) @binding(0) var<storage, read_write> list: List;
        @group(0) @binding(1) var<storage, read_write> big: array<f32, 4>;
        @group(0) @binding(4) var<storage, read_write> y: array<f32>;
        @compute @workgroup_size(8) fn main(@builtin(local_invocation_index) i: u32) {
          let items = &list.items;
          let item = &(*items)[i];
          let whole = *item;
          y[i] = list.first + whole.a + item.b[i] + big[i] + f32(arrayLength(items));
          (*item).b[1] *= -1;
          big[i] = 0.5;
        }"""
    glsl = """#version 450
        layout(local_size_x = 8) in;
        struct Item { float a; float b[2]; };
        layout(binding = 0) buffer List { float first; Item items[]; };
        layout(binding = 1) buffer Big { float big[4]; };
        layout(binding = 4) buffer Y { float y[]; };
        void main() {
          uint i = gl_LocalInvocationIndex;
          Item whole = items[i];
          y[i] = first + whole.a + items[i].b[i] + big[i] + float(items.length());
          items[i].b[1] *= -1;
          big[i] = 0.5;
        }"""
    data = [
        np.arange(1, 10, dtype=np.float32),
        np.full(3, 100, np.float32),
        np.zeros(8, np.float32),
    ]
    items, big, y = map(device.tensor, data)
    sl.Shader(wgsl if language == "wgsl" else glsl)(items, big, y, grid=1)
    assert y.numpy().tolist() == [108, 115, 103, 3, 3, 3, 3, 3]
    assert items.numpy().tolist() == [1, 2, 3, -4, 5, 6, -7, 8, 9]
    assert big.numpy().tolist() == [0.5] * 3


@pytest.mark.parametrize(
    ("declarations", "value", "given"),
    [
        ("struct P { by: vec3i }", "p.by.z", {"by": [0, 0, 7]}),
        ("struct P { by: i32, } fn by(q: P) -> i32 { return q.by; }", "by(p)", {"by": 7}),
        ("alias P = array<vec4i, 1>;", "(&p)[i].w", {"p": [0, 0, 0, 7]}),
    ],
    ids=["a struct", "a struct with other uses", "an array"],
)
def test_the_sizes_travel_beside_any_block_of_params(device, declarations, value, given):
    block = (f"{declarations} @group(0) @binding(5) var<uniform> p: P;", "")
    run = shader("wgsl", {"x": I32}, 8, f"x[i] = {value} + i32(arrayLength(&x));", "", block)
    run(x := device.tensor([0, 0, 0]), grid=1, params=given)
    assert x.numpy().tolist() == [10] * 3


def test_other_indices_are_clamped(target):
    language, device = target
    body = """
        near[x[0]] = 1; own[x[0]][x[1]] = 2; {local} lanes[x[1]] = 3;
        x[2] = near[x[1]] + own[x[1]][x[0]] + lanes[x[0]] + TABLE[x[1]] + near[0] * 0;"""
    declarations = (
        "var<workgroup> near: array<i32, 4>; var<private> own: array<array<i32, 3>, 5>;"
        "const TABLE = array(10, 20);",
        "shared int near[4]; int own[5][3]; const int TABLE[2] = {10, 20};",
    )
    wgsl, glsl = body.format(local="var lanes: vec3i;"), body.format(local="ivec3 lanes;")
    x = device.tensor([2**30, -(2**29), 0])
    shader(language, {"x": I32}, 1, wgsl, glsl, declarations)(x, grid=1)
    assert x.numpy()[2] == 26


def test_a_texture_ends_with_its_tensor(target, rng):
    language, device = target
    wgsl = """
        @group(0) @binding(0) var x: texture_3d<f32>;
        @group(0) @binding(1) var y: texture_storage_3d<rgba32float, write>;
        @compute @workgroup_size(8, 8) fn main(@builtin(local_invocation_id) at: vec3u) {
          let far = textureLoad(x, vec3i(at) - 1000000, 0);
          let width = f32(textureDimensions(x).x);
          textureStore(y, at, textureLoad(x, at + vec3u(1, 0, 0), 0) + far + width);
        }"""
    glsl = (
        GLSL_HEAD
        + """
        layout(local_size_x = 8, local_size_y = 8) in;
        layout(binding = 0) uniform texture3D x;
        layout(binding = 1, rgba32f) uniform writeonly image3D y;
        int width(texture3D image) { return textureSize(image, 0).x; }
        vec4 next(texture3D image, ivec3 at) {
          return texelFetch(image, at + ivec3(1, 0, 0), 0) + width(image);
        }
        void main() {
          ivec3 at = ivec3(gl_LocalInvocationID);
          vec4 far = texelFetch(x, at - 1000000, 0);
          imageStore(y, at, next(x, at) + far);
        }"""
    )
    x, y = (
        device.tensor(np.full((4, 6, 6), 9, np.float32), layout="texture_channels") for _ in "xy"
    )
    data = rng.standard_normal((4, 2, 3), np.float32)
    for tensor in (x, y):  # each keeps its larger texture
        tensor.resize(data.shape)
        tensor.write(data)
    sl.Shader(wgsl if language == "wgsl" else glsl)(x, y, grid=1)
    np.testing.assert_array_equal(y.numpy(), np.pad(data[..., 1:], ((0, 0), (0, 0), (0, 1))) + 3)


SURVEY = {
    "survey.yaml": """
        op: survey
        inputs: {x: N, extra: {shape: "3", optional: true}}
        outputs: {y: "3"}
        kernels:
          wgsl: {template: survey.wgsl.j2, workgroup: 1, grid: 1}
          glsl: {template: survey.glsl.j2, workgroup: 1, grid: 1, wgsl: true}
          rawwgsl: {template: raw.wgsl, grid: 1}
          rawglsl: {template: raw.comp, grid: 1, wgsl: true}
    """,
    "survey.wgsl.j2": """
        fn run() {
          var total = 0.0;
          for (var k = 0u; k < 1100u; k++) { total += load_x(k); store_y(k + 3u, 5.0); }
          store_y(0u, f32(arrayLength(&x_data)));
          store_y(1u, total);
          store_y(2u, load_extra(2u));
        }
    """,
    "survey.glsl.j2": """
        void run() {
          float total = 0.0;
          for (uint k = 0u; k < 1100u; k++) { total += x_data[k]; store_y(k + 3u, 5.0); }
          store_y(0u, float(x_data.length()));
          store_y(1u, total);
          store_y(2u, load_extra(2u));
        }
    """,
    "raw.wgsl": """
        @group(0) @binding(0) var<storage> x: array<f32>;
        @group(0) @binding(2) var<storage> extra: array<f32>;
        @group(0) @binding(3) var<storage, read_write> y: array<f32>;
        @compute @workgroup_size(1) fn main() {
          var total = 0.0;
          for (var k = 0u; k < 1100u; k++) { total += x[k]; y[k + 3] = 5; }
          y[0] = f32(arrayLength(&x)); y[1] = total; y[2] = extra[2];
        }
    """,
    "raw.comp": """
        #version 450
        layout(binding = 0) buffer X { float x[]; };
        layout(binding = 2) buffer Extra { float extra[]; };
        layout(binding = 3) buffer Y { float y[]; };
        void main() {
          float total = 0.0;
          for (uint k = 0u; k < 1100u; k++) { total += x[k]; y[k + 3] = 5; }
          y[0] = x.length(); y[1] = total; y[2] = extra[2];
        }
    """,
}


@pytest.fixture(scope="module")
def survey(build_library):
    return build_library(SURVEY).ops.survey


@pytest.mark.needs("naga")
@pytest.mark.parametrize("kernel", ["wgsl", "glsl", "rawwgsl", "rawglsl"])
def test_a_kernel_follows_its_tensors_through_calls_and_resizes(survey, device, kernel):
    variant = f"survey_{kernel}"
    x, extra = device.tensor(np.ones(1000, np.float32)), device.tensor([1.0, 2.0, 3.0])
    assert survey(x, extra, variant=variant).numpy().tolist() == [1000, 1000, 3]
    assert survey(x, variant=variant).numpy().tolist() == [1000, 1000, 0]

    graph = sl.Graph(device)
    graph.output("y", survey(graph.input("x", ("N",), "f32"), variant=variant))
    encodes = []
    for count in (1000, 7, 999, 0, 1000):
        y = graph.run({"x": np.ones(count, np.float32)})["y"]
        assert y.tolist() == [count, count, 0]
        encodes.append(device.stats.encodes)
    assert len(set(encodes)) == 1


def test_a_kernel_can_do_without_the_checks(build_library, device):
    spec = SURVEY["survey.yaml"].partition("          wgsl:")[0]
    spec += "          bare: {template: bare.wgsl.j2, bounds_checks: false}"
    element = "fn element(i: u32) -> f32 { return load_x(i) + 1.0; }"
    library = build_library({"survey.yaml": spec, "bare.wgsl.j2": element})
    assert library.ops.survey(device.tensor([1.0, 2.0, 3.0])).numpy().tolist() == [2, 3, 4]
    for source in Path(library.__file__).parent.glob("shaders/survey/*sl"):
        assert "bounds" not in source.read_text()


def test_a_cooperative_matrix_is_loaded_and_stored_whole_or_not_at_all(open_device, rng):
    with open_device("vulkan") as device:
        if not device.info.matrix_sizes:
            pytest.skip("the device has no cooperative matrices")
        n, lanes = device.info.matrix_sizes[0], device.info.subgroup_size
        copy = sl.Shader(f"""#version 450
            #extension GL_KHR_memory_scope_semantics : require
            #extension GL_KHR_cooperative_matrix : require
            layout(local_size_x = {lanes}) in;
            layout(binding = 0) buffer X {{ float x[]; }};
            layout(binding = 1) buffer Y {{ float y[]; }};
            void main() {{
              coopmat<float, gl_ScopeSubgroup, {n}, {n}, gl_MatrixUseAccumulator> tile;
              uint start = gl_WorkGroupID.x * {n * n};
              coopMatLoad(tile, x, start, {n}, gl_CooperativeMatrixLayoutRowMajor);
              coopMatStore(tile, y, start, {n}, gl_CooperativeMatrixLayoutRowMajor);
            }}""")
        x = rng.standard_normal((2 * n - 1, n), np.float32)
        y = device.tensor(np.ones((3 * n - 1, n), np.float32))
        copy(device.tensor(x), y, grid=50)
        wanted = np.concatenate([x[:n], np.zeros((n, n)), np.ones((n - 1, n))])
        np.testing.assert_array_equal(y.numpy(), wanted)


PREPACKED = {
    "ops.yaml": """
        op: widen
        inputs: {x: "..., C"}
        outputs: {y: "..., wide"}
        attrs: {to: u32, margins: {type: u32, length: 2, default: 1}}
        values: {wide: "round_up(C, to) + sum(margins)"}
        kernels:
          ones: {template: ones.wgsl.j2}
    """,
    "reader.yaml": """
        op: reader
        inputs: {w: "R, C", v: "R, C"}
        outputs: {y: "4"}
        kernels:
          main:
            template: reader.wgsl.j2
            prepack:
              w: {op: widen, attrs: {to: R + 1}}
              v: {op: slice, attrs: {starts: [1], ends: [C], axes: [1]}}
            workgroup: 1
            grid: 1
    """,
    "ones.wgsl.j2": "fn element(i: u32) -> f32 { return load_x(0u); }",
    "reader.wgsl.j2": """
        fn run() {
          var totals = vec2f();
          for (var k = 0u; k < 1100u; k++) { totals += vec2f(load_w(k), load_v(k)); }
          store_y(0u, f32(arrayLength(&w_data)));
          store_y(1u, totals.x);
          store_y(2u, f32(arrayLength(&v_data)));
          store_y(3u, totals.y);
        }
    """,
}


@pytest.fixture(scope="module")
def reader(build_library):
    return build_library(PREPACKED).ops.reader


def test_a_prepacked_input_ends_with_what_its_op_made(reader, device):
    graph = sl.Graph(device)
    x = graph.input("x", ("R", "C"))
    graph.output("y", reader(x, x))
    for rows, columns, wide in ((3, 301, 306), (2, 7, 11), (1, 3, 6)):
        ones = np.ones((rows, columns), np.float32)
        expected = [rows * wide] * 2 + [rows * (columns - 1)] * 2
        assert graph.run({"x": ones})["y"].tolist() == expected
        assert reader(device.tensor(ones), device.tensor(ones)).numpy().tolist() == expected

"""The same shader gives the same results as WGSL on wgpu and as translated GLSL on Vulkan.

The sanitizer, which runs either language on the host, is held to those results too.
"""

import hashlib

import numpy as np
import pytest
import wgsl_programs as programs
from wgsl_programs import Type, shader, store

from shaderloom.codegen import sanitizer
from shaderloom.codegen.compilers.shaderc import compile_glsl
from shaderloom.codegen.instrument.listing import Listing
from shaderloom.codegen.wgsl import WgslError, translate
from shaderloom.runtime.backends import open_backend
from shaderloom.runtime.backends.protocol import Command, Constant, PipelineSource, Slot
from shaderloom.runtime.formats import Form

pytestmark = [pytest.mark.filterwarnings("ignore:no GPU was found"), pytest.mark.needs("shaderc")]

POISON = 0x7FC0DEAD
SLOTS = (Slot(0, False, False, "i32"), Slot(1, False, True, "i32"))
F32, I32, U32 = Type("f32", 4), Type("i32", 4), Type("u32", 4)


class Runner:
    def __init__(self):
        self.backends = {name: open_backend(name) for name in ("wgpu", "vulkan")}
        self.features = frozenset.intersection(*(b.info.features for b in self.backends.values()))

    def run(self, name, source, rows, outputs, *, params=b"", constants=(), texture=()):
        """Give each invocation a row, and return the four-word outputs of each."""
        needs = frozenset(word for word in ("f16", "subgroups") if f"enable {word};" in source)
        if not needs <= self.features:
            pytest.skip(f"the devices lack {', '.join(needs - self.features)}")
        backend = self.backends[name]
        made = translate(source)
        code = compile_glsl(made.glsl) if name == "vulkan" else made.wgsl.encode()
        key = int.from_bytes(hashlib.sha256(code + repr(constants).encode()).digest()[:8])
        layout = (SLOTS + texture[:1], 2 if params else None, len(params))
        pipeline = PipelineSource("test", key, code, *layout, constants, (16, 1, 1), needs)
        poison = np.full((len(rows), outputs, 4), POISON, np.uint32)
        resources = [backend.create_buffer(array.nbytes) for array in (rows, poison)]
        for resource, array in zip(resources, (rows, poison), strict=True):
            backend.write(resource, array.reshape(-1).view(np.uint8))
        resources += texture[1:]
        grid = (len(rows) // 16, 1, 1)
        backend.dispatch(Command(backend.create_pipeline(pipeline), tuple(resources), params, grid))
        result = backend.read(resources[1], poison.nbytes).view(np.uint32).reshape(poison.shape)
        for resource in resources[:2]:
            backend.destroy(resource)
        assert not (result == POISON).all(axis=2).any()
        return result

    def both(self, *arguments, **options):
        return [self.run(name, *arguments, **options) for name in self.backends]


def on_host(source, rows, outputs, lanes):
    """What the sanitizer makes of the WGSL, and of its translation."""
    for language, code in (("wgsl", source), ("glsl", translate(source).glsl)):
        arrays = rows, np.full((len(rows), outputs, 4), POISON, np.uint32)
        tensors = [
            sanitizer.Tensor.of("", Form(a.shape, "u32", "row_major"), a.ravel().view(np.uint8), 0)
            for a in arrays
        ]
        launch = sanitizer.Launch(
            groups=(len(rows) // 16, 1, 1),
            workgroup=(16, 1, 1),
            lanes=lanes,
            tensors=dict(enumerate(tensors)),
            written=[1],
            params=b"",
            constants={},
        )
        sanitizer.run(sanitizer.load(Listing(language, code, None, trusted=True)), launch)
        yield tensors[1].data.view(np.uint32).reshape(arrays[1].shape)


def assert_same_everywhere(runner, source, rows, cases, tolerance=0.0):
    first, second = runner.both(source, rows, len(cases))
    lanes = runner.backends["wgpu"].info.subgroup_size or 32
    for other in (second, *on_host(source, rows, len(cases), lanes)):
        assert_same(first, other, cases, tolerance)


@pytest.fixture(scope="module")
def runner():
    runner = Runner()
    yield runner
    for backend in runner.backends.values():
        backend.close()


def assert_same(expected, actual, cases, tolerance=0.0):
    for slot, (type_, text) in enumerate(cases):
        want, got = expected[:, slot], actual[:, slot]
        if type_.scalar in ("f32", "f16"):
            want, got = want.view(np.float32), got.view(np.float32)
            np.testing.assert_allclose(got, want, tolerance, tolerance, False, err_msg=text)
        else:
            np.testing.assert_array_equal(got, want, err_msg=text)


def stores(cases):
    return [store(slot, *case) for slot, case in enumerate(cases)]


def compare(runner, cases, rows, tolerance=0.0, declarations=""):
    f16 = any("f16" in type_.scalar + text for type_, text in cases)
    source = shader(programs.load_inputs(f16) + stores(cases), len(cases), declarations)
    assert_same_everywhere(runner, source, rows, cases, tolerance)


def random_cases(runner, seed, count, depth):
    maker = programs.Expressions(seed, "f16" in runner.features)
    types = [maker.type() for _ in range(count)]
    return [(type_, maker.value(type_, maker.rng.randint(1, depth))) for type_ in types]


@pytest.mark.parametrize("seed", range(3))
def test_random_expressions(runner, seed):
    compare(runner, random_cases(runner, seed, 60, depth=3), programs.random_rows(seed, 256))


@pytest.mark.parametrize("seed", range(3))
def test_constants_fold_to_what_a_device_computes(runner, seed):
    row = programs.random_rows(seed, 1)
    constants = programs.constant_inputs(row)
    cases = []
    for case in random_cases(runner, 100 + seed, 100, depth=2):
        try:
            translate(shader([*constants, store(0, *case)], 1))
            cases.append(case)
        except WgslError as error:  # these are errors only in constants
            assert "constant zero" in error.message or "shifts by" in error.message
    assert len(cases) > 60
    rows, count = row.repeat(16, axis=0), len(cases)
    loaded = runner.run("wgpu", shader(programs.load_inputs() + stores(cases), count), rows, count)
    folded = runner.run("vulkan", shader(constants + stores(cases), count), rows, count)
    assert_same(loaded, folded, cases)


@pytest.mark.parametrize("seed", range(6))
def test_random_statements(runner, seed):
    maker = programs.Statements(seed)
    blocks = [maker.program(slot) for slot in range(6)]
    source = shader(programs.load_inputs(False) + blocks, len(blocks), programs.STATEMENT_HELPERS)
    cases = [(I32, block) for block in blocks]
    assert_same_everywhere(runner, source, programs.random_rows(seed, 64), cases)


def test_integer_operators_on_every_pair_of_edges(runner):
    cases = [(I32, f"i32_a {operator} i32_b") for operator in "/%"]
    cases += [(U32, f"u32_a {operator} u32_b") for operator in ("/", "%", "<<", ">>")]
    cases += [(Type("i32"), f"i32_a.x {operator} i32_b.x") for operator in "/%"]
    cases += [
        (I32, text) for text in ("i32_a % 768", "i32_a / -1", "i32_a >> u32_a", "vec4i(huge_a)")
    ]
    compare(runner, [*cases, (U32, "vec4u(huge_a)")], programs.random_rows(0, 4096))


def test_quantize_to_f16_rounds_as_numpy_does(runner, rng):
    values = rng.standard_normal((64, 4)) * 2.0 ** rng.integers(-28, 14, (64, 4))
    values[:2] = [[1 + 2**-11, 1 + 3 * 2**-11, -3 * 2**-25, 0], [65519, -65520, 1e30, 2**-14]]
    values = np.float32(values)
    source = """
    @group(0) @binding(0) var<storage, read> x: array<vec4f>;
    @group(0) @binding(1) var<storage, read_write> y: array<vec4f>;
    @compute @workgroup_size(16) fn main(@builtin(global_invocation_id) at: vec3u) {
      y[at.x] = vec4f(quantizeToF16(x[at.x].xyz), quantizeToF16(x[at.x].w));
    }"""
    with np.errstate(over="ignore"):
        expected = np.float32(np.float16(values))
    got = runner.run("vulkan", source, values, 1)[:, 0].view(np.float32)
    np.testing.assert_array_equal(got, expected)


def test_inexact_builtins(runner):
    a, b, positive, unit = "f32_a", "f32_b", "(abs(f32_a) + 1.25)", "(f32_a / 9)"
    texts = [f"{name}({unit})" for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atanh")]
    texts += [f"{name}({unit})" for name in ("sinh", "cosh", "tanh", "asinh", "exp", "exp2")]
    texts += [f"{name}({positive})" for name in ("log", "log2", "sqrt", "inverseSqrt", "acosh")]
    texts += [f"{name}({positive})" for name in ("degrees", "radians", "normalize")]
    texts += [f"{name}({b}, {positive})" for name in ("atan2", "reflect")]
    texts += [f"vec4({name}({a}, {b}))" for name in ("dot", "distance")]
    texts += [f"{name}({a}, {b}, {unit})" for name in ("mix", "faceForward")]
    texts += [f"unpack4x8{x}norm(pack4x8{x}norm({unit} + 0.01))" for x in "su"]
    texts += [f"unpack2x16{x}(pack2x16{x}({unit}.xy)).xyxy" for x in ("snorm", "unorm", "float")]
    square, wide = f"mat2x2({a}.xy, {b}.zw)", f"mat2x4f({a}, {b})"
    texts += [
        f"pow({positive}, {b})",
        f"mix({a}, {b}, 0.25)",
        f"smoothstep(-{positive}, {positive}, {b})",
        f"clamp({a}, -{positive}, {positive})",
        f"refract({unit}, {b} / 9, 0.5)",
        f"vec4(cross({a}.xyz, {b}.xyz), length({a}))",
        f"ldexp({a}, i32_a % 8)",
        f"frexp({positive}).fract + vec4f(frexp({positive}).exp)",
        f"modf({a}).fract * 16 + modf({a}).whole",
        f"quantizeToF16({a} + 1e-5) * abs(trunc({a}))",
        f"vec4({a}.xy * {square}, determinant({square}), ({square} * 2 - {square})[1].x)",
        f"{wide} * {square} * {b}.xy",
        f"(transpose({wide}) * {a}).xyxy",
        f"mat4x4f(mat4x4({a}, {b}, {b}, vec4(1)))[u32_a.x % 4]",
    ]
    compare(runner, [(F32, text) for text in texts], programs.random_rows(1, 64), tolerance=2e-3)


def test_abstract_numbers(runner):
    declarations = """
        const LATE = EARLY * 2;
        const EARLY = 1 << 33;
        const TABLE = array(vec2(1, 2), vec2(3.5, 4));
        const POINT = Point(1, vec2(2, 3));
        struct Point { weight: f32, at: vec2u }
    """
    cases = [
        (I32, "vec4i(LATE >> 30, -7 / 2, -7 % 2, -2147483648)"),
        (U32, "vec4(0xffffffff, u32(3.9), POINT.at)"),
        (F32, "vec4(1 / 2, 1 / 2.0, 16777217.0 - 16777216, 1e300 / 1e299)"),
        (F32, "vec4(0x1.8p1, .5e1, 3.4028234e38, 1.1754944e-38f)"),
        (F32, "vec4(round(2.5), -5.5 % 2, max(1, 2.5), POINT.weight)"),
        (F32, "vec4(TABLE[u32_a.x % 2], TABLE[1].yx)"),
        (I32, "select(vec4(1), vec4(2), bool_a) << (u32_a % 4)"),
    ]
    compare(runner, cases, programs.random_rows(2, 16), declarations=declarations)


def test_half_literals_and_bitcasts(runner):
    # NumPy is the oracle, as naga cannot bitcast between halves and words.
    halves = np.random.default_rng(3).normal(0, 100, (16, 8)).astype(np.float16)
    rows, literals = halves.view(np.uint32), [0.1, -65504.0, 6.2e-5, 0.3333]
    cases = [
        (F32, "vec4f(first)"),
        (F32, "vec4f(vec4(bitcast<vec2h>(i32(row.z)), bitcast<vec2h>(bitcast<f32>(row.w))))"),
        (U32, "vec4(bitcast<vec2u>(first), bitcast<u32>(bitcast<vec2h>(row.z)), row.w)"),
        (F32, f"vec4f(vec4h{tuple(literals)} * f16(id < 99))"),
        (I32, "vec4i(first)"),
    ]
    loads = "let row = source[id]; let first = bitcast<vec4h>(row.xy);"
    result = runner.run("vulkan", shader([loads, *stores(cases)], 5), rows, 5)
    assert (result[:, :2].view(np.float32).reshape(16, 8) == halves).all()
    assert (result[:, 2] == rows).all()
    assert (result[:, 3].view(np.float32) == np.float16(literals)).all()
    assert (result[:, 4].view(np.int32) == halves[:, :4].astype(np.int32)).all()


def test_arguments_are_read_in_order(runner):
    helpers = programs.STATEMENT_HELPERS + "fn first(a: i32, b: i32) -> i32 { return a; }"
    texts = ["first(n, bump(&n))", "n / bump(&n)", "n - bump(&n)", "min(n, bump(&n))"]
    source = shader(["var n = 5;", store(0, I32, f"vec4({', '.join(texts)})")], 1, helpers)
    for result in runner.both(source, np.zeros((16, 4), np.uint32), 1):
        assert (result.view(np.int32) == [5, 0, -1, 8]).all()


def test_select_hides_the_other_side(runner):
    rows = np.tile(np.float32([np.nan, np.inf, -np.inf, np.nan]), (16, 1)).view(np.uint32)
    texts = ["select(bad, vec4(1), id < 99)", "select(vec4(1), same(bad), id > 99)"]
    texts += ["select(bad, vec4(1), vec4(id) < vec4(99))"]
    same = "var<private> calls: u32; fn same(v: vec4f) -> vec4f { calls++; return v; }"
    cases = [(F32, text) for text in [*texts, "vec4(f32(calls))"]]
    source = shader(["let bad = bitcast<vec4f>(source[id]);", *stores(cases)], 4, same)
    for result in runner.both(source, rows, 4):
        assert (result.view(np.float32) == 1).all()


def test_variables_start_at_zero(runner):
    declarations = """
        struct Mixed { flag: atomic<u32>, cells: array<vec2u, 21> }
        struct Large { cells: array<u32, 300> }
        @id(3) override LENGTH = 5u;
        var<workgroup> grid: array<array<array<u32, 3>, 5>, 7>;
        var<workgroup> mixed: Mixed;
        var<workgroup> sized: array<u32, LENGTH>;
        var<private> kept: Large;
    """
    body = """
        var seen = vec4(atomicLoad(&mixed.flag), kept.cells[id], 0, 0);
        for (var i = 0u; i < 105; i++) {
          var small: array<u32, 2>;
          seen.z |= grid[i / 15][i / 3 % 5][i % 3] | mixed.cells[i % 21].y | sized[i % LENGTH];
          seen.w |= small[i % 2];
          small[i % 2] = 1;
        }
        for (var i = 0u; i < 2; i++) {
          var large: Large;
          seen.w |= large.cells[id];
          large.cells[id] = 1;
        }
        workgroupBarrier();
        // Leave dirt for the workgroup that gets this memory next.
        for (var i = id % 16; i < 105; i += 16) {
          grid[i / 15][i / 3 % 5][i % 3] = 9;
          if i < 21 { mixed.cells[i] = vec2(9); }
          if i < LENGTH { sized[i] = 9; }
        }
        atomicStore(&mixed.flag, 9);
        sink[at] = seen + source[id];
    """
    source, rows = shader([body], 1, declarations), np.zeros((256, 4), np.uint32)
    assert not runner.run("vulkan", source, rows, 1, constants=(Constant(3, "u32", 40),)).any()


def test_atomics_and_uniform_loads(runner):
    declarations = "var<workgroup> cells: array<atomic<i32>, 8>; var<workgroup> first: vec4i;"
    operations = ["Add", "Sub", "Max", "Min", "Or", "Xor", "And"]
    # wgpu leaves workgroup memory as it finds it.
    lines = ["if id % 16 < 8 { atomicStore(&cells[id % 16], -2); }", "workgroupBarrier();"]
    lines += [f"atomic{op}(&cells[{i}], i32_a.x - 1);" for i, op in enumerate(operations)]
    lines += [
        "var tries = vec4i();",
        "if id % 16 == 3 {",
        "  first = i32_b;",
        "  tries.x = atomicExchange(&cells[7], 5);",
        "  tries.y = i32(atomicCompareExchangeWeak(&cells[7], 4, 6).exchanged);",
        "  while !atomicCompareExchangeWeak(&cells[7], atomicLoad(&cells[7]), 8).exchanged {}",
        "  tries.z = atomicCompareExchangeWeak(&cells[7], 0, 1).old_value;",
        "}",
    ]
    cases = [(I32, "workgroupUniformLoad(&first)"), (I32, "tries")]
    cases += [(Type("i32"), f"atomicLoad(&cells[{i}])") for i in range(8)]
    source = shader(programs.load_inputs(False) + lines + stores(cases), len(cases), declarations)
    assert_same_everywhere(runner, source, programs.random_rows(4, 64), cases)


def test_subgroups(runner):
    if (
        len({(b.info.min_subgroup_size, b.info.subgroup_size) for b in runner.backends.values()})
        > 1
    ):
        pytest.skip("the backends may choose different subgroup sizes")
    scans = "Add Mul Min Max And Or Xor InclusiveAdd InclusiveMul ExclusiveAdd ExclusiveMul"
    cases = [(U32, f"subgroup{name}(u32_a)") for name in [*scans.split(), "BroadcastFirst"]]
    cases += [(I32, f"subgroup{name}(i32_a, 1u)") for name in ("Broadcast", "ShuffleXor")]
    cases += [(Type("bool"), f"subgroup{name}(u32_a.x > 0)") for name in ("All", "Any")]
    cases += [(I32, f"quadSwap{name}(i32_a)") for name in ("X", "Y", "Diagonal")]
    cases += [
        (F32, "subgroupShuffle(f32_a, u32_a.x % 4)"),
        (F32, "select(vec4f(), subgroupShuffleUp(f32_a, 1u), lane > 0)"),
        (F32, "select(vec4f(), subgroupShuffleDown(f32_a, 2u), lane < 2)"),
        (U32, "subgroupBallot(bool_a.x)"),
        (U32, "vec4(lane, size, subgroup, count)"),
    ]
    inputs = {"lane": "subgroup_invocation_id", "size": "subgroup_size"}
    inputs |= {"subgroup": "subgroup_id", "count": "num_subgroups"}
    parameters = "".join(f"@builtin({builtin}) {name}: u32, " for name, builtin in inputs.items())
    source = shader(programs.load_inputs(False) + stores(cases), len(cases))
    source = "enable subgroups;" + source.replace("fn main(", f"fn main({parameters}")
    assert_same_everywhere(runner, source, programs.random_rows(5, 64), cases)


def test_uniform_layout_and_overrides(runner):
    declarations = """
        struct Params { a: u32, b: vec2u, c: u32, d: vec3u, e: u32, f: array<vec4u, 2>, g: u32 }
        @group(0) @binding(2) var<uniform> params: Params;
        @id(0) override WIDTH = 4u;
        @id(7) override FLIP: bool;
        @id(9) override KEPT = 2.5;
    """
    texts = ["vec4(params.a, params.b, params.c)", "vec4(params.d, params.e)", "params.f[1]"]
    texts += ["vec4(params.g, 100 / WIDTH, u32(FLIP), u32(KEPT * 2))", "vec4(arrayLength(&source))"]
    source = shader(stores([(U32, text) for text in texts]), 5, declarations)
    source = source.replace("@workgroup_size(16)", "@workgroup_size(WIDTH)")
    options = {"constants": (Constant(0, "u32", 16), Constant(7, "bool", 1))}
    options["params"] = np.arange(24, dtype=np.uint32).tobytes()
    expected = [[0, 2, 3, 4], [8, 9, 10, 11], [16, 17, 18, 19], [20, 6, 1, 5], [32] * 4]
    for result in runner.both(source, np.zeros((32, 4), np.uint32), 5, **options):
        assert (result == expected).all()


@pytest.mark.parametrize(
    ("dtype", "scalar", "texel"),
    [
        ("f32", "f32", "rgba32float"),
        ("f16", "f32", "rgba16float"),
        ("i32", "i32", "rgba32sint"),
        ("bool", "u32", "rgba32uint"),
    ],
)
def test_textures(runner, dtype, scalar, texel):
    rows = np.random.default_rng(6).integers(0, 2000, (48, 4), np.uint32)
    place = "let size = textureDimensions(image); let xyz = vec3(id % 4, id / 4 % 6, id / 24);"
    bound = "@group(0) @binding(3) var image:"
    fill = f"textureStore(image, xyz, vec4<{scalar}>(source[id])); sink[at] = vec4(size, 0);"
    writer = shader([place, fill], 1, f"{bound} texture_storage_3d<{texel}, write>;")
    fetch = "sink[at] = vec4u(textureLoad(image, vec3i(size - 1 - xyz), 0));"
    reader = shader([place, fetch], 1, f"{bound} texture_3d<{scalar}>;")
    for name, backend in runner.backends.items():
        image = backend.create_texture((4, 6, 2), dtype)
        sizes = runner.run(name, writer, rows, 1, texture=(Slot(3, True, True, dtype), image))
        texels = runner.run(name, reader, rows, 1, texture=(Slot(3, True, False, dtype), image))
        backend.destroy(image)
        assert (sizes == [4, 6, 2, 0]).all()
        assert (texels[::-1, 0] == rows).all()

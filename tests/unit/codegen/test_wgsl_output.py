"""The translator's GLSL: it compiles, reads well, and costs nothing that it need not."""

import pytest
from needs import need
from wgsl_programs import TOUR

from shaderloom.codegen.compilers.shaderc import compile_glsl
from shaderloom.codegen.wgsl import RESERVED, glsl_name, translate


def compiled(source, **options):
    glsl = translate(source, **options).glsl
    need("shaderc")
    assert compile_glsl(glsl)[:4] == b"\x03\x02\x23\x07"
    return glsl


def in_main(body, declarations=""):
    return f"enable f16;\n{declarations}\n@compute @workgroup_size(1)\nfn main() {{\n{body}\n}}"


def test_the_tour_compiles():
    glsl = compiled(TOUR)
    assert "layout(local_size_x = 8, local_size_x_id = 0, local_size_y = 2) in;" in glsl
    assert "layout(constant_id = 0) const uint THREADS = 8u;" in glsl
    assert "readonly buffer wgsl_block1 { float16_t x_data[]; };" in glsl
    assert "coherent buffer" in glsl  # it has a storageBarrier


def test_output_reads_like_the_source():
    source = """\
// Doubles a buffer.
@group(0) @binding(0) var<storage, read_write> data: array<f32>;

@compute @workgroup_size(64)
fn twice(@builtin(global_invocation_id) id: vec3u) {
  for (var i = id.x; i < (COUNT); i += 64) {  // dropped
    // Kept, without its backslash \\
    data[i] = /* dropped */ ((data[i]) * 2);
  }
}

// How many.
const COUNT = 100u;
"""
    expected = """\
#version 450

// Doubles a buffer.

layout(local_size_x = 64) in;

layout(set = 0, binding = 0, std430) buffer wgsl_block1 { float data[]; };
// How many.
const uint COUNT = 100u;

void main() {
  uvec3 id = gl_GlobalInvocationID;
  for (uint i = id.x; i < COUNT; i += 64u) {
    // Kept, without its backslash
    data[i] = data[i] * 2.0;
  }
}
"""
    assert compiled(source) == expected
    assert compiled("\ufeff" + source.replace("\n", "\r\n")) == expected


@pytest.mark.parametrize(
    ("wgsl", "glsl"),
    [
        ("u / 4 % 3", "u / 4u % 3u"),
        ("u / u", "u / max(u, 1u)"),
        ("i / -2", "i / -2"),
        ("i / -1", "wgsl_div(i, -1)"),
        ("i % 4", "wgsl_remBy(i, 4)"),
        ("u << 3", "u << 3u"),
        ("1 << u", "1 << (u & 31u)"),
        ("(f * f) + (f - (f - 1))", "f * f + (f - (f - 1.0))"),
        ("-(-f)", "-(-f)"),
        ("fma(f, f, 0.1)", "fma(f, f, 0.1)"),
        ("clamp(f, 0, 6)", "clamp(f, 0.0, 6.0)"),
        ("select(0, a[u], u < 4) * 2", "(u < 4u ? a[u] : 0.0) * 2.0"),
        ("select(f, subgroupAdd(f), u < 4)", "mix(f, subgroupAdd(f), u < 4u)"),
        ("extractBits(u, 4, 4)", "bitfieldExtract(u, 4, 4)"),
        ("f * (1 / 2) + 1 / 2.0", "f * 0.0 + 0.5"),
        ("u + (1 << 40 >> 38)", "u + 4u"),
        ("-3.4028234e38", "-3.4028235e+38"),
        ("0.1h", "0.0999755859375hf"),
        ("bitcast<f32>(0xff800000)", "uintBitsToFloat(0xff800000u)"),
        ("bitcast<vec2h>(u)", "unpackFloat2x16(u)"),
    ],
)
def test_expression(wgsl, glsl):
    body = f"var u = 1u; var i = 1; var f = 1f; var a: array<f32, 4>; let result = {wgsl};"
    assert f" result = {glsl};\n" in compiled(in_main(body))


def test_a_compound_assignment_reads_its_target_before_the_right_side():
    bump = "fn bump(n: ptr<function, i32>) -> i32 { *n += 1; return *n; }"
    assert "  n = n + bump(n);" in compiled(in_main("var n = 1; n += bump(&n);", bump))


def test_no_comment_on_its_own_line_is_lost():
    body = "var n = min(1,\n// second\n2);\nif n > 0 {}\n// third\nelse {\n// fourth\n}"
    glsl = compiled(in_main(body, "struct S {\n// first\na: f32 }"))
    assert "// first\nstruct S" in glsl
    assert "  // second\n  int n = 1;" in glsl
    assert "} else {\n    // third\n    // fourth\n  }" in glsl


def test_templates_are_told_from_comparisons():
    body = """
        var a: array<vec2<u32>,1<<1>= array<vec2<u32>,2>();
        let array = a[0].x;
        let both = vec2(array < 1, array > 1);
    """
    assert "bvec2(array < 1u, array > 1u)" in compiled(in_main(body))


AWKWARD = """
    input output in out float half sample buffer uint vec2 ivec3 mat4 dvec2 f16vec4 float16_t
    texture3D sampler2D mix max not equal barrier roundEven floatBitsToInt texelFetch imageStore
    packHalf2x16 gl_Position GL_core_profile VULKAN a__b a___b wgsl_div größe nonuniformEXT image3D
"""


@pytest.mark.parametrize("place", ["local", "global", "function", "member"])
def test_names_that_glsl_reserves(place):
    names = AWKWARD.split()
    assert all(glsl_name(name) != name for name in names)
    declaration, use = {
        "local": ("", "var {0} = n / n; n = select({0}, 1, subgroupElect());"),
        "global": ("var<private> {0}: i32;", "n /= {0};"),
        "function": ("fn {0}(a: i32, b: i32) -> i32 {{ return a / b; }}", "n = {0}(n, n);"),
        "member": ("struct S{1} {{ {0}: i32 }}", "var s{1}: S{1}; n = s{1}.{0};"),
    }[place]
    declarations = "".join(declaration.format(name, i) for i, name in enumerate(names))
    uses = "".join(use.format(name, i) for i, name in enumerate(names))
    glsl = compiled(in_main(f"var n = 1; {uses} let u = u32(n) / u32(n);", declarations))
    assert all(glsl_name(name) in glsl for name in names)


def test_ordinary_names_are_unchanged():
    names = ["x_data", "load_x", "params", "M", "N", "texel", "image", "subgroup", "lane", "_a"]
    assert list(map(glsl_name, names)) == names
    assert {"fn", "filter", "shared"} <= RESERVED
    assert RESERVED.isdisjoint(names)


def test_foreign_text_can_use_the_whole_shader():
    source = """
        enable f16;
        fn run(group: vec3u) {}
        fn launch(group: vec3u) { run(group); }
        @compute @workgroup_size(4) fn main(@builtin(workgroup_id) group: vec3u) { launch(group); }
        fn load_x(i: u32) -> f32 { return f32(x_data[i]); }
        struct Params { N: u32 }
        @group(0) @binding(0) var<storage> x_data: array<f16>;
        @group(0) @binding(1) var<uniform> params: Params;
        var<workgroup> total: f32;
    """
    text = "void run(uvec3 group) {\n\ttotal = subgroupAdd(load_x(params.N) + x_data[group.x]);\n}"
    options = {"foreign": {"run": text}, "extensions": ["GL_KHR_shader_subgroup_arithmetic"]}
    glsl = compiled(source, **options)
    assert glsl.index("float load_x") < glsl.index(text) < glsl.index("void launch")
    assert translate(source, **options).memory.fixed == 16


def test_workgroup_bytes_counts_used_variables_in_sixteens():
    declarations = """
        struct Pair { a: f16, b: vec3f }
        var<workgroup> flag: u32;
        var<workgroup> points: array<vec3f, 3>;
        var<workgroup> halves: array<f16, 9>;
        var<workgroup> pair: Pair;
        var<workgroup> unused: array<f32, 1000>;
        fn called() { _ = pair; }
        fn never_called() { unused[0] = 1; }
    """
    result = translate(in_main("flag = 1; _ = &points; halves[0] = 1; called();", declarations))
    assert result.memory.fixed == 16 + 48 + 32 + 32
    assert "unused[wgsl_i]" not in result.glsl


@pytest.mark.parametrize(
    ("written", "given"),
    [
        ("a * b & c", "(a * b) & c"),
        ("a & b + c * a", "a & (b + c * a)"),
        ("a | b ^ c & a | b", "a | (b ^ (c & a)) | b"),
        ("a + b << c - a >> b", "((a + b) << (c - a)) >> b"),
        ("a == b != p", "(a == b) != p"),
        ("p == a <= b", "p == (a <= b)"),
        ("p && p || p && p & p", "(p && p) || (p && (p & p))"),
        ("a <= b & p", "(a <= b) & p"),
        ("a * b\n& max(a, (b) * c | a)", "(a * b)\n& max(a, ((b) * c) | a)"),
        ("array<u32, 2 * 2 & 7>()[a]", "array<u32, (2 * 2) & 7>()[a]"),
        ("(a * b) & (c + a) & ~b", None),
        ("a * b % c + a - b / c", None),
        ("a << b == c + a && p && !p", None),
        ("p || a * b != c >> a || (p && p)", None),
    ],
)
def test_the_wgsl_has_the_brackets_that_browsers_ask_for(written, given):
    body = "var a = 1u; var b = 2u; var c = 3u; var p = true; let r = %s;"
    assert translate(in_main(body % written)).wgsl == in_main(body % (given or written))

"""Whatever the translator is given, it answers with GLSL or with a located error."""

import random
import re

import pytest
from wgsl_programs import TOUR

from shaderloom.codegen.wgsl import WgslError, translate

ENTRY = "@compute @workgroup_size(1) fn main() {}"
BOUND = "@group(0) @binding(0)"


def in_main(body):
    return f"@compute @workgroup_size(1) fn main() {{ var n = 1; var v = vec2f();\n{body}\n}}"


def refusal(source, **options):
    with pytest.raises(WgslError) as caught:
        translate(source, **options)
    return caught.value


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("n = 2", "expected `;`"),
        ("n = n > 0 ? 1 : 2;", "found `?`"),
        ("n = $;", "expected an expression"),
        ("n + 1;", "an assignment or a call"),
        ("/* /* */", "never ends"),
        ("let filter = 1;", "reserved"),
        ("discard;", "expected an expression"),
        ("n = 012;", "not a valid number"),
        ("n = 3000000000;", "does not fit"),
        ("v.x = -3.5e38;", "does not fit"),
        ("v.x = 1.0 / 0.0;", "no finite result"),
        ("v.x = sqrt(-1);", "no finite result"),
        ("n = n / 0;", "constant zero"),
        ("n <<= 32;", "shifts by 32"),
        ("n = missing;", "not a known value"),
        ("n = dpdx(1.0);", "for fragment shaders"),
        ("n = cbrt(1.0);", "not a known function"),
        ("var d: f64;", "a width of number"),
        ("var d: real;", "not a known type"),
        ("n = 1.5;", "expected `i32`"),
        ("n += 1u;", "expected `i32`, found `u32`"),
        ("v = v + vec3f();", "does not apply"),
        ("v = vec2f(1, 2, 3);", "takes 2 components"),
        ("v.z = 1;", "no member `z`"),
        ("v[2] = 1;", "outside"),
        ("v.xy = v;", "cannot be assigned"),
        ("let fixed = 1; fixed = 2;", "cannot be assigned"),
        ("var n = 2;", "already declared"),
        ("n = min(n);", "takes 2 arguments"),
        ("n = sqrt(n);", "does not apply"),
        ("n = bitcast<i32>(v);", "cannot be bitcast"),
        ("n = subgroupBroadcast(n, n);", "constant lane"),
        ("let nothing = workgroupBarrier();", "cannot hold"),
        ("if n {}", "must be `bool`"),
        ("break;", "outside a loop"),
        ("return 1;", "returns"),
        ("switch n { case 1 {} }", "one `default`"),
        ("switch n { case 1, 1, default {} }", "different constant"),
        ("var a: array<f32, n>;", "constant integer"),
        ("var a: array<f32, 0>;", "cannot be 0"),
        ("const_assert 1 > 2;", "false"),
    ],
)
def test_a_bad_statement_is_located(statement, cause):
    error = refusal(in_main(statement))
    assert cause in error.message
    assert error.line == 2


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        ("enable clip_distances;", "cannot be enabled"),
        ("const a = b; const b = a;", "in terms of itself"),
        ("fn f() { g(); } fn g() { f(); }", "calls itself"),
        ("fn f() { main(); }", "calls the entry point"),
        ("fn main() {}", "already declared"),
        ("const input = 1; const input_ = 2;", "both `input_`"),
        ("@compute @workgroup_size(1) fn other() {}", "2 entry points"),
        ("@fragment fn paint() {}", "only compute"),
        ("override size = 1u;", "no usable id"),
        ("@id(0) override a = 1u; @id(1) override b = a;", "constant default"),
        ("@id(0) override a = 1u; var<workgroup> w: array<f32, a * 2>;", "constant integer"),
        ("fn f(p: ptr<workgroup, f32>) {}", "not a supported type"),
        ("var<storage> x: array<f32>;", "not bound"),
        ("var x: f32;", "address space"),
        (f"{BOUND} var t: texture_cube<f32>;", "several layers"),
        (f"{BOUND} var t: texture_storage_3d<rgba32float, read>;", "not a supported type"),
        (f"{BOUND} var<storage> x: array<bool>;", "cannot hold"),
        (f"{BOUND} var<storage> x: f32; fn f() {{ x = 1; }}", "cannot be assigned"),
        (f"{BOUND} var<uniform> u: array<f32, 4>;", "laid out differently"),
        (f"{BOUND} var<uniform> u: array<vec4h, 4>;", "laid out differently"),
        (f"{BOUND} var<uniform> u: mat2x2f;", "laid out differently"),
        (f"struct A {{ x: f32 }} struct B {{ a: A }} {BOUND} var<uniform> u: B;", "differently"),
        ("struct A { x: f32, @align(16) y: f32 }", "changes the layout"),
        ("struct A { @size(8) x: f32 }", "changes the layout"),
    ],
)
def test_a_bad_declaration_is_located(declaration, cause):
    error = refusal(f"{ENTRY}\r\n/* a\r\nb */\r\n{declaration}\r\n")
    assert cause in error.message
    assert error.line == 4


def test_an_error_points_into_a_statement_of_several_lines():
    assert refusal(in_main("n = min(\n  1,\n  missing,\n);")).line == 4


def test_a_misspelt_name_gets_a_suggestion():
    error = refusal(in_main("workgroupBarier();"))
    assert str(error).startswith("line 2: `workgroupBarier`")
    assert error.fix == "did you mean `workgroupBarrier`?"


def test_foreign_text_needs_its_stub():
    assert "no function `run`" in refusal(ENTRY, foreign={"run": "void run() {}"}).message


def chained(first, step, count):
    return ENTRY + first + "".join(step.format(i + 1, i) for i in reversed(range(count)))


@pytest.mark.parametrize(
    "source",
    [
        "",
        "\0\ud800",
        in_main("n = " + "(" * 5000),
        in_main("n = " + "- " * 5000 + "n;"),
        in_main("n = " + "abs(" * 5000),
        in_main("n = v" + ".xy" * 5000 + ";"),
        in_main("{" * 5000),
        in_main("var a: " + "array<" * 5000),
        in_main("n = " + "9" * 5000 + ";"),
        in_main("n = 1 << 4000000000;"),
        in_main("var a: array<array<f32, 2000000000>, 2000000000>;"),
        chained("const c0 = 1;", "const c{0} = c{1};", 2000),
        chained("const c0 = 1;", "const c{0} = array(c{1}, c{1}, c{1}, c{1});", 14),
        chained("struct S0 { a: f32 }", "struct S{0} {{ a: S{1}, b: S{1} }}", 40),
    ],
    ids=lambda source: ascii(source[-24:]),
)
def test_extreme_input_is_refused(source):
    assert refusal(source).line in (1, 2)


def test_long_flat_input_is_accepted():
    assert translate(in_main("n = n" + " + n" * 3000 + ";")).glsl.count(" + n") == 3000
    assert translate(in_main("if n < 0 {}" + " else if n > 0 {}" * 1500)).glsl.count("else") == 1500
    calls = translate(chained("fn f0() {}", "fn f{0}() {{ f{1}(); }}", 1500)).glsl
    assert re.findall(r"void f(\d+)", calls) == [str(i) for i in range(1501)]


def mutants(seed, count):
    """The tour, with a few tokens dropped, repeated or swapped for others, often of their kind."""
    rng = random.Random(seed)
    tokens = re.findall(r"//.*\n|\n|\d[\w.]*|\w+|[-+*/%&|^<>=!]+|\S", TOUR)
    words = [*filter(str.isidentifier, tokens), "vec3", "mat2x2h", "bool", "true", "modf", "é"]
    numbers = ["0", "-1", "32", "1e39", "0x", "1h", "4294967295u", "0x1p-2", "vec2()", "array(1)"]
    for _ in range(count):
        mutant = list(tokens)
        for _ in range(rng.choice([1, 1, 2, 4])):
            at = rng.randrange(len(mutant))
            alike = words + numbers * 9 if mutant[at][:1].isalnum() else [*"+-*/%&|<>=!.", "<<"]
            swaps = [*rng.choices(alike, k=5), rng.choice(tokens), "", mutant[at] * 2]
            mutant[at] = rng.choice(swaps)
        yield " ".join(mutant[: rng.randrange(len(mutant) * 20)])


def test_mutated_sources_give_a_result_or_a_located_error():
    causes = set()
    for source in mutants(seed=1, count=600):
        try:
            assert translate(source).glsl.startswith("#version 450\n")
        except WgslError as error:
            assert 1 <= error.line <= source.count("\n") + 1, source
            causes.add(re.sub(r"`.*`", "", error.message))
    assert len(causes) > 20  # the mutants get well past the parser

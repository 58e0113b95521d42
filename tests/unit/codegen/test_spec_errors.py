"""A mistake in a spec or a template is told at the author's own line, with a fix."""

import re

import pytest

import shaderloom as sl
from shaderloom.tools.cli import main

SPEC, WGSL, MACROS, PART, GLSL = "op.yaml", "op.wgsl.j2", "macros.j2", "part.j2", "op.glsl.j2"

# The loops make each rendered line's number differ from the author's.
FILES = {
    SPEC: """\
op: twice
inputs:
  x: R, C
outputs:
  y: R, C
attrs:
  by: {type: f32, default: 2.0}
kernels:
  plain:
    template: op.wgsl.j2
    axes:
      dtype: [f32]
      tile: [{threads: 32, items: 2}]
    when: C % tile.items == 0
    workgroup: tile.threads
    grid: ceil_div(R * C, tile.threads)
""",
    WGSL: """\
{% import "macros.j2" as m %}
// Doubles.
{% for i in range(9) %}
{% assert i < tile.threads, never_evaluated %}const c{{ i }} = {{ i }}u;
{% endfor %}
fn run(global: vec3u) {
  if global.x < params.y_size {
    var v = load_x(global.x);
    {{ m.scale("v") }}
    {% include "part.j2" %}
    store_y(global.x, v);
  }
}
""",
    MACROS: """\
{% macro scale(name) %}
let factor = params.by;
{{ name }} *= factor;
{% endmacro %}
""",
    PART: "v += 0.0;\nv -= 0.0;\n",
    GLSL: """\
// Doubles.
{% for i in range(9) %}
const uint c{{ i }} = {{ i }}u;
{% endfor %}
void run(uvec3 global) {
  if (global.x < params.y_size) {
    float v = load_x(global.x);
    store_y(global.x, v * params.by);
  }
}
""",
}

# Each row: the file, the text to change and what to, the line, part of the cause, part of the fix.
SCHEMA = [
    (SPEC, "inputs", "input", 2, "unknown field `input`", "`inputs`"),
    (SPEC, "op: twice", "name: twice", 1, "unknown field `name`", "`op`"),
    (SPEC, "workgroup:", "workgrup:", 15, "unknown field `workgrup`", "`workgroup`"),
    (SPEC, "type: f32", "type: float", 7, "cannot be 'float'", "`f32`"),
    (SPEC, "{type: f32, default: 2.0}", "2.0", 7, "cannot be 2.0", "default: 2.0"),
    (SPEC, "[f32]", "[]", 12, "`dtype` is empty", "at least one"),
    (SPEC, "  x: R", "\tx: R", 3, "not valid YAML", "indent with spaces"),
    (SPEC, "C % tile.items", "{{ C }} % 2", 14, "not valid YAML", "without {{ }}"),
    (SPEC, "x: R, C", "x: {shape: R, C}", 3, "unknown field `C`", "quotes"),
    (SPEC, "x: R, C", "x:", 3, "has no value", "a pattern"),
    (SPEC, "y: R, C", "y: R, D", 5, "`D` is not defined", "C, R"),
    (SPEC, "    when:", "    grid: 1\n    when:", 17, "twice, first on line 14", "remove"),
    (SPEC, "workgroup: tile.threads", "workgroup: [1, 2, 3, 4]", 15, "has 4 values", "at most 3"),
    (SPEC, "kernels:", "check: {tolerance: 1e-3}\nkernels:", 8, "a mapping", "{f32:"),
    (SPEC, "kernels:", "check: {ranges: {z: [0, 1]}}\nkernels:", 8, "`z` is neither", "by, x"),
    (SPEC, "kernels:", "check: {ranges: {x: [1]}}\nkernels:", 8, "has 1 value", "at least 2"),
    (SPEC, "kernels:", "check: {ranges: {x: [2, 1]}}\nkernels:", 8, "is empty", "[low, high]"),
    (SPEC, "kernels:", "check: {ranges: {x: [0, c]}}\nkernels:", 8, "`c` is not defined", "`C`"),
    (SPEC, "kernels:", "check: {cases: [{by: 1}]}\nkernels:", 8, "no shape for `x`", "add `x:"),
    (SPEC, "kernels:", "check: {cases: [{x: 2x3}]}\nkernels:", 8, "not a shape", "[2, 3]"),
]
EXPRESSIONS = [
    (SPEC, "[f32]", "[float32]", 12, "not a dtype", "`f32`"),
    (SPEC, "tile.items ==", "tile.item ==", 14, "has no `item`", "`items`"),
    (SPEC, "== 0", "== 0 && R > 1", 14, "not an expression", "`and`"),
    (SPEC, " == 0", "", 14, "bool is needed", "compare it"),
    (SPEC, "C % tile.items", "x", 14, "mixes the types", ".size"),
    (SPEC, "ceil_div(R * C, tile.threads)", "R / 32", 16, "int is needed", "`//`"),
    (SPEC, "ceil_div", "ceildiv", 16, "no function `ceildiv`", "`ceil_div`"),
    (SPEC, "items: 2", "items: 0", 14, "division by zero", "`exclude`"),
    (SPEC, "op.wgsl", "ob.wgsl", 10, "no template", "`op.wgsl.j2`"),
    (SPEC, "    workgroup: tile.threads\n", "", 9, "needs `workgroup`", "add `workgroup:`"),
]
JINJA = [
    (WGSL, "{% endfor %}\n", "", 3, "`for` is never closed", "{% endfor %}"),
    (WGSL, "{{ i }}u", "{{ C }}u", 4, "`C` is not known at build time", "params.NAME"),
    (WGSL, "{{ i }}u", "{{ tile.thread }}u", 4, "has no `thread`", "`threads`"),
    (WGSL, "{{ i }}u", "{{ tile }}u", 4, "cannot be printed", "threads, items"),
    (WGSL, "{{ i }}u", "{{ i | uper }}u", 4, "No filter named", "`upper`"),
    (WGSL, "part.j2", "prat.j2", 10, "no template `prat.j2`", "`part.j2`"),
    (WGSL, "m.scale", "m.scael", 9, "has no `scael`", "`scale`"),
    (MACROS, "{{ name }}", "{{ tile.items }}", 3, "does not see `tile`", "with context"),
    (MACROS, "{{ name }}", "{{ name }", 3, "unexpected '}'", "{{ }}"),
    (WGSL, "// Doubles.", "{% assert tile.items > 2, 'few: ' ~ tile.items %}", 2, "few: 2", "axes"),
    (MACROS, "{{ name }}", "{% assert name == 'w' %}w", 3, "assertion failed", "`exclude`"),
    (PART, "-= 0.0", "-= {{ dtpye }}", 2, "`dtpye` is not known", "`dtype`"),
]
WRAPPER = [
    (MACROS, "params.by", "params.bye", 2, "`params.bye` is not defined", "`by`"),
    (WGSL, "load_x", "load_xx", 8, "no `load_xx`", "`load_x`"),
    (WGSL, "store_y", "store_x", 11, "read-only", "update: true"),
    (WGSL, "global: vec3u", "globl: vec3u", 6, "cannot take `globl`", "`global`"),
    (WGSL, "load_x", "load_a", 8, "no `load_a`", "the operands are x, y"),
    (WGSL, "global: vec3u", "global: u32", 6, "is a vector, not u32", "`global: vec3u`"),
    (PART, "v -= 0.0", "workgroupBarrier()", 2, "as `global` differs", "out of the branch"),
]
NAGA = [
    (WGSL, "global.x < params.y_size", "params.C", 7, "not a boolean", "`!= 0u`"),
    (MACROS, "*= factor", "*= factr", 3, "`factr` is not defined", "`factor`"),
    (MACROS, "params.by;", "params.by", 2, "does not end", "add `;`"),
    (PART, "-= 0.0", "-= 1u", 2, "`u32` to `f32`", "f32(v)"),
    (WGSL, "{{ i }}u", "{{ i / 2 }}u", 4, "expected `;`", "`//`"),
    (WGSL, "params.y_size", "C", 7, "`C` is not defined", "params.C"),
    (WGSL, "params.y_size", "tile.threads", 7, "`tile` is not defined", "{{ tile.threads }}"),
    (WGSL, "params.y_size", "params.by", 7, "with u32 and f32", "f32(v)"),
    (WGSL, "var v", "float v", 8, "expected", "this is GLSL"),
    (WGSL, "load_x(global.x)", "x[global.x]", 8, "`x` is not defined", "load_x(index)"),
    (WGSL, "load_x(global.x)", "load_x(i32(global.x))", 8, "Argument 0", "u32 index"),
    (WGSL, "load_x(global.x)", "true ? 1.0 : 2.0", 8, 'found "?"', "select("),
    (WGSL, "load_x(global.x)", "sqr(1.0)", 8, "`sqr` is not defined", "`sqrt`"),
    (WGSL, "var v =", "var target = 1; var v =", 8, "reserved keyword", "rename"),
    (WGSL, "  }\n}", "  }", 6, "never closed", "add its `}`"),
    (WGSL, "// Doubles.", "fn main() {}", 2, "the toolkit writes `main`", "rename"),
]
SHADERC = [
    (GLSL, "v * params.by", "v * by", 8, "`by` is not defined", "params.by"),
    (GLSL, "global.x);", "global.x)", 7, "does not end", "add `;`"),
    (GLSL, "load_x(global.x)", "vec2(1.0)", 7, "cannot convert", "constructor"),
    (GLSL, "  }\n}", "  }", 5, "never closed", "add its `}`"),
]


def edited(*edits):
    files = dict(FILES)
    for name, old, new in edits:
        assert old in files[name]
        files[name] = files[name].replace(old, new, 1)
        if name == GLSL:
            files[SPEC] = files[SPEC].replace(WGSL, GLSL)
    return files


@pytest.fixture
def refusal(write_specs, tmp_path, monkeypatch):
    def build(files):
        monkeypatch.chdir(write_specs(files))
        with pytest.raises(sl.Error) as caught:
            sl.generate(".", tmp_path / "out")
        assert not (tmp_path / "out").exists()
        return str(caught.value)

    return build


@pytest.mark.parametrize("template", [WGSL, GLSL])
def test_the_unedited_files_build(write_specs, tmp_path, template):
    sl.generate(write_specs(edited((SPEC, WGSL, template))), tmp_path / "out")
    assert list(tmp_path.glob("out/shaders/twice/*.spv"))


@pytest.mark.parametrize(
    "row", SCHEMA + EXPRESSIONS + JINJA + WRAPPER + NAGA + SHADERC, ids=lambda row: row[4]
)
def test_a_mistake_has_its_place_cause_and_fix(refusal, row):
    name, old, new, line, cause, fix = row
    files = edited((name, old, new))
    head, excerpt, *rest = refusal(files).split("\n")
    assert head.startswith(f"{name}:{line}: ") and cause in head
    assert excerpt == f"    {line} | {files[name].splitlines()[line - 1].strip()}"
    assert rest[-1].startswith("  fix: ") and fix in rest[-1]
    assert len(rest) == 1 + (row not in SCHEMA), "one problem, which names its variant"
    assert row in SCHEMA or rest[0].startswith("  in variant twice_plain_")
    assert not re.search(r"\.(wgsl|glsl):\d|jinja2|pydantic|naga::|Scalar\(", head)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [("[sum, finnish]", "no step `finnish`"), ("[start, finish]", "must be neighbours")],
)
def test_repeated_steps_exist_and_are_neighbours(refusal, steps, cause):
    step = "{template: op.wgsl.j2, workgroup: 1, grid: 1}"
    spec = FILES[SPEC].partition("    template")[0] + (
        f"    repeat: {{times: R, steps: {steps}}}\n"
        f"    steps: {{start: {step}, sum: {step}, finish: {step}}}\n"
    )
    head = refusal(FILES | {SPEC: spec}).splitlines()[0]
    assert head.startswith("op.yaml:10: ") and cause in head


def test_a_member_of_a_family_has_no_each_kernel(refusal):
    family = "family: {twice: {each_kernel: {score: 1}}}"
    text = refusal(edited((SPEC, "op: twice", family)))
    assert text.startswith("op.yaml:1: ") and "put it beside `family`" in text


def test_every_mistake_in_a_spec_is_told_at_once(refusal):
    text = refusal(
        edited((SPEC, "tile.items ==", "tile.item =="), (SPEC, "ceil_div(R", "min(R, Q"))
    )
    text += refusal(edited((SPEC, "attrs", "atrs"), (SPEC, "when", "wen"), (SPEC, "[f32]", "[]")))
    assert {"6", "12", "14"} <= set(re.findall(r"op\.yaml:(\d+):", text))
    assert text.count("op.yaml:14:") == 2


def test_a_mistake_that_every_variant_shares_is_told_once(refusal):
    text = refusal(edited((SPEC, "[f32]", "[f32, f16]"), (MACROS, "*= factor", "*= factr")))
    assert text.count("macros.j2:3") == 1


def test_a_mistake_in_one_variant_names_that_one(refusal):
    branch = "{% if dtype == 'f16' %}\nv = oops;\n{% endif %}\nv -= 0.0;"
    text = refusal(edited((SPEC, "[f32]", "[f32, f16]"), (PART, "v -= 0.0;", branch)))
    assert text.startswith("part.j2:3: `oops`") and "in variant twice_plain_f16_32x2" in text


def test_the_command_prints_the_error_alone(write_specs, tmp_path, capsys):
    specs = write_specs(edited((SPEC, "inputs", "input")))
    assert main(["generate", str(specs), "-o", str(tmp_path / "out")]) == 1
    assert capsys.readouterr().err.splitlines()[0].endswith("op.yaml:2: unknown field `input`")

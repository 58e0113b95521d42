"""The WGSL that a template carries between `#wgsl` and `#endwgsl`."""

from pathlib import Path

import pytest

from shaderloom.codegen.errors import BuildError, Place
from shaderloom.codegen.shader.sections import functions_in, read_template

SECTION = """\
#wgsl
struct Pair { a: u32, b: vec2<u32> }
// Never called, though a local has its name.
fn unused(i: u32) -> f32 {
  return load_other(i);
}
fn inner(i: u32) -> Pair { return Pair(); }
fn outer(i: u32) -> vec4<f32> {
  let unused = inner(i);
  return load4_x(unused.a);
}
#endwgsl
"""
BODIES = {
    "wgsl": "fn run() {\n  store4_y(0u, outer(0u));\n}\n",
    "glsl": "void run() {\n  store4_y(0u, outer(0u));\n}\n",
}


def read(text, language="wgsl"):
    return read_template(text, language, lambda line: Place(Path("t"), line))


@pytest.mark.parametrize("language", BODIES)
def test_only_what_is_used_is_kept_and_it_keeps_its_lines(language):
    text = read(SECTION + BODIES[language], language)
    assert {"Pair", "load4_x", "store4_y"} <= text.names
    assert "load_other" not in text.names
    assert (text.place_of("load4_x").line, text.place_of("store4_y").line) == (10, 14)


def test_functions_are_listed_with_their_result_types():
    source = SECTION.replace("#wgsl", "").replace("#endwgsl", "fn none() {}")
    assert functions_in(source) == {
        "unused": "f32",
        "inner": "Pair",
        "outer": "vec4<f32>",
        "none": "",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#wgsl\n", "never closed"),
        ("#endwgsl\n", "out of place"),
        ("#wgsl\n#wgsl\n", "out of place"),
    ],
)
def test_marks_must_pair(text, message):
    with pytest.raises(BuildError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("line", "writes"),
    [
        ("let v = s_data[i];", False),
        ("return bitcast<vec2u>(s_data[f(i)]);", False),
        ("s_data[i] = 1.0;", True),
        ("s_data[i]++;", True),
        ("let p = &s_data[i];", True),
        ("let p = &(s_data[i]);", True),
        ("(s_data[i]) = 1.0;", True),
        ("let p = &s_data;", True),
    ],
)
def test_a_binding_is_read_only_where_nothing_could_write_it(line, writes):
    assert read(f"fn run() {{ {line} }}").may_write("s_data") == writes

"""Signed `%` in a user's WGSL. Left to wgpu, it is wrong on NVIDIA for a negative side."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.codegen.shader.raw.settings import Settings
from shaderloom.codegen.wgsl.lexer import without_comments
from shaderloom.tools.raw_program import RawProgram, read_shader

EDGES = [0, 1, -1, 3, -5, 768, -768, -769, 2**31 - 1, -(2**31)]
A, B = np.int32(list(itertools.product(EDGES, EDGES))).T

HELPERS = """
var<private> turn = 0;
fn next() -> i32 { turn++; return turn; }
fn cut(n: ptr<function, i32>, by: i32) { *n %= by; }
"""


def rem(a, b):
    return np.where(b, np.fmod(np.int64(a), np.where(b, b, 1)), 0)


#: Statements that leave their result in `r`, which starts as `a`.
CASES = [
    ("r = a % b;", rem(A, B)),
    ("r = a % 768;", rem(A, 768)),
    ("r = -769 % b;", rem(-769, B)),
    ("r = 1 + a % 768 * 2 % /* % */ b - 7 % -4;", rem(rem(A, 768) * 2, B) - 2),
    ("r = a % (b % 7) % 4;", rem(rem(A, rem(B, 7)), 4)),
    ("r = (vec2(a, b) % vec2(b, a)).y;", rem(B, A)),
    ("r = (vec3(a) % b).z + 0 * (a % vec4(b)).w;", rem(A, B)),
    ("r = (a % vec4(1, 2, 3, b)).w;", rem(A, B)),
    ("if(a)%2==-1{return-a // %\n%5;}", np.where(rem(A, 2) == -1, rem(-A, 5), A)),
    ("r %= b;", rem(A, B)),
    ("cut(&r, b);", rem(A, B)),
    ("var v = vec4(a); v %= b; v.y %= 5; v %= vec4(3); r = v.y;", rem(rem(rem(A, B), 5), 3)),
    ("for (var i = 0; i < 1; r %= b) { i++; }", rem(A, B)),
    ("var v = vec2(a); v[abs(b % 2)] %= b % 9; r = v[abs(b % 2)];", rem(A, rem(B, 9))),
    (  # Each index is worked out once, and before the right side.
        "var m = array(vec3(a), vec3(a)); m[turn][next()] %= next() + 5; r = m[0].y * 10 + turn;",
        rem(A, 7) * 10 + 2,
    ),
    ("const c = dot4I8Packed(0xffu, 13u) % 5; r = c + a % 2;", rem(A, 2) - 3),
]
EXPECTED = np.stack([expected for _, expected in CASES])
FUNCTION = "\n".join(
    [
        HELPERS,
        "fn compute(which: u32, a: i32, b: i32) -> i32 {\n  var r = a;",
        *(f"  if which == {which} {{ {text} }}" for which, (text, _) in enumerate(CASES)),
        "  return r;\n}\n",
    ]
)
RAW = """
@group(0) @binding(0) var<storage> a: array<i32>;
@group(0) @binding(1) var<storage> b: array<i32>;
@group(0) @binding(2) var<storage, read_write> y: array<i32>;
@compute @workgroup_size(100)
fn main(@builtin(global_invocation_id) id: vec3u) {
  y[id.y * 100 + id.x] = compute(id.y, a[id.x], b[id.x]);
}
"""
ELEMENT = """
fn element(i: u32) -> i32 {
  return compute(i / params.N, load_a(i % params.N), load_b(i % params.N));
}
"""
SPEC = f"""
op: remainders
inputs: {{a: N, b: N}}
outputs: {{y: "{len(CASES)}, N"}}
kernels:
  template: {{template: template.wgsl.j2, axes: {{dtype: [i32]}}}}
  raw: {{template: raw.wgsl, axes: {{dtype: [i32]}}, grid: [1, {len(CASES)}]}}
"""


@pytest.fixture(scope="module")
def library(build_library):
    files = {"template.wgsl.j2": FUNCTION + ELEMENT, "raw.wgsl": FUNCTION + RAW}
    return build_library({"remainders.yaml": SPEC, **files})


@pytest.mark.parametrize("kernel", ["template", "raw"])
def test_a_template(device, library, kernel):
    y = library.ops.remainders(device.tensor(A), device.tensor(B), variant=f"*_{kernel}_*")
    np.testing.assert_array_equal(y.numpy(), EXPECTED)


@pytest.mark.needs("shaderc")
def test_a_shader_with_no_spec(device):
    y = device.tensor(np.full(EXPECTED.shape, 12345, np.int32))
    sl.Shader(FUNCTION + RAW)(device.tensor(A), device.tensor(B), y, grid=(1, len(CASES)))
    np.testing.assert_array_equal(y.numpy(), EXPECTED)


def test_the_operator_never_reaches_wgpu(library):
    """Software drivers give the right answer either way."""
    (raw,) = Path(library.__file__).parent.glob("shaders/*/*_raw_*.wgsl")
    for wgsl in (
        raw.read_text(),
        RawProgram(read_shader(FUNCTION + RAW), Settings()).wgsl.decode(),
    ):
        assert re.findall(r"%=? ?\S+", without_comments(wgsl, "wgsl")) == [
            "% -4;",
            "% 5;",
        ]  # constants

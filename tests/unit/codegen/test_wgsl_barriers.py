"""A barrier that only some threads reach is refused, and no other is."""

import pytest

from shaderloom.codegen.wgsl import WgslError, translate

SHADER = """
var<workgroup> cell: u32;
fn wait(n: u32) { if n > 0u { workgroupBarrier(); } }
fn clear(p: ptr<function, u32>) { *p = 0u; }
fn one(n: u32) -> u32 { return 1u; }
@compute @workgroup_size(8)
fn main(@builtin(local_invocation_index) t: u32, @builtin(workgroup_id) g: vec3u) { BODY }
"""


def build(body):
    return translate(SHADER.replace("BODY", body.replace("SYNC", "workgroupBarrier();")))


@pytest.mark.parametrize(
    "body",
    [
        "if t < 4u { SYNC }",
        "if t < 4u {} else if g.x > 0u {} else { SYNC }",
        "let i = min(g.x * 8u + t, 99u); if i > 9u { return; } SYNC",
        "for (var i = t; i < 20u; i += 8u) { SYNC }",
        "for (var i = 0u; i < 9u; i++) { SYNC if i == t { break; } }",
        "for (var i = 0u; i < 9u; i++) { if i == t { return; } } SYNC",
        "switch t { case 0u: { SYNC } default: {} }",
        "wait(g.x); wait(t);",
        "if t == 0u { wait(1u); }",
    ],
)
def test_refused(body):
    with pytest.raises(WgslError, match="only some threads reach"):
        build(body)


@pytest.mark.parametrize(
    "body",
    [
        "if t < 4u { cell = t; } SYNC",
        "if g.x > 9u { return; } SYNC",
        "for (var i = t; i < 20u; i += 8u) {} for (var i = 0u; i < 4u; i++) { SYNC }",
        "for (var i = 0u; i < 9u; i++) { if i == t { break; } } SYNC",
        "switch t { case 0u: { break; } default: {} } SYNC",
        "var i = t; { i = 0u; } if i == 0u { SYNC }",
        "var i = t; clear(&i); if i == 0u { SYNC }",
        "{ let t = 1u; if t == 1u { SYNC } }",
        "cell = t; if workgroupUniformLoad(&cell) > 0u { SYNC }",
        "wait(one(t));",
        "SYNC if t > 0u { return; }",
    ],
)
def test_accepted(body):
    assert "barrier()" in build(body).glsl

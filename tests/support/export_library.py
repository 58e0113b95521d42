"""A library that is awkward on purpose: hostile names and text, and every feature of a spec."""

import json
from random import Random

DOC = 'Ends */ a comment, \\\nsplices `${lines}` "quotes" ??/ and é \u2028 \\'
COPY = "fn element(i: u32) -> f32 { return load_x(i); }"

SPECS = f"""
op: select
inputs: {{x: "..."}}
outputs: {{y: "..."}}
kernels: {{copy: {{template: copy.wgsl.j2}}}}
---
op: delete
doc: {json.dumps(DOC)}
inputs:
  new: {{shape: "..., I, 2", doc: {json.dumps(DOC)}, broadcast: true}}
  valueOf: {{shape: "..., e", optional: true, broadcast: true}}
outputs: {{this: "..., I"}}
attrs:
  default: {{type: enum, values: [auto, "NULL", int], default: int, doc: {json.dumps(DOC)}}}
  Default: {{type: f32, default: -.inf}}
  constructor: {{type: bool, max_length: 3, default: [true]}}
  launch: {{type: f32, length: 2, default: 0.1, min: -5, max: 5}}
  call: {{type: i32, min: -9}}
assert:
  - {{that: I != 13, else: {json.dumps(DOC)}}}
kernels:
  r:
    template: delete.wgsl.j2
    params: {{r: "len([c for c in constructor if c]) + e", shift: {{value: call // 4, type: i32}}}}
    specialize: [default, Default, shift]
---
op: flat
inputs: {{x: "..."}}
outputs: {{y: x.size}}
view: x
---
op: pad_rows
inputs: {{x: "R, C"}}
outputs: {{y: "R, round_up(C, to)"}}
attrs: {{to: {{type: u32, min: 1}}, fill: {{type: f32, default: 0}}}}
kernels: {{pad: {{template: pad.wgsl.j2}}}}
---
op: project
inputs:
  x: N, C, H, W
  w: {{shape: "R, C", layout: row_major}}
  v: {{shape: "R, C", layout: row_major}}
outputs: {{y: "N, C, H, W"}}
prefer: channels_last
kernels:
  two:
    axes: {{layout: [channels_last, texture_channels], unit: [4, 8]}}
    tune: {{unit: [16]}}
    score: -(round_up(C, unit) - C) / H + unit / 100
    prepack: {{w: {{op: pad_rows, attrs: {{to: unit, fill: 0.5 * N}}}}, v: flat}}
    layouts: {{w: texture_width}}
    scratch: {{partial: "N * C, H * W"}}
    steps:
      first: {{template: first.wgsl.j2, writes: partial}}
      second: {{template: second.wgsl.j2, writes: y}}
---
op: join
inputs: {{xs: {{shape: "...", variadic: true}}}}
outputs: {{y: "sum([x.size for x in xs])"}}
kernels:
  each:
    template: join.wgsl.j2
    for: item in xs
    params: {{start: "sum([x.size for x in xs[:index]])"}}
    workgroup: 8
    grid: ceil_div(item.size, 8)
---
op: count_up
inputs: {{x: N}}
outputs: {{y: N}}
attrs: {{turns: i32}}
kernels:
  loop:
    scratch: {{between: N}}
    repeat: {{times: turns * turns // turns, steps: [there, back]}}
    steps:
      first: {{template: copy.wgsl.j2, writes: y}}
      there: {{template: there.wgsl.j2, writes: between}}
      back: {{template: back.wgsl.j2, writes: y, params: {{turn: index + 1}}}}
      last: {{template: copy.wgsl.j2, writes: between}}
---
op: bump
inputs: {{x: {{shape: "...", update: true}}}}
attrs: {{by: f32, twice: {{type: bool, default: false}}}}
kernels:
  raw:
    template: bump.comp
    bindings: {{xs: x}}
    block: {{count: x.size, sizes: x.shape}}
    constants: {{TWICE: twice}}
    workgroup: 32
    grid: ceil_div(x.size, workgroup.x)
    wgsl: true
---
op: reverse
inputs: {{x: N}}
outputs: {{y: "max(N, 1)"}}
kernels:
  held: {{template: held.wgsl.j2, specialize: N, workgroup: 1, grid: 1}}
---
extends: relu
kernels:
  mine:
    template: copy.wgsl.j2
    when: x.size % 3 == 0 and device.vendor != 'arm'
"""

FILES = {
    "specs.yaml": SPECS,
    "copy.wgsl.j2": "// A `backtick`, ${this} and a \\ backslash.\n" + COPY,
    "delete.wgsl.j2": """
        fn element(i: u32) -> f32 {
          let flags = params.r + params.default + params.constructor[1] + u32(params.shift);
          return load_new(2u * i) + max(params.Default, params.launch.y) + f32(flags);
        }
    """,
    "pad.wgsl.j2": """
        fn element(at: vec4u) -> f32 {
          return select(params.fill, load_x_at(min(at, params.x_dims - 1u)), at.w < params.C);
        }
    """,
    "first.wgsl.j2": """
        fn element(i: u32) -> f32 { return load_x(i) * load4_w(0u).z + load_v(0u); }
    """,
    "second.wgsl.j2": "fn element(i: u32) -> f32 { return load_partial(i); }",
    "there.wgsl.j2": "fn element(i: u32) -> f32 { return 2.0 * load_y(i); }",
    "back.wgsl.j2": "fn element(i: u32) -> f32 { return load_between(i) + f32(params.turn); }",
    "join.wgsl.j2": """
        fn run(global: vec3u) {
          if global.x < params.item_size { store_y(params.start + global.x, load_item(global.x)); }
        }
    """,
    "held.wgsl.j2": """
        var<workgroup> held: array<f32, params.N>;
        fn run(global: vec3u) {
          for (var i = 0u; i < params.N; i++) { held[i] = load_x(i); }
          for (var i = 0u; i < params.N; i++) { store_y(i, held[params.N - 1u - i]); }
        }
    """,
    "bump.comp": """
        #version 450
        layout(local_size_x_id = 7) in;
        layout(constant_id = 2) const bool TWICE = false;
        layout(binding = 4) buffer X { float xs[]; };
        layout(push_constant) uniform Push { uint count; float by; uvec4 sizes; };
        void main() {
          uint i = gl_GlobalInvocationID.x;
          if (i < count) xs[i] += (TWICE ? 2.0 * by : by) + 0.0 * float(sizes.x);
        }
    """,
}

# For each type, how to make one. A capital stands for a part of that type: Int, Float, Bool, List.
# `#` keeps the names of nested loops apart.
_FORMS = {
    "I": [
        *["($I // $I)", "($I % $I)", "ceil_div($I, $I)", "round_up($I, $I)"] * 2,
        *["($I + $I)", "($I - $I)", "($I - ($I - $I))", "($I * $I)", "(-$I)", "(- -$I)", "abs($I)"],
        *["min($I, $I)", "max($I, $B, $I)", "min($L)", "max($L)", "sum($L)", "len($L)", "$L[$I]"],
        *["int($F)", "($I if $B else $I)", "($B + $B)", "($B * $I)", "prod($L[:2])", "$L[-1]"],
        *["($I & $I)", "($I | $B)", "($I ^ $I)", "(~$I)", "($I >> $I % 70)", "($I << $I % 8)"],
        *["(2 ** ($I % 12))", "log2(abs($I) + (b > 0))"],
        "((a << b % 50) % 1009)",
        "(a * 36028797018963971 % 1009 if -200 < a < 200 else b)",
    ],
    "F": [
        *["($I / $I)", "($F / $F)", "($F * $I)", "($F + $B)", "($F - $F)", "sqrt($F)", "float($I)"],
        *["min($F, $I)", "max($F, $F)", "abs($F)", "($F if $B else $I)", "[$F, $I][$B]"],
    ],
    "B": [
        *["($I < $I)", "($I <= $F)", "($I == $I)", "($B != $B)", "($I > $I >= $I)", "(not $B)"],
        *["($B and $B)", "($B or $B and $B)", "($I in $L)", "($F not in $L)", "($L == $L)"],
        *[
            "($L != [])",
            "any([k# > $I for k# in items])",
            "all([$B or k# for k# in [flag, a < 0]])",
        ],
    ],
    "L": [
        *["$L[$I:]", "$L[:$I]", "$L[$I:$I]", "($L + $L)", "[$I, $I, $B + 0]", "sorted($L)"],
        *["range($I % 70)", "range($I, $I, $I)", "($L if $B else [])", "nchw(x.shape + [2])"],
        *["[n % b - a for n in items if n != b if n < 9]", "strides(x.shape)"],
        "[sum([p // q for q in items]) for p in x.shape]",
        *["texels(x.shape, 'texture_channels')", "broadcast_runs([1] + x.shape[1:], x.shape)"],
    ],
}
_LEAVES = {
    "I": ["a", "a", "b", "b", "(a - 3)", "x.rank", "(b + 2)", "device.subgroup_size"],
    "F": ["f", "(f + 0.5)", "(a * 0.25)"],
    "B": ["flag", "(a < 0)", "(mode == 'up')", "('f16' in device.features)"],
    "L": ["items", "x.shape", "[a, -4, b]", "device.matrix_sizes"],
}


def _expression(random, kind, depth):
    if not depth or random.random() < 0.1:
        return random.choice(_LEAVES[kind])
    first, *parts = random.choice(_FORMS[kind]).replace("#", str(depth)).split("$")
    return first + "".join(_expression(random, p[0], depth - 1) + p[1:] for p in parts)


def formulas(count):
    """An op with a kernel for each of some random rules, whose values all reach the params."""
    random, kernels = Random(9), {}
    for index in range(count):
        kernels[f"k{index}"] = {
            "template": "formula.wgsl.j2",
            "when": f"{_expression(random, 'B', 2)} or a % 2 == 0",
            "score": _expression(random, "F", 2),
            "params": {
                "whole": {"value": _expression(random, "I", 3), "type": "i32"},
                "real": {"value": f"0.0 + {_expression(random, 'F', 2)}", "type": "f32"},
                "listed": {"value": _expression(random, "L", 2), "type": "i32", "max_length": 16},
            },
        }
    for index, text in enumerate(["a << b", "a >> b", "a ** b", "log2(a)", "(a << b) % 1009"]):
        params = {"whole": {"value": text, "type": "i32"}, "real": "f", "listed": "items"}
        kernels[f"k{index}"] |= {"when": "True", "params": params}  # these meet each limit
    attrs = {"a": "i32", "b": "i32", "f": "f32", "flag": "bool"}
    attrs |= {"items": {"type": "i32", "max_length": 5}}
    attrs |= {"mode": {"type": "enum", "values": ["up", "down"]}}
    spec = {"op": "formula", "inputs": {"x": "..."}, "outputs": {"y": "3"}, "attrs": attrs}
    return {
        "formula.yaml": json.dumps(spec | {"kernels": kernels}, indent=1),
        "formula.wgsl.j2": """
            fn element(i: u32) -> f32 { return params.real + f32(params.whole + params.listed[i]); }
        """,
    }

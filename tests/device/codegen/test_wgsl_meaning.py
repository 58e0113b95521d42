"""WGSL means what its specification says, however it reaches the device."""

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.codegen.shader.raw.settings import Settings
from shaderloom.tools.raw_program import RawProgram, read_shader

pytestmark = pytest.mark.needs("shaderc")

THREADS = 8
DECLARATIONS = """
diagnostic(off, derivative_uniformity);
alias Count = atomic<u32>;
struct Pair { a: i32, b: vec2f }
struct Tally { total: Count, bins: array<array<Count, 3>, 2>, pairs: array<Pair, 9> }
const_assert LATER == 4;
const LATER = 2 * 2;
const ONE_BITS = bitcast<u32>(1.0f);
@id(9) override slots: u32 = 5;
var<private> kept: array<Pair, 2>;
var<workgroup> tally: Tally; var<workgroup> sized: array<i32, slots>;
var<workgroup> flag: i32;

fn twice(p: ptr<function, i32>) { *p *= 2; }
fn bump(p: ptr<private, array<Pair, 2>>) { (*p)[1].a++; }
fn first_above(n: i32) -> i32 { var k = 1; loop { if k > n { return k; } k *= 2; } }
fn halved(n: i32) -> Pair {
  if n < 0 { return Pair(); }
  else { for (var k = n; ; k /= 2) { if k < 2 { return Pair(k, vec2f()); } } }
}
"""
#: By name, statements that set `r`, and what they give. `t` is the thread, and `one` is 1.
CASES = {
    "a local": ("for (var k = 0; k < 3; k++) { var s: i32; s += 5; r = r * 10 + s; }", 555),
    "locals of any type": (
        "for (var k = 0; k < 3; k++) { var<function> p: Pair; var v: array<vec2<i32>,\n2>;"
        "p.a++; v[one].y++; for (var j: i32; j < 2; j++) { r += p.a + v[1].y; } }",
        12,
    ),
    "a private variable": ("bump(&kept); r = kept[1].a + kept[0].a + i32(kept[one].b.y);", 1),
    "workgroup memory": (
        "r = tally.pairs[t + 1].a + sized[t % slots] + flag; workgroupBarrier();"
        "tally.pairs[t + 1].a = 7; if t < slots { sized[t] = 7; } if t == 0 { flag = 7; }",
        0,
    ),
    "workgroup atomics": (
        "atomicAdd(&tally.total, 1u); atomicAdd(&tally.bins[1][2], 2u); workgroupBarrier();"
        "r = i32(atomicLoad(&tally.total) + atomicLoad(&tally.bins[1][2]));",
        3 * THREADS,
    ),
    "every atomic": (
        "let p = &tally.bins[0][one]; if t == 0 { atomicStore(p, 12u); atomicSub(p, 1u);"
        "atomicMax(p, 14u); atomicMin(p, 13u); atomicAnd(p, 7u); atomicOr(p, 8u); atomicXor(p, 3u);"
        "let old = atomicExchange(p, 1u);"
        "while !atomicCompareExchangeWeak(p, 1u, old).exchanged {} }"
        "storageBarrier(); workgroupBarrier();"
        "r = i32(atomicLoad(p)) + workgroupUniformLoad(&flag);",
        14 + 7,
    ),
    "a remainder": ("r = -7 * one % 4;", -3),
    "operators that WGSL wants in brackets": (
        "r = -7 * one % 4 & 6 | one << 1u + t / 8u << 2u ^ 3; if r < 0 || r > 0 && t < 8 { r++; }",
        (-3 & 6 | 1 << 1 << 2 ^ 3) + 1,
    ),
    "pointers": ("r = 3; let p = &r; twice(p); *p += 1; twice(&r);", 14),
    "a loop that returns": ("r = first_above(5 * one) + halved(9 * one).a;", 9),
    "statements": (
        "loop { if r == 1 { continue; } continuing { r++; break if r > 3; } }"
        "switch r { case 1, 4: { r <<= 2; } default: { r = 0; } } while r > 14 { r--; }"
        "{ let r = 0; _ = r; } r |= 1; r ^= 2; r &= 0xff; r >>= 1; r /= one; r %= 100; r -= 1;",
        5,
    ),
    "a local called main": ("let main = 4; r = main * one;", 4),
    "matrices": (
        "let m = mat2x2f(1, 2, 3, f32(one)); r = i32(determinant(m) + (transpose(m) * m[one]).x);",
        0,
    ),
    "bits": (
        "let u = u32(one); r = i32(countOneBits(ONE_BITS * u) + extractBits(0xab0u * u, 4, 4)"
        "+ firstLeadingBit(reverseBits(u)) + dot4U8Packed(pack4xU8(vec4u(u)), 0x01020304u))"
        "+ unpack4xI8(pack4xI8Clamp(vec4i(-300 * one))).y;",
        7 + 11 + 31 + 10 - 128,
    ),
    "numbers": (
        "let x = 2.5 * f32(one); r = i32(round(x) + 4 * modf(x).fract + ldexp(x, 1) + sign(x)"
        "+ unpack2x16float(pack2x16float(vec2f(quantizeToF16(x)))).y * 2) + frexp(x).exp;",
        2 + 2 + 5 + 1 + 5 + 2,
    ),
}
HALVES = {
    "halves to a word": ("r = i32(bitcast<u32>(vec2<f16>(f16(one), 2.0)));", 0x40003C00),
    "a word to halves": ("r = i32(bitcast<vec2h>(0x45004400 * one).y);", 5),
    "four halves": (
        "r = bitcast<vec2i>(bitcast<vec4h>(vec2u(0u, 0x7c000001u * u32(one)))).y;",
        0x7C000001,
    ),
    "constant halves": ("const c = bitcast<i32>(vec2h(1, 0)); r = c;", 0x3C00),
}
# Four threads are in one subgroup on any device, and they alone take part.
SUBGROUPS = {
    name: (f"if t < 4 {{ {text} }} else {{ r = {wanted}; }}", wanted)
    for name, text, wanted in [
        ("elect", "r = subgroupAdd(i32(subgroupElect()) * i32(t + 5));", 5),
        ("reductions", "r = subgroupMul(2) + subgroupMax(i32(t)) + subgroupMin(one);", 20),
        ("bit reductions", "r = i32(subgroupOr(t) + subgroupAnd(t + 4) + subgroupXor(t));", 7),
        ("scans", "r = subgroupInclusiveAdd(one) - subgroupExclusiveAdd(one);", 1),
        ("product scans", "r = subgroupInclusiveMul(2) / subgroupExclusiveMul(2);", 2),
        ("shuffles", "r = i32(subgroupShuffle(t, 2u) + (subgroupShuffleXor(t, 1u) ^ t));", 3),
        (
            "relative shuffles",
            "let v = subgroupShuffleUp(t, 1u) + subgroupShuffleDown(t, 1u);"
            "r = i32(subgroupBroadcast(v, 2u) + subgroupBroadcastFirst(t));",
            4,
        ),
        (
            "votes",
            "r = i32(subgroupBallot(t > 1).x) + i32(subgroupAny(t > 2) && subgroupAll(t < 4));",
            13,
        ),
        (
            "quads",
            "r = i32((quadSwapX(t) ^ t) + (quadSwapY(t) ^ t) + (quadSwapDiagonal(t) ^ t)"
            "+ quadBroadcast(t, 3u));",
            9,
        ),
    ]
}
GROUPS = {"plain": CASES, "f16": HALVES, "subgroups": SUBGROUPS}


def source(group, store):
    """A function `cases` that stores the result of each, for one thread of one workgroup."""
    blocks = [
        f"{{ var r = 0; {text} {store.format(f'({n}u * 4u + group) * {THREADS}u + t')} }}"
        for n, (text, _) in enumerate(GROUPS[group].values())
    ]
    head = DECLARATIONS if group == "plain" else f"enable {group};"
    return "\n".join([head, "fn cases(group: u32, t: u32, one: i32) {", *blocks, "}\n"])


def raw(group):
    return (
        source(group, "y[{}] = r;")
        + f"""
        @group(0) @binding(0) var<storage> x: array<i32>;
        @group(0) @binding(1) var<storage, read_write> y: array<i32>;
        @compute @workgroup_size({THREADS})
        fn fill(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_id) at: vec3u) {{
          let main = x[0];
          cases(id.x, at.x, main);
        }}"""
    )


@pytest.fixture(scope="module")
def library(build_library):
    files = {}
    for group, cases in GROUPS.items():
        files[f"{group}.wgsl"] = raw(group)
        files[f"{group}.wgsl.j2"] = source(group, "store_y({}, r);") + (
            "fn run(group: vec3u, local: vec3u) { cases(group.x, local.x, load_x(0u)); }"
        )
        files[f"{group}.yaml"] = f"""
            op: use_{group}
            inputs: {{x: "1"}}
            outputs: {{y: "{len(cases)}, {4 * THREADS}"}}
            kernels:
              raw: {{template: {group}.wgsl, axes: {{dtype: [i32]}}, grid: 4}}
              template:
                template: {group}.wgsl.j2
                axes: {{dtype: [i32]}}
                workgroup: {THREADS}
                grid: 4
        """
    return build_library(files)


@pytest.mark.parametrize("way", ["template", "raw", "no spec"])
@pytest.mark.parametrize("group", GROUPS)
def test_each_feature_of_the_subset(library, device, group, way):
    if group != "plain" and group not in device.info.features:
        pytest.skip(f"the device lacks {group}")
    cases, x = GROUPS[group], device.tensor([1])
    if way == "no spec":
        y = device.tensor(np.full((len(cases), 4 * THREADS), -1, np.int32))
        sl.Shader(raw(group))(x, y, grid=4)
    else:
        y = getattr(library.ops, f"use_{group}")(x, variant=f"*_{way}_*")
    found = {name: set(row.tolist()) for name, row in zip(cases, y.numpy(), strict=True)}
    assert found == {name: {wanted} for name, (_, wanted) in cases.items()}


def test_every_input_of_the_entry_point(build_library, device):
    if "subgroups" not in device.info.features:
        pytest.skip("the device lacks subgroups")
    library = build_library({
        "ids.yaml": """
            op: ids
            inputs: {x: "1"}
            outputs: {y: "8, 4"}
            kernels: {raw: {template: ids.wgsl, axes: {dtype: [i32]}, grid: 2}}
        """,
        "ids.wgsl": """
            struct In {
              @builtin(local_invocation_index) index: u32,
              @builtin(workgroup_id) group: vec3u,
            }
            @group(0) @binding(0) var<storage, read_write> y: array<vec4i>;
            var<workgroup> main: u32;
            @compute @workgroup_size(4) fn ids(
              in: In,
              @builtin(local_invocation_id) local: vec3u,
              @builtin(global_invocation_id) global: vec3u,
              @builtin(num_workgroups) groups: vec3u,
              @builtin(subgroup_size) size: u32,
              @builtin(subgroup_invocation_id) lane: u32,
              @builtin(subgroup_id) subgroup: u32,
              @builtin(num_subgroups) subgroups: u32,
            ) {
              let place = in.group.x * 4 + in.index + main;
              let gap = subgroup * size + lane - local.x;
              y[global.x] = vec4i(vec4u(place, gap, groups.x, subgroups));
            }
        """,
    })  # fmt: skip
    assert library.ops.ids(device.tensor([1])).numpy().tolist() == [[n, 0, 2, 1] for n in range(8)]


OUTSIDE_THE_SUBSET = """
@group(0) @binding(0) var<storage, read_write> y: array<i32>;
@group(0) @binding(1) var image: texture_3d<i32>;
var<workgroup> count: atomic<i32>;
struct Padded { a: i32, @align(16) b: i32 }
fn texel(from_: texture_3d<i32>, x: i32) -> i32 { return textureLoad(from_, vec3i(x, 0, 0), 0).x; }
@fragment fn shade(@builtin(position) at: vec4f) -> @location(0) vec4f { return dpdx(at); }
@compute @workgroup_size(4) fn main(@builtin(local_invocation_index) t: u32) {
  let counter: ptr<workgroup, atomic<i32>> = &count;
  let own: ptr<storage, i32, read_write> = &y[t];
  atomicAdd(counter, 1);
  if t < 9 { workgroupBarrier(); textureBarrier(); }
  for (var k = 0; k < 2; k++) { var p: Padded; p.b++; *own += p.b; }
  *own = *own % 4 + 10 * atomicLoad(counter) + texel(image, i32(t)) + 1000 * i32(arrayLength(&y));
}"""


def test_wgpu_runs_more_than_the_subset_with_the_same_guarantees(device):
    y = device.tensor([-9, -9, -9])
    image = device.tensor(np.full((4, 1, 2), 100, np.int32), layout="texture_channels")
    shader = sl.Shader(OUTSIDE_THE_SUBSET)
    if device.info.backend == "vulkan":
        with pytest.raises(sl.Error, match="<shader>:12: `textureBarrier` is only run by wgpu"):
            shader(y, image, grid=3)
        return
    shader(y, image, grid=1)
    assert y.numpy().tolist() == [3137, 3137, 3037]
    # Software drivers give the right remainder either way.
    assert b"%" not in RawProgram(read_shader(OUTSIDE_THE_SUBSET), Settings()).wgsl


OVERRIDE = """
@group(0) @binding(0) var<storage, read_write> y: array<i32>;
override n: i32;
override threads: u32;
override unused: f32;
@compute @workgroup_size(threads) fn main() { y[0] = n; }
"""


def test_an_override_with_no_value_is_refused(device):
    y, shader = device.tensor([0]), sl.Shader(OVERRIDE)
    with pytest.raises(sl.Error, match="<shader>:3: the override `n` has no value"):
        shader(y, grid=1, constants={"threads": 1})
    with pytest.raises(sl.Error, match="<shader>:4: the override `threads` has no value"):
        shader(y, grid=1, constants={"n": 1})
    shader(y, grid=1, constants={"n": 7, "threads": 1})
    assert y.numpy().tolist() == [7]


@pytest.mark.parametrize(
    ("kernel", "wanted"),
    [
        ("template: raw.wgsl, grid: 1, workgroup: 1", "raw.wgsl:2: the override `n` has no"),
        ("template: raw.wgsl, grid: 1, constants: {n: 1}", "raw.wgsl:3: the override `threads`"),
        ("template: unset.wgsl.j2", "unset.wgsl.j2:1: the override `n` has no value"),
        ("template: bound.wgsl.j2", "bound.wgsl.j2:1: the toolkit declares a template's bindings"),
        ("template: bound.glsl.j2", "bound.glsl.j2:1: the toolkit declares a template's bindings"),
    ],
)
def test_what_no_dispatch_would_set_is_a_build_error(build_library, kernel, wanted):
    element = "fn element(i: u32) -> i32 { return n; }"
    files = {
        "op.yaml": "op: fill\ninputs: {x: N}\noutputs: {y: N}\n"
        f"kernels: {{one: {{{kernel}, axes: {{dtype: [i32]}}}}}}",
        "raw.wgsl": OVERRIDE,
        "unset.wgsl.j2": f"@id(9) override n: i32;\n{element}",
        "bound.wgsl.j2": f"@group(0) @binding(9) var<storage> n: i32;\n{element}",
        "bound.glsl.j2": "layout(binding = 9) buffer B { int n; };\n"
        "int element(uint i) { return n; }",
    }
    with pytest.raises(sl.Error, match=wanted):
        build_library(files)

"""WGSL for testing the translator: a tour of the subset, and random well-typed programs."""

import random
from typing import NamedTuple

import numpy as np

TOUR = """\
// A tour of the subset.
enable f16;
enable subgroups;
diagnostic(off, subgroup_uniformity);

alias Pair = vec2<u32>;
const TILE = 4;
const WEIGHTS = array(0.25, 0.5, 1, sqrt(2.0));
const_assert TILE * 2 == 8;
@id(0) override THREADS: u32 = 8;
@id(1) override GAIN = 1.5;

struct Params { count: u32, scale: f32, shape: vec3u, max: i32, strides: array<vec4<u32>, 2> }
struct Counters { hits: atomic<u32>, rest: array<atomic<i32>> }
struct Item { key: i32, parts: array<vec2f, 2> }

@group(0) @binding(0) var<storage> x_data: array<f16>;
@group(0) @binding(1) var<storage, read_write> output: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> counters: Counters;
@group(0) @binding(3) var<uniform> params: Params;
@group(0) @binding(4) var source: texture_3d<f32>;
@group(0) @binding(5) var sink: texture_storage_3d<rgba16float, write>;

var<workgroup> tile: array<array<f32, TILE + 1>, TILE>;
var<workgroup> partial: array<f32, THREADS>;
var<workgroup> chosen: Item;
var<private> calls: u32;

@compute @workgroup_size(THREADS, 2)
fn start(@builtin(global_invocation_id) id: vec3u, @builtin(subgroup_invocation_id) lane: u32) {
  // Gather.
  var sum = vec4f();
  var large: array<Item, 100>;
  for (var i = 0u; i < min(params.count, arrayLength(&x_data)); i++) {
    let i = i / params.shape.x + (i >> lane) % 3;
    sum += f32(x_data[i]) * WEIGHTS[i & 3] * GAIN;
  }
  let cell = &tile[id.y][id.x % TILE];
  *cell = subgroupAdd(sum.x) + subgroupShuffleXor(sum.y, 1) + f32(subgroupMax(x_data[0]));
  partial[lane] %= 2;
  large[next()].key /= params.max;
  workgroupBarrier();
  let item = workgroupUniformLoad(&chosen);
  var n = item.key;
  loop {
    let step = n % 5;
    if step == 2 { continue; } else if step > 3 { break; } else { halve(&n); }
    continuing {
      n -= step + 1;
      break if n < -9;
    }
  }
  switch n {
    case 0, 1: { n = i32(sum.w); }
    case 2, default { n = select(n, -n, (n < 0) & (lane > 1)); }
  }
  while n > 3 { n >>= 1; }
  _ = atomicCompareExchangeWeak(&counters.hits, 0, next()).exchanged;
  atomicSub(&counters.rest[n], countLeadingZeros(n) + dot4I8Packed(lane, 0xff01));
  storageBarrier();
  let turn = mat2x2(0, 1, -1, 0) * transpose(mat2x2f(sum.xy, sum.zw));
  let words: Pair = bitcast<Pair>(vec4h(sum));
  let texel = textureLoad(source, min(id, textureDimensions(source) - 1), 0);
  textureStore(sink, id, select(texel, sum, (texel < sum) | !vec4(n == 1)));
  let limited = clamp(sum.z, 0, params.scale);
  output[id.x] = vec4(turn * vec2f(words), round(frexp(sum.x).fract), limited);
}

// Counts its calls.
fn next() -> u32 {
  calls++;
  return calls;
}

fn halve(n: ptr<function, i32>) { *n /= 2; }
"""

# Sums and products of these floats are exact, so fusing or reordering them changes nothing.
_SMALL = [0.0, 0.5, -0.5, 1.0, -1.0, 1.5, -1.5, 2.0, 2.5, -2.5, 3.0, -3.5, 7.0, -8.0]
EDGES = {
    "i32": [0, 1, -1, 2, -2, 5, -5, 31, 32, 33, 768, -769, 2**31 - 1, -(2**31), 1 - 2**31],
    "u32": [0, 1, 2, 3, 7, 31, 32, 33, 255, 0x80FF7F01, 2**31 - 1, 2**31, 2**32 - 1],
    "f32": _SMALL,
    "f16": _SMALL,
    "bool": [False, True],
    "huge": [3e9, -3e9, 5e9, 2.0**31, -(2.0**31), 2.0**32, 2.0**31 - 128, 1e38, -1e38, -0.75],
}
_DTYPES = {"i32": "<i4", "u32": "<u4", "f32": "<f4", "f16": "<f4", "bool": "<u4", "huge": "<f4"}
_SUFFIXES = {"i32": "i", "u32": "u", "f32": "f", "f16": "h"}
_COMPARISONS = ["==", "!=", "<", "<=", ">", ">="]
_BIT_FUNCTIONS = [
    *("countOneBits", "countLeadingZeros", "countTrailingZeros"),
    *("firstLeadingBit", "firstTrailingBit", "reverseBits", "abs"),
]
# Each is taken in GLSL, or hides something in WGSL.
_AWKWARD_NAMES = ["x", "x_1", "input", "input_", "float", "gl_x", "a__b", "mix", "bump", "wgsl_div"]


class Type(NamedTuple):
    scalar: str
    count: int = 1

    def __str__(self):
        return self.scalar if self.count == 1 else f"vec{self.count}<{self.scalar}>"


#: Every program reads these variables, each from four words of its invocation's row.
INPUTS = [(f"{kind}_{letter}", kind) for kind in EDGES for letter in "ab"]


def random_rows(seed, count):
    rng = np.random.default_rng(seed)
    columns = [rng.choice(np.array(EDGES[kind], _DTYPES[kind]), (count, 4)) for _, kind in INPUTS]
    return np.concatenate([column.view("<u4") for column in columns], axis=1)


def load_inputs(f16=True):
    loads = {"bool": "{} != vec4u()", "f16": "vec4h(bitcast<vec4f>({}))", "u32": "{}"}
    loads |= {"i32": "bitcast<vec4i>({})"}
    words = [f"source[id * {len(INPUTS)}u + {at}u]" for at in range(len(INPUTS))]
    return [
        f"let {name} = {loads.get(kind, 'bitcast<vec4f>({})').format(word)};"
        for (name, kind), word in zip(INPUTS, words, strict=True)
        if f16 or kind != "f16"
    ]


def constant_inputs(row):
    """One row, as constants in place of loads."""
    lines = []
    for (name, kind), words in zip(INPUTS, row.reshape(-1, 4), strict=True):
        values = ", ".join(map(repr, words.view(_DTYPES[kind]).tolist()))
        value = f"vec4<{kind.replace('huge', 'f32')}>({values})"
        lines.append(
            f"const {name} = {f'vec4u({values}) != vec4u()' if kind == 'bool' else value};"
        )
    return lines


def shader(lines, outputs, declarations=""):
    """Each invocation runs `lines`, which fill `sink[at]` to `sink[at + outputs - 1]`."""
    body = "\n  ".join(lines)
    text = f"""
@group(0) @binding(0) var<storage> source: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> sink: array<vec4u>;
{declarations}
@compute @workgroup_size(16)
fn main(@builtin(global_invocation_id) global: vec3u) {{
  let id = global.x;
  let at = id * {outputs}u;
  {body}
}}
"""
    return f"enable f16;{text}" if "f16" in text or "vec4h" in text else text


def store(slot, type_, expression):
    """Write any scalar or vector as four words. Floats go as the bits of an f32."""
    words = Type("u32", type_.count)
    value = f"{words}({expression})"
    if type_.scalar in ("f32", "f16"):
        value = f"bitcast<{words}>({Type('f32', type_.count)}({expression}))"
    return f"sink[at + {slot}u] = vec4u({value}{', 0' * (4 - type_.count)});"


class Expressions:
    """Random expressions whose value WGSL defines exactly. Each reads at least one input."""

    def __init__(self, seed, f16=True):
        self.rng = random.Random(seed)
        self.floats = ["f32", "f16"] if f16 else ["f32"]
        self.numbers = ["i32", "u32", "i32", "u32", *self.floats]

    def type(self):
        return Type(self.rng.choice([*self.numbers, "bool"]), self.rng.choice([1, 1, 2, 3, 4]))

    def leaf(self, type_):
        lanes = "".join(self.rng.choices(self.rng.choice(["xyzw", "rgba"]), k=type_.count))
        return f"{type_.scalar}_{self.rng.choice('ab')}.{lanes}"

    def literal(self, type_, keep=lambda value: True):
        values = self.rng.choices(list(filter(keep, EDGES[type_.scalar])), k=type_.count)
        suffix = self.rng.choice(["", _SUFFIXES.get(type_.scalar, "")])
        parts = [f"{value}{'' if value == -(2**31) else suffix}".lower() for value in values]
        return parts[0] if type_.count == 1 else f"vec{type_.count}({', '.join(parts)})"

    def either(self, type_, depth, keep=lambda value: True):
        return self.literal(type_, keep) if self.rng.random() < 0.3 else self.value(type_, depth)

    def value(self, type_, depth):
        if depth <= 0:
            return self.leaf(type_)
        own = {"bool": self.logical, "i32": self.integer, "u32": self.integer}
        make = own.get(type_.scalar, self.floating) if self.rng.random() < 0.7 else self.shared
        return make(type_, depth - 1)

    def shared(self, type_, depth):
        choice, (scalar, count) = self.rng.choice, type_
        form = choice(["select", "select", "build", "part", "index"])
        if form == "select":
            condition = self.value(Type("bool", choice([1, count])), depth)
            return f"select({self.either(type_, depth)}, {self.value(type_, depth)}, {condition})"
        if form == "build" and count > 1:
            head = self.value(Type(scalar, count - 1), depth)
            return f"{choice([type_, f'vec{count}'])}({head}, {self.either(Type(scalar), depth)})"
        if form == "index":
            items = f"array({self.value(type_, depth)}, {self.either(type_, depth)})"
            return f"{items}[{self.value(Type('u32'), depth)} % 2]"
        lanes = "".join(self.rng.choices("xyz", k=count))
        return f"{self.value(Type(scalar, 3), depth)}.{lanes}"

    def logical(self, type_, depth):
        choice = self.rng.choice
        other = Type(choice(self.numbers), type_.count)
        match choice(["compare", "compare", "logic", "not", "reduce", "convert"]):
            case "compare":
                right = self.either(other, depth)
                return f"(({self.value(other, depth)}) {choice(_COMPARISONS)} ({right}))"
            case "logic":
                short_circuits = ["&&", "||"] if type_.count == 1 else []
                operator = choice(["&", "|", "==", "!=", *short_circuits])
                return f"({self.value(type_, depth)} {operator} {self.either(type_, depth)})"
            case "reduce" if type_.count == 1:
                return (
                    f"{choice(['all', 'any'])}({self.value(Type('bool', choice([2, 4])), depth)})"
                )
            case "convert":
                return f"{type_}({self.value(other, depth)})"
        return f"(!{self.value(type_, depth)})"

    def right_side(self, type_, operator, depth):
        if operator in ("<<", ">>"):
            return self.either(Type("u32", type_.count), depth, lambda count: count < 32)
        scalar_too = operator in "+-*/%" and self.rng.random() < 0.3
        return self.either(Type(type_.scalar) if scalar_too else type_, depth, bool)

    def integer(self, type_, depth):
        choice, (scalar, count) = self.rng.choice, type_
        first = self.value(type_, depth)
        other = Type("i32" if scalar == "u32" else "u32", count)
        word = Type("u32")
        match choice([*["operator"] * 6, "chain", "unary", "bits", "order", "convert", "special"]):
            case "operator":
                operator = choice([*"+-*/%/%&|^", "<<", ">>"])
                return f"({first} {operator} {self.right_side(type_, operator, depth)})"
            case "chain":  # no parentheses, so precedence decides
                rest = [f"{choice('+-*/%')} {self.value(type_, 0)}" for _ in range(3)]
                return f"({self.either(type_, depth)} - {first} {' '.join(rest)})"
            case "unary":
                return f"({choice('-~' if scalar == 'i32' else '~')}{first})"
            case "bits":
                functions = [*_BIT_FUNCTIONS, "sign"] if scalar == "i32" else _BIT_FUNCTIONS
                return f"{choice(functions)}({first})"
            case "order":
                name = choice(["min", "max", "clamp"])
                high = f", {self.value(type_, depth)}" if name == "clamp" else ""
                return f"{name}({first}, {self.either(type_, depth)}{high})"
            case "convert":
                source = Type(choice([other.scalar, "bool", "huge", *self.floats]), count)
                if source == other and self.rng.random() < 0.5:
                    return f"bitcast<{type_}>({self.value(other, depth)})"
                return f"{type_}({self.value(source, 0 if source.scalar == 'huge' else depth)})"
        letter, wide = scalar[0].upper(), Type(scalar, 4)
        field = choice(["3, 9", "0, 32", "31, 1", "4, 0", f"{self.leaf(word)}, {self.leaf(word)}"])
        forms = [
            f"extractBits({first}, {field})",
            f"insertBits({first}, {self.leaf(type_)}, {field})",
        ]
        if count == 1:
            forms.append(f"dot({self.leaf(wide)}, {self.leaf(wide)})")
            forms.append(f"dot4{letter}8Packed({self.leaf(word)}, {self.leaf(word)})")
            forms.append(f"{scalar}(pack4x{letter}8{choice(['', 'Clamp'])}({self.leaf(wide)}))")
        if count == 4:
            forms.append(f"unpack4x{letter}8({self.value(word, depth)})")
        return choice(forms)

    def floating(self, type_, depth):
        choice = self.rng.choice
        a, b, c = (self.leaf(type_) for _ in range(3))
        match choice(["exact", "exact", "round", "order", "convert"]):
            case "exact":
                power = choice(["2", "-4.0", "0.5"])
                forms = [f"({a} {choice('+-*')} {self.either(type_, 0)})", f"fma({a}, {b}, {c})"]
                return choice([*forms, f"({a} % {power})", f"({a} / {power})", f"(-{a})"])
            case "round":
                name = choice(
                    ["round", "floor", "ceil", "trunc", "abs", "sign", "fract", "saturate"]
                )
                return f"{name}({self.value(type_, depth)})"
            case "order":
                name = choice(["min", "max", "step"])
                return f"{name}({self.value(type_, depth)}, {self.either(type_, depth)})"
        source = Type(choice(self.numbers), type_.count)
        if source.scalar in self.floats:
            return f"{type_}({self.leaf(source)})"
        return f"{type_}({self.value(source, depth)} % 100)"


STATEMENT_HELPERS = """
fn note(value: i32) -> i32 {
  trace = trace * 31 + bitcast<u32>(value);
  return value;
}
fn bump(counter: ptr<function, i32>) -> i32 {
  *counter += 1;
  return note(*counter);
}
var<private> trace: u32;
"""


class Statements(Expressions):
    """Random control flow over i32 variables. `trace` records each call, in order."""

    def __init__(self, seed):
        super().__init__(seed, f16=False)
        self.scopes = []

    def visible(self, keywords=("var", "let")):
        merged = {name: keyword for scope in self.scopes for name, keyword in scope.items()}
        return [name for name, keyword in merged.items() if keyword in keywords]

    def leaf(self, type_):
        if type_ != Type("i32") or self.rng.random() < 0.2:
            return super().leaf(type_)
        name = self.rng.choice(self.visible())
        can_bump = "bump" not in self.visible() and name in self.visible(["var"])
        forms = [name, name, f"cells[{name} & 3]", f"note({name})"]
        return self.rng.choice([*forms, f"bump(&{name})"] if can_bump else forms)

    def number(self):
        return self.value(Type("i32"), self.rng.choice([0, 1]))

    def test(self):
        left, right = (f"(({self.number()}) % 3 {self.rng.choice(_COMPARISONS)} 1)" for _ in "ab")
        return self.rng.choice([left, f"{left} {self.rng.choice(['&', '|', '&&', '||'])} {right}"])

    def program(self, slot):
        self.scopes = [{"x": "var"}]
        body = self.block(3, [])
        result = store(slot, Type("i32", 4), "vec4(x, i32(trace), cells[0] ^ cells[1], cells[2])")
        return f"{{ var x = i32_a.x; var cells: array<i32, 4>; {body} {result} }}"

    def block(self, depth, jumps, opening="", closing=""):
        self.scopes.append({})
        lines = [self.statement(depth - 1, jumps) for _ in range(self.rng.randint(1, 4))]
        self.scopes.pop()
        return "{\n" + opening + "\n".join(lines) + closing + "}"

    def simple(self):
        choice = self.rng.choice
        cell = f"cells[({self.number()}) & 3]"
        target = choice([cell, *self.visible(["var"])])
        operator = choice([*"+-*/%&|^", "<<", ">>", ""])
        right = self.right_side(Type("i32"), operator or "&", 1)
        forms = [f"{target} {operator}= {right}"] * 3 + [target + choice(["++", "--"])]
        return choice([*forms, f"_ = {self.number()}", f"note({self.number()})"])

    def statement(self, depth, jumps):
        choice = self.rng.choice
        forms = ["simple", "simple", "declare", "declare", "pointer"]
        if jumps:
            forms.append("jump")
        if depth > 0:
            forms += ["if", "switch", "for", "while", "loop", "block"]
        turn = f"turn{depth}"
        match choice(forms):
            case "declare" if (name := choice(_AWKWARD_NAMES)) not in self.scopes[-1]:
                # On wgpu, a variable with no initial value is not zeroed on a loop's later turns.
                in_loop = "continue" in jumps or depth < 0
                value = choice([f" = {self.number()}", " = i32()" if in_loop else ": i32"])
                self.scopes[-1][name] = keyword = choice(["let", "var"]) if "=" in value else "var"
                return f"{keyword} {name}{value};"
            case "pointer":
                return f"{{ let p = &cells[({self.number()}) & 3]; {self.simple()}; *p += 7; }}"
            case "jump":
                return f"if {self.test()} {{ {choice(jumps)}; }}"
            case "if":
                arms = [
                    f"if {self.test()} {self.block(depth, jumps)}" for _ in range(choice([1, 2]))
                ]
                return " else ".join(arms + [self.block(depth, jumps)] * choice([0, 1]))
            case "switch":
                labels = choice(
                    [["case 0, -1", "default", "case 2"], ["case 1, default", "case 0:"]]
                )
                cases = [f"{label} {self.block(depth, [*jumps, 'break'])}" for label in labels]
                return f"switch ({self.number()}) % 3 {{ {' '.join(cases)} }}"
            case "for":
                body = self.block(depth, ["break", "continue"], f"{turn}++;")
                return f"for (var {turn} = 0; {turn} < 3; {self.simple()}) {body}"
            case "while":
                body = self.block(depth, ["break", "continue"], f"{turn}--;")
                return f"{{ var {turn} = 3; while {turn} > 0 {body} }}"
            case "loop":
                # The continuing block may use what the body declares before any `continue`.
                tail = self.block(0, [], closing=f"{turn} += stride; break if {turn} > 3;")
                inner = self.block(depth, ["break", "continue"])
                body = f"let stride = 1 + (x & 1); {inner} continuing {tail}"
                return f"{{ var {turn} = 0; loop {{ {body} }} }}"
            case "block":
                return self.block(depth, jumps)
        return self.simple() + ";"

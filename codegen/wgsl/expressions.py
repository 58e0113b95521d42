"""Names, types and expressions, within one module-scope declaration."""

import difflib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Protocol

from shaderloom.runtime.formats import TEXEL_FORMATS

from . import syntax as s
from . import types as t
from .builtins import NUMERIC, expect_count
from .constructors import bitcast, construct, infer
from .errors import WgslError, located
from .intrinsics import INTRINSICS, WGPU_ONLY
from .names import glsl_name
from .operators import binary, unary
from .refusals import refusal
from .support import Support
from .types import Type
from .values import ATOM, Value, call, concrete, constant, convert, literal

_BUILTINS = NUMERIC | INTRINSICS
_SAMPLED = {"texture_2d": 2, "texture_3d": 3}
_STORAGE = {"texture_storage_2d": 2, "texture_storage_3d": 3}
_LANES = {letter: index % 4 for index, letter in enumerate("xyzwrgba")}


@dataclass
class Signature:
    name: str  # in GLSL
    parameters: list[Type]
    result: Type
    effects: bool = True  # until its body shows otherwise
    uses: dict[str, None] = field(default_factory=dict)  # module-scope names, in order


Symbol = Value | Type | Signature


class Globals(Protocol):
    support: Support
    declared: dict[str, s.Declaration]
    overrides: dict[str, tuple[int, Any]]  # the id and default value, by GLSL name
    words: set[str]  # every token of the source
    spellings: set[str]  # the GLSL names of the declarations
    values: dict[int, Value] | None  # of each expression and local, by the `id` of its node

    def resolve(self, name: str) -> Symbol | None: ...


class Expressions:
    def __init__(self, module: Globals) -> None:
        self.module = module
        self.support = module.support
        self.values = module.values
        self.locals: dict[str, Value] = {}
        self.uses: dict[str, None] = {}
        self.effects = False  # anything so far had some
        self.at_run_time = False  # in a function, and not in a `const`

    def lookup(self, name: str) -> Symbol | None:
        if local := self.locals.get(name):
            return local
        if symbol := self.module.resolve(name):
            self.uses[name] = None
            return symbol
        return t.PREDECLARED.get(name)

    def unknown(self, name: str, what: str, builtin: Collection[str] = ()) -> WgslError:
        if error := refusal(name):
            return error
        close = difflib.get_close_matches(
            name[:80], [*self.locals, *self.module.declared, *builtin]
        )
        close = [other for other in close if other != name]
        fix = f"did you mean `{close[0]}`?" if close else "declare it, or see docs/wgsl-subset.md"
        return WgslError(f"`{name}` is not a known {what}", fix)

    def type(self, node: s.Node) -> Type:
        try:
            if not isinstance(node, s.Name):
                raise WgslError("expected a type")
            if node.template:
                return self.templated_type(node)
            if isinstance(symbol := self.lookup(node.text), Type):
                return symbol
            if node.text in t.SHAPES:
                raise WgslError(f"`{node.text}` needs a scalar type", f"write `{node.text}<f32>`")
            raise self.unknown(node.text, "type", t.PREDECLARED)
        except WgslError as error:
            error.line = error.line or node.line
            raise

    def templated_type(self, node: s.Name) -> Type:
        words = [part.text if isinstance(part, s.Name) else "" for part in node.template]
        fix = "see docs/wgsl-subset.md for the types"
        match node.text, node.template:
            case "array", [element]:
                return t.array(self.type(element), 0)
            case "array", [element, length]:
                return t.array(self.type(element), *self.extent(length))
            case "ptr", [_, held] if words[0] in ("function", "private"):
                return t.pointer(self.type(held))
            case "ptr", _:
                fix = "a template can name only `function` and `private` pointers: pass an index"
            case name, [_, _] if name in _STORAGE and words[1] == "write":
                if texel := TEXEL_FORMATS.get(words[0]):
                    return t.texture(texel.scalar, _STORAGE[name], texel.glsl)
            case name, [argument] if name in t.SHAPES or name in ("atomic", *_SAMPLED):
                held_type = self.type(argument)
                scalar = held_type.scalar if held_type.kind == "scalar" else ""
                if name == "atomic" and scalar in t.INTEGERS:
                    return t.atomic(held_type)
                if name in _SAMPLED and scalar in ("f32", "i32", "u32"):
                    return t.texture(scalar, _SAMPLED[name])
                if (name[:3] == "vec" and scalar) or (name[:3] == "mat" and scalar in t.FLOATS):
                    return t.with_scalar(t.SHAPES[name], scalar)
        cause = f"`{node.text}<{', '.join(words)}>` is not a supported type"
        if node.text in _STORAGE:
            fix = f"a storage texture is `write`, with a format of {', '.join(TEXEL_FORMATS)}"
        elif node.text == "atomic":
            fix = "WebGPU has atomics of `i32` and `u32` only; GLSL on Vulkan has more"
        raise refusal(node.text) or WgslError(cause, fix)

    def extent(self, node: s.Node) -> tuple[int, str]:
        """An array's length or a workgroup's side, and the override that gives it, if one does."""
        value = self.value(node)
        override = value.text if value.text in self.module.overrides else ""
        size = self.module.overrides[override][1] or 1 if override else value.data
        if size is None or value.type.kind != "scalar" or value.type.scalar not in t.INTEGERS:
            fix = "use a constant expression, or the name of an override"
            raise WgslError("a size must be a constant integer", fix, node.line)
        if not 0 < size < 2**31:
            raise WgslError(f"a size cannot be {size}", "make it at least 1", node.line)
        return size, override

    def number(self, attributes: s.Attributes, name: str) -> int | None:
        """The integer in an attribute such as `@binding(3)`."""
        if name not in attributes:
            return None
        data = [self.value(argument).data for argument in attributes[name]]
        if len(data) != 1 or type(data[0]) is not int or not 0 <= data[0] < 2**31:
            raise WgslError(f"`@{name}` takes one constant integer, 0 or more")
        return data[0]

    def check(self, node: s.Assert) -> None:
        with located(node.line):
            holds = convert(self.value(node.condition), t.BOOL).data
            if not holds:
                raise WgslError(f"this assertion is {'not constant' if holds is None else 'false'}")

    def initial(self, node: s.Variable) -> Value | None:
        """A declaration's value, in the declared type."""
        if node.value is None:
            return None
        value = self.value(node.value)
        if node.type:
            return convert(value, self.type(node.type))
        if not value.type.size and (value.type.kind != "pointer" or node.keyword != "let"):
            raise WgslError(f"`{node.name}` cannot hold {value.type}")
        return value if node.keyword == "const" else concrete(value)

    def value(self, node: s.Node) -> Value:
        try:
            value = _EVALUATE[type(node)](self, node)
        except WgslError as error:
            error.line = error.line or node.line
            raise
        if self.values is not None:
            self.values[id(node)] = value
        return value

    def literal(self, node: s.Literal) -> Value:
        return literal(node.text)

    def name(self, node: s.Name) -> Value:
        symbol = self.lookup(node.text)
        if not isinstance(symbol, Value) or node.template:
            raise self.unknown(node.text, "value")
        return symbol

    def chain(self, node: s.Chain) -> Value:
        value = self.value(node.first)
        for at, (operator, operand) in enumerate(node.rest, 1):
            left, right = value, self.value(operand)
            value = binary(self.support, left, operator, right)
            self.support.respellings.brackets(node, at)
            if operator == "%" and value.data is None and self.at_run_time:
                marks = node.marks[0], *node.marks[at : at + 2]
                self.support.respellings.remainder(left, right, *marks)
        return value

    def unary(self, node: s.Unary) -> Value:
        return self.prefix(node.operator, self.value(node.operand))

    def prefix(self, operator: str, value: Value) -> Value:
        # A pointer's text is that of the place that it points to.
        is_pointer = value.type.kind == "pointer"
        if operator == "&":
            if not value.space or is_pointer:
                raise WgslError("only a variable has an address", "declare it with `var`")
            return Value(t.pointer(value.type), value.text, ATOM, value.effects, None, value.space)
        if operator == "*":
            if not is_pointer:
                raise WgslError(f"`*` takes a pointer, not {value.type}")
            return Value(value.type.element, value.text, ATOM, value.effects, None, value.space)
        return unary(operator, value)

    def index(self, node: s.Index) -> Value:
        return self.element(self.value(node.base), self.value(node.index))

    def element(self, base: Value, index: Value) -> Value:
        if base.type.kind == "pointer":
            base = self.prefix("*", base)
        if base.type.kind not in ("array", "vector", "matrix"):
            raise WgslError(f"{base.type} cannot be indexed")
        if index.type.kind != "scalar" or index.type.scalar not in t.INTEGERS:
            raise WgslError(f"an index must be an integer, not {index.type}", "use `u32(...)`")
        if index.data is not None:
            count = 0 if base.type.overridden else base.type.count
            if not 0 <= index.data < (count or 2**31):
                raise WgslError(f"index {index.data} is outside {base.type}")
            if base.data is not None:
                return constant(base.type.element, base.data[index.data])
        base, index = concrete(base), concrete(index)
        text, effects = f"{base.within(ATOM)}[{index.text}]", base.effects or index.effects
        return Value(base.type.element, text, ATOM, effects, None, base.space)

    def member(self, node: s.Member) -> Value:
        return self.part(self.value(node.base), node.name)

    def part(self, base: Value, name: str) -> Value:
        if base.type.kind == "pointer":
            base = self.prefix("*", base)
        whole = base.type
        if name in whole.members:
            type_, lanes = whole.members[name], [list(whole.members).index(name)]
            name = glsl_name(name)
        else:
            lanes = [_LANES.get(letter, 4) for letter in name]
            mixed = name.strip("xyzw") and name.strip("rgba")
            if whole.kind != "vector" or len(lanes) > 4 or max(lanes) >= whole.count or mixed:
                fix = "it has " + ", ".join(whole.members) if whole.members else ""
                raise WgslError(f"{whole} has no member `{name}`", fix)
            type_ = t.vector(whole.scalar, len(lanes))
        if base.data is not None:
            data = tuple(base.data[lane] for lane in lanes)
            return constant(type_, data if len(data) > 1 else data[0])
        space = base.space if len(lanes) == 1 else ""
        return Value(type_, f"{base.within(ATOM)}.{name}", ATOM, base.effects, None, space)

    def call(self, node: s.Call) -> Value:
        callee, name = node.callee, node.callee.text
        arguments = [self.value(argument) for argument in node.arguments]
        symbol = self.lookup(name)
        if name == "bitcast" and len(callee.template) == 1:
            expect_count(name, arguments, 1)
            value = bitcast(self.support, self.type(callee.template[0]), arguments[0])
            in_const = not self.at_run_time
            self.support.respellings.bitcast(node, arguments[0], value, in_const=in_const)
            return value
        if callee.template:
            symbol = self.type(callee)
        elif symbol is None and (name == "array" or name in t.SHAPES):
            symbol = infer(name, arguments)
        if isinstance(symbol, Type):
            return construct(self.support, symbol, arguments)
        if isinstance(symbol, Signature):
            expect_count(name, arguments, len(symbol.parameters))
            arguments = list(map(convert, arguments, symbol.parameters))
            for argument in arguments:
                if argument.type.kind == "pointer" and argument.space not in (
                    "function",
                    "private",
                ):
                    message = "only `function` and `private` pointers can be passed"
                    raise WgslError(message, "pass an index instead")
            value = call(symbol.result, symbol.name, *arguments, effects=symbol.effects)
        elif symbol is None and name in _BUILTINS:
            value = _BUILTINS[name](self.support, name, arguments)
        elif symbol is None and name in WGPU_ONLY and not self.support.subset:
            value = Value(WGPU_ONLY[name], name, effects=True)
        else:
            raise self.unknown(name, "function", [*_BUILTINS, *t.PREDECLARED])
        self.effects |= value.effects
        return value


_EVALUATE: dict[type, Callable[[Expressions, Any], Value]] = {
    s.Literal: Expressions.literal,
    s.Name: Expressions.name,
    s.Chain: Expressions.chain,
    s.Unary: Expressions.unary,
    s.Index: Expressions.index,
    s.Member: Expressions.member,
    s.Call: Expressions.call,
}


def named_constant(name: str, value: Value) -> tuple[Value, str]:
    """What a `const` stands for, and its declaration, if GLSL can hold it."""
    if value.data is None:  # left for the GLSL compiler to work out
        return Value(value.type, name), f"{value.type.declare(name)} = {value.text};"
    try:
        spelled = concrete(value)
    except WgslError:
        return value, ""
    declaration = f"const {spelled.type.declare(name)} = {spelled.text};"
    return Value(value.type, name, data=value.data), declaration

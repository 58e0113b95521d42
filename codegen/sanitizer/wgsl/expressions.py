"""WGSL's expressions as functions of a frame and a mask."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from shaderloom.codegen.sanitizer import arithmetic, values
from shaderloom.codegen.sanitizer.findings import Unchecked
from shaderloom.codegen.sanitizer.machine import Machine
from shaderloom.codegen.sanitizer.progress import Role
from shaderloom.codegen.sanitizer.threads import Mask
from shaderloom.codegen.sanitizer.values import Value
from shaderloom.codegen.wgsl import syntax as s
from shaderloom.codegen.wgsl import types as t
from shaderloom.codegen.wgsl.module import Analysis
from shaderloom.codegen.wgsl.operators import binary
from shaderloom.codegen.wgsl.types import Type

from .intrinsics import INTRINSICS
from .types import constant, dtype_of, zero

_UNARY = {"-": np.negative, "!": np.logical_not, "~": np.invert}
_SHORT_CIRCUITS: dict[str, arithmetic.Function] = {"&&": np.logical_and, "||": np.logical_or}
_ROLES: dict[arithmetic.Function, Role] = {
    **{arithmetic.OPERATORS[each]: "compares" for each in ("==", "!=", "<", "<=", ">", ">=")},
    **{arithmetic.OPERATORS[each]: "divides" for each in ("/", ">>")},
    **{arithmetic.OPERATORS[each]: "wraps" for each in ("%", "&")},
}
#: The scalar of each parameter that is not of the type which the others share.
_OWN_SCALARS = {
    "select": {2: "bool"},
    "ldexp": {1: "i32"},
    "extractBits": {1: "u32", 2: "u32"},
    "insertBits": {2: "u32", 3: "u32"},
    **{name: {1: "u32"} for name in INTRINSICS if name.startswith(("subgroup", "quad"))},
    **{name: {0: "u32", 1: "u32"} for name in arithmetic.FUNCTIONS if "unpack" in name},
    **{name: {0: "u32", 1: "u32"} for name in ("dot4I8Packed", "dot4U8Packed")},
    **{name: {0: "f32"} for name in arithmetic.FUNCTIONS if name.startswith("pack")},
    **{name: {0: "i32"} for name in ("pack4xI8", "pack4xI8Clamp")},
    **{name: {0: "u32"} for name in ("pack4xU8", "pack4xU8Clamp")},
    **{name: {1: "i32", 2: "i32"} for name in ("textureLoad", "textureDimensions")},
    "textureStore": {1: "i32"},
}


class Frame:
    """One call of a function. The masks hold the threads that have left by each way."""

    __slots__ = ("broke", "continued", "machine", "module", "result", "slots")

    def __init__(self, machine: Machine, module: dict[str, Value], slots: list[Value]) -> None:
        self.machine, self.module, self.slots = machine, module, slots
        self.result: Value = None
        self.broke: Mask | None = None
        self.continued: Mask | None = None


Expression = Callable[[Frame, Mask], Value]
#: It takes the caller's frame, the mask and the arguments.
Function = Callable[[Frame, Mask, list[Value]], Value]


class Module(Protocol):
    analysis: Analysis

    def function(self, name: str) -> Function: ...


class Expressions:
    """Those of one function. The analysis has given each its type, and folded the constants."""

    def __init__(self, module: Module) -> None:
        self.module, self.analysis = module, module.analysis
        self.known = module.analysis.values or {}
        self.slots = ChainMap[str, int]()
        self.operations = 0  # so far, by which the work of a statement is weighed

    def type_of(self, node: s.Node) -> Type:
        return self.known[id(node)].type

    def value(self, node: s.Node, scalar: str = "") -> Expression:
        """An abstract constant takes on `scalar`, if there is one."""
        known = self.known[id(node)]
        if known.data is not None:
            fixed = constant(known.type, known.data, scalar)
            return lambda frame, mask: fixed
        if isinstance(node, s.Name):
            named = self.name(node)
            if not known.space or known.type.kind == "pointer":
                return named
            if not self.through_pointer(node):
                return lambda frame, mask: named(frame, mask).value
        self.operations += 1
        if known.type.kind == "pointer":
            return self.pointer(node)
        if known.space and self.through_pointer(node):
            pointer, line = self.pointer(node), node.line
            return lambda frame, mask: pointer(frame, mask).load(frame.machine, mask, line)
        found: Expression = getattr(self, type(node).__name__.lower())(node)
        return found

    def name(self, node: s.Name) -> Expression:
        """What a name stands for, which for a variable is a pointer."""
        name, slot = node.text, self.slots.get(node.text)
        if slot is None:
            return lambda frame, mask: frame.module[name]
        return lambda frame, mask: frame.slots[slot]

    def through_pointer(self, node: s.Node) -> bool:
        """Whether a reference may be to memory. A thread's own variables are read as values."""
        while isinstance(node, s.Index | s.Member):
            node = node.base
        if isinstance(node, s.Unary) or self.type_of(node).kind == "pointer":
            return True
        if not isinstance(node, s.Name):
            return False
        declared = None if node.text in self.slots else self.analysis.declared[node.text]
        return isinstance(declared, s.Variable) and declared.space[0] in ("storage", "workgroup")

    def pointer(self, node: s.Node) -> Expression:
        """Of a reference, or of an expression that is a pointer."""
        if isinstance(node, s.Name):
            return self.name(node)
        if isinstance(node, s.Unary):
            return self.pointer(node.operand)
        assert isinstance(node, s.Index | s.Member)
        self.operations += 1
        base = self.pointer(node.base)
        fixed = (
            self.lanes(node)[0] if isinstance(node, s.Member) else self.known[id(node.index)].data
        )
        if isinstance(node, s.Member) or fixed is not None:
            return lambda frame, mask: base(frame, mask).part(fixed)
        index = self.value(node.index)
        return lambda frame, mask: base(frame, mask).part(index(frame, mask))

    def lanes(self, node: s.Member) -> list[int]:
        """The number of a struct's member, or those of a vector's components."""
        whole = self.type_of(node.base)
        whole = whole.element if whole.kind == "pointer" else whole
        if whole.members:
            return [list(whole.members).index(node.name)]
        return ["xyzwrgba".index(letter) % 4 for letter in node.name]

    def member(self, node: s.Member) -> Expression:
        base, lanes, line = self.value(node.base), self.lanes(node), node.line
        if self.type_of(node.base).kind == "pointer":
            return lambda frame, mask: base(frame, mask).load(frame.machine, mask, line)[lanes]
        chosen = lanes if len(lanes) > 1 else lanes[0]
        return lambda frame, mask: base(frame, mask)[chosen]

    def index(self, node: s.Index) -> Expression:
        base, fixed, line = self.value(node.base), self.known[id(node.index)].data, node.line
        if fixed is not None:
            return lambda frame, mask: base(frame, mask)[fixed]
        index = self.value(node.index)

        def item(frame: Frame, mask: Mask) -> Value:
            whole = base(frame, mask)
            at = values.checked(frame.machine, index(frame, mask), len(whole), mask, line)
            return values.item(whole, at, mask)

        return item

    def unary(self, node: s.Unary) -> Expression:
        how, operand = _UNARY[node.operator], self.value(node.operand)
        return lambda frame, mask: how(operand(frame, mask))

    def chain(self, node: s.Chain) -> Expression:
        first, steps = self.left_side(node)
        if (
            len(steps) == 1
            and node.rest[-1][0] not in _SHORT_CIRCUITS
            and steps[0][0] not in _ROLES
        ):
            ((how, second),) = steps
            return lambda frame, mask: how(first(frame, mask), second(frame, mask))

        def fold(frame: Frame, mask: Mask) -> Value:
            value = first(frame, mask)
            for how, operand in steps:
                if how is not np.logical_and and how is not np.logical_or:
                    left, right = value, operand(frame, mask)
                    value = how(left, right)
                    if frame.machine.watches and how in _ROLES:
                        frame.machine.observe(operand, _ROLES[how], mask, left, right, value)
                elif undecided := mask.split(value)[how is np.logical_or]:
                    other = operand(frame, undecided)
                    value = other if undecided is mask else how(value, other)
            return value

        return fold

    def left_side(self, node: s.Chain) -> tuple[Expression, list[tuple[Any, Expression]]]:
        """The first operand, and the steps that follow. Leading constants are folded."""
        left, rest = self.known[id(node.first)], list(node.rest)
        while left.data is not None and left.type.plain and self.folds(rest[0][1]):
            operator, operand = rest.pop(0)
            left = binary(self.analysis.support, left, operator, self.known[id(operand)])
        scalar, matrix = left.type.scalar, left.type.kind == "matrix"
        if scalar in t.DEFAULTS:
            shifted = rest[0][0] in ("<<", ">>")
            scalar = t.DEFAULTS[scalar] if shifted else self.shared([rest[0][1]], scalar)
        if left.data is None:
            first = self.value(node.first)
        else:
            first = partial(_fixed, constant(left.type, left.data, scalar))
        steps = []
        for operator, operand in rest:
            self.operations += 1
            matrix |= self.type_of(operand).kind == "matrix"
            steps.append(self.step(operator, operand, scalar, matrix))
        return first, steps

    def folds(self, node: s.Node) -> bool:
        return self.known[id(node)].data is not None and self.type_of(node).plain

    def step(
        self, operator: str, node: s.Node, scalar: str, matrix: bool
    ) -> tuple[Any, Expression]:
        """An operator and its right side. `matrix` tells that either side may be one."""
        how = _SHORT_CIRCUITS.get(operator) or arithmetic.OPERATORS[operator]
        if matrix:
            how = arithmetic.multiply if operator == "*" else arithmetic.by_columns(how)
        return how, self.value(node, "u32" if operator in ("<<", ">>") else scalar)

    def shared(self, nodes: Sequence[s.Node], otherwise: str) -> str:
        """The scalar that some operands agree on."""
        for type_ in map(self.type_of, nodes):
            while not type_.scalar and type_.inner:  # a pointer, an atomic or a texture
                type_ = type_.inner
            if type_.scalar and type_.scalar not in t.DEFAULTS:
                return type_.scalar
        return t.DEFAULTS.get(otherwise, otherwise)

    def call(self, node: s.Call) -> Expression:
        name, result, line = node.callee.text, self.type_of(node), node.line
        if name in self.analysis.functions:
            return self.call_function(node)
        if name == "bitcast":
            words = self.type_of(node.arguments[0]).scalar == t.INT
            how = partial(arithmetic.bitcast, dtype=dtype_of(result.scalar))
            return _applied(how, [self.value(node.arguments[0], "u32" if words else "")])
        if name in self.analysis.declared or not (
            name in arithmetic.FUNCTIONS or name in INTRINSICS
        ):
            return self.construct(result, node.arguments)
        own = _OWN_SCALARS.get(name, {})
        others = [each for at, each in enumerate(node.arguments) if at not in own]
        scalar = self.shared(others, result.scalar or "f32")
        given = [self.value(each, own.get(at, scalar)) for at, each in enumerate(node.arguments)]
        if name not in INTRINSICS:
            self.operations += 2
            return _applied(arithmetic.FUNCTIONS[name], given)
        intrinsic = INTRINSICS[name]
        return lambda frame, mask: intrinsic(
            frame.machine, mask, line, *[each(frame, mask) for each in given]
        )

    def call_function(self, node: s.Call) -> Expression:
        name, line, module = node.callee.text, node.line, self.module
        pairs = zip(node.arguments, self.analysis.signatures[name].parameters, strict=True)
        given = [self.value(each, type_.scalar) for each, type_ in pairs]

        def call(frame: Frame, mask: Mask) -> Value:
            arguments, machine = [each(frame, mask) for each in given], frame.machine
            outer, machine.calls = machine.calls, machine.site(line)
            result = module.function(name)(frame, mask, arguments)
            machine.calls = outer
            return result

        return call

    def construct(self, type_: Type, nodes: list[s.Node]) -> Expression:
        if type_ is t.VOID:
            raise Unchecked("it calls a built-in function that the sanitizer lacks")
        if not nodes:
            return partial(_fixed, zero(type_))
        scalars = [member.scalar for member in type_.members.values()] or [type_.scalar] * len(
            nodes
        )
        given, first = list(map(self.value, nodes, scalars)), self.type_of(nodes[0])
        if len(nodes) == 1 and first.kind == type_.kind and not type_.depth:
            return _applied(partial(arithmetic.convert, dtype=dtype_of(type_.scalar)), given)
        if type_.kind == "vector" and len(nodes) == 1:
            return _applied(partial(values.splat, count=type_.count), given)
        if type_.kind == "vector":
            self.operations += 3
            return _applied(lambda *parts: values.vector(parts), given)
        if type_.kind == "matrix" and first.kind == "scalar":
            return _applied(lambda *parts: np.split(values.vector(parts), type_.count), given)
        return _applied(lambda *parts: list(parts), given)


def _fixed(value: Value, frame: Frame, mask: Mask) -> Value:
    return value


def _applied(how: Callable[..., Value], given: list[Expression]) -> Expression:
    if len(given) == 1:
        (only,) = given
        return lambda frame, mask: how(only(frame, mask))
    return lambda frame, mask: how(*[each(frame, mask) for each in given])

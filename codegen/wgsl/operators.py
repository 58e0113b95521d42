"""Unary and binary operators, with WGSL's meaning."""

from . import types as t
from .errors import WgslError
from .folding import fold
from .support import Support
from .types import Type
from .values import (
    ATOM,
    UNARY,
    Value,
    call,
    components,
    concrete,
    infix,
    literal,
    splat,
    to_scalar,
    unify,
)

_COMPARISONS = {
    "==": "equal",
    "!=": "notEqual",
    "<": "lessThan",
    "<=": "lessThanEqual",
    ">": "greaterThan",
    ">=": "greaterThanEqual",
}
_ARITHMETIC = frozenset("+-*/%")
_BOOL = frozenset(["bool"])
_UNARY_SCALARS = {"-": t.NUMBERS - {"u32"}, "!": _BOOL, "~": t.INTEGERS}
_BINARY_SCALARS = {
    **dict.fromkeys([*_ARITHMETIC, "<", "<=", ">", ">="], t.NUMBERS),
    **dict.fromkeys(["==", "!="], t.NUMBERS | _BOOL),
    **dict.fromkeys(["&", "|"], t.INTEGERS | _BOOL),
    **dict.fromkeys(["^", "<<", ">>"], t.INTEGERS),
    **dict.fromkeys(["&&", "||"], _BOOL),
}


def unary(operator: str, value: Value) -> Value:
    type_ = value.type
    if not type_.plain or type_.scalar not in _UNARY_SCALARS[operator]:
        raise WgslError(f"`{operator}` does not apply to {type_}")
    if value.data is not None:
        return fold(f"unary {operator}", type_, [value])
    if operator == "!" and type_.count > 1:
        return call(type_, "not", value)
    return Value(type_, operator + value.within(ATOM), UNARY, value.effects)


def binary(support: Support, left: Value, operator: str, right: Value) -> Value:
    left, right, type_ = operands(left, operator, right)
    if left.data is not None and right.data is not None and left.type.plain and right.type.plain:
        return fold(operator, type_, [left, right])
    if safe := native_operand(left, operator, right):
        return infix(type_, left, operator, safe)
    if operator in _COMPARISONS:
        return call(type_, _COMPARISONS[operator], left, right)
    if type_.scalar == "bool":
        if type_.count == 1 and not right.effects:
            return infix(type_, left, operator * 2, right)
        words = t.vector("u32", type_.count)
        left, right = call(words, words.base, left), call(words, words.base, right)
        return call(type_, type_.base, infix(words, left, operator, right))
    if type_.scalar in t.FLOATS:
        helper = "fmod"
    else:
        helper = "div" if operator == "/" else "remBy" if _safe_divisor(right) else "rem"
    return support.helper(helper, type_, type_, splat(left, type_.count), splat(right, type_.count))


def operands(left: Value, operator: str, right: Value) -> tuple[Value, Value, Type]:
    """Both sides with their types settled, and the type of the result."""
    if operator == "<<" or operator == ">>":
        right = to_scalar(right, "u32")
        left = concrete(left) if right.data is None else left
    elif left.type is not right.type:
        left, right = unify([left, right])
    a, b = left.type, right.type
    if a.scalar in _BINARY_SCALARS[operator]:
        if a.plain and b.plain:
            mixed = operator in _ARITHMETIC and (a.count == 1 or b.count == 1)
            if mixed or (a.count == b.count and (a.count == 1 or operator not in ("&&", "||"))):
                if right.data is not None:
                    _check_constant(a, operator, right)
                if operator in _COMPARISONS:
                    return left, right, t.vector("bool", a.count)
                return left, right, a if a.count >= b.count else b
        elif type_ := _matrix_result(a, operator, b):
            type_ = t.with_scalar(type_, t.DEFAULTS.get(a.scalar, a.scalar))
            return concrete(left), concrete(right), type_
    raise WgslError(f"`{operator}` does not apply to {a} and {b}", "make the two sides match")


def _check_constant(left: Type, operator: str, right: Value) -> None:
    if operator in ("/", "%") and left.scalar in t.INTEGERS and 0 in components(right):
        raise WgslError("this divides by a constant zero", "change the divisor")
    bits = 64 if left.scalar == t.INT else 32
    if operator in ("<<", ">>") and max(components(right)) >= bits:
        raise WgslError(f"this shifts by {max(components(right))} bits", f"keep it under {bits}")


def _matrix_result(a: Type, operator: str, b: Type) -> Type | None:
    kinds = (a.kind, b.kind)
    if operator in ("+", "-"):
        return a if a is b and a.kind == "matrix" else None
    if operator != "*":
        return None
    if kinds in (("matrix", "scalar"), ("scalar", "matrix")):
        return a if a.kind == "matrix" else b
    if kinds == ("matrix", "vector") and a.count == b.count:
        return a.element
    if kinds == ("vector", "matrix") and a.count == b.element.count:
        return t.vector(a.scalar, b.count)
    if kinds == ("matrix", "matrix") and a.count == b.element.count:
        return t.matrix(a.scalar, b.count, a.element.count)
    return None


def _safe_divisor(divisor: Value) -> bool:
    return divisor.data is not None and -1 not in components(divisor)


def native_operand(left: Value, operator: str, right: Value) -> Value | None:
    """The right side with which GLSL's own operator means the same, if there is one."""
    scalar = left.type.scalar
    if operator == "/" or operator == "%":
        if scalar == "u32":  # dividing by 1 gives what WGSL defines for 0
            return (
                right if right.data is not None else call(right.type, "max", right, literal("1u"))
            )
        return right if operator == "/" and (scalar != "i32" or _safe_divisor(right)) else None
    if operator == "<<" or operator == ">>":
        return right if right.data is not None else infix(right.type, right, "&", literal("31u"))
    if operator in _COMPARISONS:
        return right if left.type.count == 1 else None
    return None if scalar == "bool" and operator in ("&", "|") else right

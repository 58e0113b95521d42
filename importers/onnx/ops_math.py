"""The common elementwise ops, and products."""

from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.graph.nodes import Value

from .model import Node
from .table import Flag, maps
from .terms import INT64, Dtype, Term, cast, last_two_swapped

Function = Callable[..., Value]

_PLAIN: dict[str, Function] = {
    "And": ops.logical_and,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Equal": ops.equal,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Floor": ops.floor,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    "HardSwish": ops.hard_swish,
    "Identity": lambda x: x,
    "IsNaN": lambda x: ops.not_equal(x, x),
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Log": ops.log,
    "Max": lambda *all_: reduce(ops.maximum, all_),
    "Min": lambda *all_: reduce(ops.minimum, all_),
    "Not": ops.logical_not,
    "Or": ops.logical_or,
    "Reciprocal": ops.reciprocal,
    "Relu": ops.relu,
    "Sigmoid": ops.sigmoid,
    "Sin": ops.sin,
    "Sqrt": ops.sqrt,
    "Tanh": ops.tanh,
    "Where": ops.where,
}
#: These can take an integer past 32 bits. The second of each pair then reports a fault.
_GROWING: dict[str, tuple[Function, Function]] = {
    "Abs": (ops.abs, ops.checked_abs),
    "Add": (ops.add, ops.checked_add),
    "Mul": (ops.mul, ops.checked_mul),
    "Neg": (ops.neg, ops.checked_neg),
    "Sub": (ops.sub, ops.checked_sub),
}
_EXACT_IN_F32 = 2**24
_NO_BOUND = 3.4e38  # from here on, `clip` takes a bound for none


@maps(*_PLAIN)
def _plain(*inputs: Term, node: Node) -> Value:
    return _PLAIN[node.op](*(term.value for term in inputs))


@maps(*_GROWING)
def _growing(*inputs: Term, node: Node) -> Value:
    plain, checked = _GROWING[node.op]
    if node.op == "Mul" and all(term.device is not None for term in inputs):
        # A gate or a scale comes second, which is where the ops that take one look for it.
        inputs = tuple(sorted(inputs, key=lambda term: _trailing_ones(term.shape)))
    return (checked if inputs[0].dtype == INT64 else plain)(*(term.value for term in inputs))


def _trailing_ones(shape: Any) -> int:
    sizes = shape[::-1] if isinstance(shape, tuple) else ()
    return next((count for count, size in enumerate(sizes) if size != 1), len(sizes))


@maps("Div")
def _div(a: Term, b: Term) -> Value:
    return (ops.checked_div if a.dtype.kind == "i" else ops.div)(a.value, b.value)


@maps("Mod")
def _mod(a: Term, b: Term, *, fmod: Flag = 0) -> Value:
    if a.dtype.kind == "i":
        return (ops.checked_fmod if fmod else ops.checked_mod)(a.value, b.value)
    return (ops.fmod if fmod else ops.mod)(a.value, b.value)


@maps("Pow")
def _pow(a: Term, b: Term) -> Value:
    base, power = a.value, b.value
    whole_pow = ops.checked_pow if a.dtype == INT64 else ops.pow
    if base.dtype == power.dtype:
        return whole_pow(base, power)
    power = cast(b.unrounded, "f32")
    rough = ops.pow(cast(base, "f32"), power)
    if a.dtype.kind == "f":
        return cast(rough, base.dtype)
    # Past 2**24, only integer arithmetic gives a whole power exactly.
    whole = ops.equal(power, ops.floor(power))
    exact = whole_pow(base, cast(ops.where(whole, power, 0.0), "i32"))
    return ops.where(whole, exact, _truncate(ops.where(whole, 0.0, rough), a.dtype))


def _truncate(x: Value, dtype: Dtype) -> Value:
    return ops.checked_cast(x) if dtype == INT64 and x.dtype == "f32" else cast(x, "i32")


@maps("LeakyRelu")
def _leaky_relu(x: Term, *, alpha: float = 0.01) -> Value:
    return ops.leaky_relu(x.value, alpha=alpha)


@maps("HardSigmoid")
def _hard_sigmoid(x: Term, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.hard_sigmoid(x.value, alpha=alpha, beta=beta)


@maps("Gelu")
def _gelu(x: Term, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return ops.gelu(x.value, approximate=approximate)


def as_attr(term: Term) -> float | None:
    """A constant of one element, if an f32 attr holds it exactly."""
    if term.constant is None or term.constant.size != 1 or not np.isfinite(term.item):
        return None
    return None if term.dtype.kind == "i" and abs(term.item) > _EXACT_IN_F32 else float(term.item)


@maps("Clip")
def _clip(x: Term, low: Term | None = None, high: Term | None = None) -> Value:
    bounds = {name: as_attr(term) for name, term in (("low", low), ("high", high)) if term}
    if all(bound is not None and abs(bound) < _NO_BOUND for bound in bounds.values()):
        return ops.clip(x.value, **bounds)  # type: ignore[arg-type, return-value, type-var]
    result = ops.maximum(x.value, low.value) if low else x.value
    return ops.minimum(result, high.value) if high else result


def product(a: Term, left: Value, right: Value, transposed: bool = False) -> Value:
    """left @ right, where the kernel itself takes a transpose of `right`."""
    if right.rank and right.rank > 1 and right in a.context.permuted:
        swap = last_two_swapped(right.rank)
        if a.context.undoes(right, swap):
            right, transposed = a.context.permute(right, swap), not transposed
    return ops.matmul(left, right, transpose_b=transposed)


def _weight(b: Term, transposed: bool = False) -> tuple[Value, bool]:
    """The right operand, and whether it is [N, K]. NVIDIA's tensor cores read that form faster."""
    value, features = b.value, b.context.graph.device.info.features
    constant = b.constant is not None and b.constant.ndim == 2
    if constant and not transposed and value.dtype == "f16" and "cooperative_matrix2" in features:
        return ops.permute(value, axes=(1, 0)), True
    return value, transposed


@maps("MatMul")
def matmul(a: Term, b: Term) -> Value:
    row, column = a.value.rank == 1, b.value.rank == 1
    left = ops.unsqueeze(a.value, [0]) if row else a.value
    right, transposed = (ops.unsqueeze(b.value, [1]), False) if column else _weight(b)
    result = product(a, left, right, transposed)
    added = [axis for axis, vector in ((-2, row), (-1, column)) if vector]
    return ops.squeeze(result, axes=added) if added else result


@maps("Gemm")
def _gemm(
    a: Term,
    b: Term,
    c: Term | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    with a.context.widening(abs(alpha) < 1):  # only the scaled product need fit f16
        left = ops.unsqueeze(a.value, [0]) if a.known_rank == 1 else a.value
        if transA and a.rank > 1:
            left = a.context.permute(left, last_two_swapped(a.rank))
        result = product(a, left, *_weight(b, bool(transB)))
        if a.known_rank == 1:
            result = ops.squeeze(result, axes=[0])
        if alpha != 1:
            result = ops.mul(result, alpha)
        if c is not None and beta != 0:
            result = ops.add(result, c.value if beta == 1 else ops.mul(c.value, beta))
    return cast(result, a.context.stored(a.dtype))


@maps("Det")
def _det(x: Term) -> Value:
    return cast(ops.det(cast(x.unrounded, "f32")), x.context.stored(x.dtype))

"""Finding the ops that exporters decompose.

A pattern is matched backwards from its last node, and its op is recorded in that node's place. The
steps before were recorded too, and the graph drops those that nothing else reads.
"""

from collections.abc import Iterator
from functools import reduce
from math import isclose, pi, sqrt

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.graph.nodes import Value

from .ops_attention import attend
from .ops_norms import absorb, normalize
from .terms import Term, last_two_swapped

#: After these, a mask's huge values are gone.
UNMASKING = ("Attention", "LogSoftmax", "Shape", "Softmax")
# Adding this or less to a score leaves nothing of the score.
_HIDING = -1e30
_LONGEST_PRODUCT = 3


def fuse(term: Term) -> Value | None:
    """One op for a term and the nodes before it, if there is one."""
    if term.dtype.kind != "f" or any(each and each.fault for each in term.inputs):
        return None
    for pattern in _PATTERNS.get(term.op, ()):
        if found := pattern(term):
            return found
    return None


def _either(term: Term, op: str) -> Iterator[tuple[Term, Term]]:
    """The two operands of a commutative op, in both orders."""
    if term.op == op and term.constant is None:
        a, b = term.inputs
        yield from ((a, b), (b, a))


def _number(term: Term, beside: Term) -> float | None:
    """A constant of one element, whose broadcasting adds no axis."""
    if term.constant is None or term.constant.size != 1:
        return None
    return float(term.item) if term.rank <= (beside.value.rank or 0) else None


def _near(number: float | None, wanted: float) -> bool:
    return number is not None and isclose(number, wanted, rel_tol=1e-3)  # as f16 holds it


def _scaling(term: Term) -> tuple[Term, float] | None:
    """x and c, if the term is x * c or x / (1 / c)."""
    for x, other in _either(term, "Mul"):
        if factor := _number(other, x):
            return x, factor
    if term.op == "Div" and (divisor := _number(term.inputs[1], term.inputs[0])):
        return term.inputs[0], 1 / divisor
    return None


def _product(term: Term, depth: int = _LONGEST_PRODUCT) -> tuple[list[Term], float]:
    """A term's factors, and its constant one."""
    if depth and (found := _scaling(term)):
        factors, number = _product(found[0], depth - 1)
        return factors, number * found[1]
    if depth and term.op == "Mul":
        (left, a), (right, b) = (_product(each, depth - 1) for each in term.inputs)
        return left + right, a * b
    if term.op == "Pow" and (power := _number(term.inputs[1], term.inputs[0])) in (2, 3):
        return [term.inputs[0]] * int(power or 0), 1.0
    return [term], 1.0


def _is(term: Term, factors: list[Term], number: float) -> bool:
    found, constant = _product(term)
    return found == factors and _near(constant, number)


def _gelu(term: Term) -> Value | None:
    """x * (1 + erf(x / sqrt(2))) / 2 or its tanh form, multiplied in any order."""
    factors, number = _product(term)
    if len(factors) != 2 or not _near(number, 0.5):
        return None
    for x, gate in (factors, factors[::-1]):
        for curve, one in _either(gate, "Add"):
            if _number(one, curve) != 1 or curve.op not in ("Erf", "Tanh"):
                continue
            if curve.op == "Erf" and _is(curve.inputs[0], [x], sqrt(0.5)):
                return ops.gelu(x.value)
            (inner, *rest), slope = _product(curve.inputs[0])
            cubic = any(a is x and _is(b, [x] * 3, 0.044715) for a, b in _either(inner, "Add"))
            if curve.op == "Tanh" and cubic and not rest and _near(slope, sqrt(2 / pi)):
                return ops.gelu(x.value, approximate="tanh")
    return None


def _silu(term: Term) -> Value | None:
    for x, gate in _either(term, "Mul"):
        if gate.op == "Sigmoid" and x in gate.inputs:
            result: Value = ops.silu(x.value)
            return result
    return None


def _reduced(term: Term, op: str = "ReduceMean") -> tuple[Term, list[int]] | None:
    """What a term reduces, and over which axes, if they are fixed and kept."""
    if term.op != op or not term.node or not term.node.attrs.get("keepdims", 1):
        return None
    x, axes = term.inputs[0], term.inputs[-1]
    if axes is x or axes.constant is None or not axes.listed or x.value.rank is None:
        return None
    return x, sorted(map(x.axis, axes.listed))


def _log_softmax(term: Term) -> Value | None:
    """x - log(sum(exp(x))), whose steps would round a probability near 1 to 1."""
    x, log = term.inputs
    total = _reduced(log.inputs[0], "ReduceSum") if log.op == "Log" else None
    if not total or total[0].op != "Exp" or x not in total[0].inputs or len(total[1]) > 1:
        return None
    result: Value = ops.log_softmax(x.value, axis=total[1][0])
    return result


def _over_root(term: Term) -> Iterator[tuple[Term, Term]]:
    """x and v, if the term is x / sqrt(v)."""
    if term.op == "Div" and term.inputs[1].op == "Sqrt":
        yield term.inputs[0], term.inputs[1].inputs[0]
    for x, other in _either(term, "Mul"):
        if other.op not in ("Div", "Pow", "Reciprocal"):
            continue
        first, last = other.inputs[0], other.inputs[-1]
        if other.op == "Pow":
            if _number(last, first) == -0.5:
                yield x, first
        elif last.op == "Sqrt" and (other.op == "Reciprocal" or _number(first, last) == 1):
            yield x, last.inputs[0]


def _norm(term: Term) -> Value | None:
    """x / sqrt(mean(x * x) + epsilon), which is a layer norm if x is y - mean(y)."""
    for x, under in _over_root(term):
        for variance, small in _either(under, "Add"):
            epsilon, mean = _number(small, variance), _reduced(variance)
            if epsilon is None or epsilon < 0 or not mean or not _squares(mean[0], x):
                continue
            axes, op = mean[1], ops.rms_norm
            if x.op == "Sub" and _reduced(x.inputs[1]) == (x.inputs[0], axes):
                x, op = x.inputs[0], ops.layer_norm
            context, order = x.context, [a for a in range(x.rank) if a not in axes] + axes
            y = normalize(context, op, context.permute(x.value, order), -len(axes), epsilon)
            return context.permute(y, np.argsort(order).tolist())
    return None


def _squares(term: Term, x: Term) -> bool:
    if term.op == "Pow":
        return term.inputs[0] is x and _number(term.inputs[1], x) == 2
    return term.op == "Mul" and list(term.inputs) == [x, x]


def _affine(term: Term) -> Value | None:
    """A norm's scale or bias."""
    for x, other in _either(term, term.op):
        if x.device and (found := absorb(x.device, other, shift=term.op == "Add")):
            return found
    return None


def _swapped(term: Term) -> Value | None:
    """The last two axes swapped, by way of a view of rank 3."""
    turned = term.inputs[0]
    if turned.op != "Transpose" or turned.node.attrs.get("perm") != (0, 2, 1):
        return None
    flat, shape = turned.inputs[0], term.inputs[1]
    if flat.op != "Reshape" or (flat.inputs[0].value.rank or 0) < 3 or flat.value.rank != 3:
        return None
    x: Term = flat.inputs[0]
    order = last_two_swapped(x.rank)
    if flat.shape[1:] != x.shape[-2:] or shape.items != [x.shape[axis] for axis in order]:
        return None
    return x.context.permute(x.value, order)


def _unscaled(term: Term) -> tuple[Value, float]:
    """A term without its constant factor, which may come before a transpose."""
    if found := _scaling(term):
        value, factor = _unscaled(found[0])
        return value, factor * found[1]
    if term.op == "Transpose" and (order := term.node and term.node.attrs.get("perm")):
        value, factor = _unscaled(term.inputs[0])
        if factor != 1:
            return term.context.permute(value, order), factor
    return term.value, 1.0


def _logits(term: Term) -> tuple[Term, float, list[Value]] | None:
    """The product that scores come from, their scale, and the masks that are added to them."""
    if term.op == "MatMul":
        return term, 1.0, []
    if scaling := _scaling(term):
        found = _logits(scaling[0])
        return (found[0], found[1] * scaling[1], []) if found and not found[2] else None
    if term.op == "Where":
        condition, *branches = term.inputs
        for scores, fill in (branches, branches[::-1]):
            if (_number(fill, scores) or 0) <= _HIDING and (found := _logits(scores)):
                sides = (0.0, fill.value) if scores is branches[0] else (fill.value, 0.0)
                return found[0], found[1], [*found[2], ops.where(condition.value, *sides)]
    for scores, mask in _either(term, "Add"):
        if _may_be_logits(scores) and (found := _logits(scores)):
            return found[0], found[1], [*found[2], mask.value]
    return None


def _may_be_logits(term: Term, depth: int = 4) -> bool:
    """This keeps the search from following a long chain of sums."""
    if term.op == "MatMul":
        return True
    steps = depth > 0 and term.op in ("Add", "Div", "Mul", "Where")
    return steps and any(_may_be_logits(each, depth - 1) for each in term.inputs)


def _attention(term: Term) -> Value | None:
    """softmax(q @ k.T * scale + mask) @ v."""
    weights, values = term.inputs
    if weights.op == "Where":  # PyTorch makes a row that sees no key 0, as the op does
        test, zero, kept = weights.inputs
        if test.op == "IsNaN" and test.inputs[0] is kept and _number(zero, kept) == 0:
            weights = kept
    if weights.op != "Softmax" or (rank := weights.value.rank) not in (2, 3, 4):
        return None
    if weights.node.attrs.get("axis", -1 if weights.node.version >= 13 else 1) not in (
        -1,
        rank - 1,
    ):
        return None
    if not (found := _logits(weights.inputs[0])):
        return None
    product, scale, masks = found
    (q, a), (k, b), v = *map(_unscaled, product.inputs), values.value
    # The op broadcasts only masks, and heads of keys and values.
    if not q.rank == k.rank == v.rank == rank or k.shape[:-2] != v.shape[:-2]:
        return None
    if q.shape[:-3] != k.shape[:-3] or k.shape[-3:-2] not in (q.shape[-3:-2], (1,)):
        return None
    for mask in masks:
        pairs = zip(product.shape[::-1], mask.shape[::-1] if mask.rank else (), strict=False)
        if mask.rank is None or any(size == 1 and own != 1 for size, own in pairs):
            return None
    context, added = term.context, list(range(4 - rank))
    k = context.permute(k, last_two_swapped(rank))
    if added:
        q, k, v = (ops.unsqueeze(x, added) for x in (q, k, v))
    y = attend(
        context, q, k, v, mask=reduce(ops.add, masks) if masks else None, scale=scale * a * b
    )
    return ops.squeeze(y, axes=added) if added else y


_PATTERNS = {
    "Add": (_affine,),
    "Div": (_gelu, _norm),
    "MatMul": (_attention,),
    "Mul": (_gelu, _silu, _norm, _affine),
    "Reshape": (_swapped,),
    "Sub": (_log_softmax,),
}

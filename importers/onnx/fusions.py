"""Finding the ops that exporters decompose.

A pattern is matched backwards from its last node, and its op is recorded in that node's place. The
steps before were recorded too, and the graph drops those that nothing else reads. A pattern
must give what its steps give for NaN and infinities too, but for `_atan2` where y is 0.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import inf, isclose, pi, sqrt

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.graph.nodes import Value

from .fused_attention import fuse_attention
from .fused_precision import fuse_between_casts, fuse_faint_scale, fuse_faint_sum
from .fused_rotary import fuse_partial_rotary, fuse_rotary, fuse_rotary_halves
from .matching import either, joined, number, peeled, piece, reduced, scaling, swapped
from .ops_norms import absorb, normalize
from .precision import assign
from .table import MAPPINGS, call
from .terms import Norm, Term, last_two_swapped
from .uses import MOVES

_LONGEST_PRODUCT = 3


def fuse(term: Term) -> Value | None:
    """One op for a term and the nodes before it, if there is one."""
    if term.dtype.kind != "f" or any(each and each.fault for each in term.inputs):
        return None
    for pattern in _PATTERNS.get(term.op, ()):
        if (found := pattern(term)) is not None:
            return found
    return None


def _near(found: float, wanted: float, term: Term) -> bool:
    """Whether a constant is the wanted one, as far as the term's dtype and exporters write it."""
    return isclose(found, wanted, rel_tol=1e-3 if term.dtype == np.float16 else 2e-5)


def _product(term: Term, depth: int = _LONGEST_PRODUCT) -> tuple[list[Term], float]:
    """A term's factors, and its constant one."""
    if depth and (found := scaling(term)):
        factors, constant = _product(found[0], depth - 1)
        return factors, constant * found[1]
    if depth and term.op == "Mul":
        (left, a), (right, b) = (_product(each, depth - 1) for each in term.inputs)
        return left + right, a * b
    if term.op == "Pow" and (power := number(term.inputs[1], term.inputs[0])) in (2, 3):
        return [term.inputs[0]] * int(power or 0), 1.0
    return [term], 1.0


def _is(term: Term, factors: list[Term], wanted: float) -> bool:
    found, constant = _product(term)
    return found == factors and _near(constant, wanted, term)


def _gelu(term: Term) -> Value | None:
    """x * (1 + erf(x / sqrt(2))) / 2 or its tanh form, multiplied in any order."""
    factors, constant = _product(term)
    if len(factors) != 2 or not _near(constant, 0.5, term):
        return None
    for x, gate in (factors, factors[::-1]):
        for curve, one in either(gate, "Add"):
            if number(one, curve) != 1 or curve.op not in ("Erf", "Tanh"):
                continue
            if curve.op == "Erf" and _is(curve.inputs[0], [x], sqrt(0.5)):
                assign(term, "Gelu", [x])
                return ops.gelu(x.value)
            (inner, *rest), slope = _product(curve.inputs[0])
            cubic = any(a is x and _is(b, [x] * 3, 0.044715) for a, b in either(inner, "Add"))
            if curve.op == "Tanh" and cubic and not rest and _near(slope, sqrt(2 / pi), term):
                assign(term, "Gelu", [x])
                return ops.gelu(x.value, approximate="tanh")
    return None


def _under_silu(term: Term) -> Term | None:
    """x, if the term is x * sigmoid(x)."""
    if term.op == "Swish" and term.node:
        return term.inputs[0] if term.node.attrs.get("alpha", 1) == 1 else None
    pairs = either(term, "Mul")
    return next((x for x, gate in pairs if gate.op == "Sigmoid" and x in gate.inputs), None)


def _silu(term: Term) -> Value | None:
    if not (x := _under_silu(term)):
        return None
    assign(term, "Swish", [x])
    result: Value = ops.silu(x.value)
    return result


def _swiglu(term: Term) -> Value | None:
    """silu(gate) * up, where the two are the halves of one tensor."""
    for curve, up in either(term, "Mul"):
        gate, second = _under_silu(curve), piece(up)
        if gate and second:
            x, width = second[0], second[0].shape[-1]
            halves = (x, range(width // 2)), (x, range(width // 2, width))
            if width % 2 == 0 and (piece(gate), second) == halves:
                assign(term, "Mul", term.inputs)
                return ops.swiglu(x.value)
    return None


def _log_softmax(term: Term) -> Value | None:
    """x - log(sum(exp(x))), where x is y - max(y). Its steps would round a sum near 1 to 1."""
    x, log = term.inputs
    total = reduced(log.inputs[0], "ReduceSum") if log.op == "Log" else None
    if not total or total[0].op != "Exp" or x not in total[0].inputs or len(total[1]) > 1:
        return None
    # Without the maximum, the steps overflow where the op does not.
    if x.op != "Sub" or reduced(x.inputs[1], "ReduceMax") != (x.inputs[0], total[1]):
        return None
    assign(term, "LogSoftmax", x.inputs[:1])
    result: Value = ops.log_softmax(x.inputs[0].value, axis=total[1][0])
    return result


def _over_root(term: Term) -> Iterator[tuple[Term, Term]]:
    """x and v, if the term is x / sqrt(v)."""
    if term.op == "Div" and term.inputs[1].op == "Sqrt":
        yield term.inputs[0], term.inputs[1].inputs[0]
    for x, other in either(term, "Mul"):
        if other.op not in ("Div", "Pow", "Reciprocal"):
            continue
        first, last = other.inputs[0], other.inputs[-1]
        if other.op == "Pow":
            if number(last, first) == -0.5:
                yield x, first
        elif last.op == "Sqrt" and (other.op == "Reciprocal" or number(first, last) == 1):
            yield x, last.inputs[0]


def _norm(term: Term) -> Value | None:
    """x / sqrt(mean(x * x) + epsilon), which is a layer norm if x is y - mean(y)."""
    for x, under in _over_root(term):
        for variance, small in either(under, "Add"):
            epsilon, mean = number(small, variance), reduced(variance, "ReduceMean")
            if epsilon is None or not 0 <= epsilon < inf or not mean or not _squares(mean[0], x):
                continue
            axes, op = mean[1], ops.rms_norm
            if x.op == "Sub" and reduced(x.inputs[1], "ReduceMean") == (x.inputs[0], axes):
                x, op = x.inputs[0], ops.layer_norm
            context, order = x.context, [a for a in range(x.rank) if a not in axes] + axes
            assign(term, "LayerNormalization", [x])
            y = normalize(context, Norm(op, context.permute(x.value, order), -len(axes), epsilon))
            return context.permute(y, np.argsort(order).tolist())
    return None


def _squares(term: Term, x: Term) -> bool:
    if term.op == "Pow":
        return term.inputs[0] is x and number(term.inputs[1], x) == 2
    return term.op == "Mul" and list(term.inputs) == [x, x]


def _affine(term: Term) -> Value | None:
    """A norm's scale or bias."""
    for x, other in either(term, term.op):
        if x.device is not None and x.device in term.context.norms:
            assign(term, "Affine", [x, other])
            if (found := absorb(x.device, other, shift=term.op == "Add")) is not None:
                return found
    return None


def _narrowed_norm(term: Term) -> Value | None:
    """A norm between a cast to f32 and one back to f16. The f16 kernel does just that."""
    context, source = term.context, term.inputs[0].device
    norm = None if source is None else context.norms.get(source)
    if term.dtype != np.float16 or not norm or norm.scale is not None:
        return None
    if norm.x not in context.widened:
        return None
    assign(term, "Cast", term.inputs)
    return normalize(context, replace(norm, x=context.widened[norm.x]))


def _group_norm(term: Term) -> Value | None:
    """A plain instance norm of a view in which each group is a channel."""
    norm, shape = term.inputs
    if norm.op != "InstanceNormalization" or norm.inputs[0].op != "Reshape" or not term.node:
        return None
    view, scale, bias = norm.inputs
    if scale.constant is None or bias.constant is None or view.known_rank != 3:
        return None
    if not np.all(scale.constant == 1) or np.any(bias.constant):
        return None
    x, groups = view.inputs[0], scale.constant.size
    sizes = MAPPINGS["Reshape"](norm, shape, **term.node.attrs).shape
    if not isinstance(sizes, tuple) or len(sizes) < 2 or view.shape[:2] != (sizes[0], groups):
        return None
    if type(sizes[1]) is not int or not groups or sizes[1] % groups:
        return None
    assign(term, "GroupNormalization", [x])
    source = x.value if x.shape == sizes else ops.reshape(x.value, sizes)
    epsilon = norm.node.attrs.get("epsilon", 1e-5)
    found = Norm(ops.group_norm, source, 1 - len(sizes), epsilon, groups=groups)
    return normalize(term.context, found)


def _swapped(term: Term) -> Value | None:
    if not (x := swapped(term)):
        return None
    assign(term, "Transpose", [x])
    return x.context.permute(x.value, last_two_swapped(x.rank))


def _alone(term: Term) -> Value | None:
    """A concat of one tensor, which is how an empty cache is traced."""
    if len(term.inputs) > 1:
        return None
    assign(term, "Concat", term.inputs)
    result: Value = term.inputs[0].unrounded  # its readers cast it, if they need to
    return result


def _rolled(term: Term) -> tuple[Term, int, int] | None:
    """x, an axis and a count, if the term moves that many slices of x from the start to the end."""
    axis = term.node.attrs["axis"] if term.node and term.op == "Concat" else 0
    parts = joined(term, axis)
    tail, head = (piece(part, axis) for part in parts) if parts else (None, None)
    if not tail or not head or tail[0] is not head[0]:
        return None
    x, count = head[0], len(head[1])
    positions = range(x.shape[axis])
    whole = (tail[1], head[1]) == (positions[count:], positions[:count])
    return (x, x.axis(axis), count) if whole else None


def _roll(term: Term) -> Value | None:
    """Rolls along two neighbouring axes, as of shifted windows, which one gather of rows does."""
    outer = _rolled(term)
    inner = outer and _rolled(outer[0])
    if not outer or not inner or abs(outer[1] - inner[1]) != 1:
        return None
    x, first = inner[0], min(outer[1], inner[1])
    if first + 2 == x.rank:  # single elements are better left to a concat, which keeps any layout
        return None
    height, width = x.shape[first : first + 2]
    rows = np.arange(height * width, dtype=np.int32).reshape(height, width)
    rows = np.roll(rows, (-outer[2], -inner[2]), (outer[1] - first, inner[1] - first))
    assign(term, "Concat", [x])
    merged = ops.flatten(x.value, start=first, end=first + 1)
    result: Value = ops.gather(merged, term.context.graph.weight(rows), axis=first)
    return result


def _look_up(term: Term) -> Value | None:
    """Rows of a quantized table, of which no others are decoded."""
    table, indices = term.inputs
    context = term.context
    if table.device not in context.tables or not term.node:
        return None
    if table.axis(term.node.attrs.get("axis", 0)) or indices.known_rank is None:
        return None
    assign(term, "Gather", term.inputs)
    return context.cast(context.tables[table.device](indices.value), context.stored(term.dtype))


def _packed_product(term: Term) -> Value | None:
    """A product with the rows of a matrix of blocks, which are never stored as floats."""
    a, b, *bias = term.inputs
    attrs = term.node.attrs if term.node else {}
    weight, _, order = peeled(b, scales=False)
    linear = term.context.linears.get(weight.device) if weight.device else None
    if not linear or tuple(order) != ((0, 1) if attrs.get("transB") else (1, 0)):
        return None
    if attrs.get("transA") or attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1:
        return None
    assign(term, term.op, term.inputs)
    return ops.add(linear(a.value), bias[0].value) if bias else linear(a.value)


def _unpadded(term: Term) -> Value | None:
    x, pads = term.inputs[:2]
    if pads.constant is None or pads.constant.any():
        return None
    assign(term, "Pad", term.inputs)
    result: Value = x.value
    return result


def _times_one(term: Term) -> Value | None:
    x, factor = scaling(term) or (term, 0)
    if factor != 1:
        return None
    assign(term, term.op, term.inputs)
    return x.value


def _unexpanded(term: Term) -> Value | None:
    """Arithmetic with `y.expand_as(x)`, as `normalize` has. The op itself broadcasts as far."""
    for index, (x, copies) in enumerate((term.inputs, term.inputs[::-1])):
        if copies.op != "Expand" or copies.inputs[1].host is None or x.known_rank is None:
            continue
        y, sizes = copies.inputs
        if not y.fault and isinstance(sizes.items, list) and sizes.items == list(x.shape):
            operands = [y, x] if index else [x, y]
            assign(term, term.op, operands)
            assert term.node
            result: Value = call(MAPPINGS[term.op], term.node, term.context, operands)
            return result
    return None


def _atan2(term: Term) -> Value | None:
    """atan(y / x), turned by pi where x is negative. At the origin it is PyTorch's 0, and not NaN.

    Vocoders take the phase of bins that hold only rounding errors, which may well be exactly 0.
    The first and last bins of a real signal have an imaginary part of 0, and where they are
    negative, the steps give -pi. The models were trained on PyTorch's pi, so a spectrum gets that.
    """
    left, turned, angle = term.inputs
    if (left.op, turned.op, angle.op) != ("Less", "Where", "Atan") or angle.inputs[0].op != "Div":
        return None
    (y, x), (above, more, less) = angle.inputs[0].inputs, turned.inputs
    steps = (
        (left, "Less", x, 0),
        (above, "Greater", y, 0),
        (more, "Add", angle, pi),
        (less, "Sub", angle, pi),
    )
    for step, op, operand, wanted in steps:
        found = number(step.inputs[1], operand) if step.op == op else None
        if found is None or step.inputs[0] is not operand or not _near(found, wanted, term):
            return None
    assign(term, "Where", term.inputs)
    real = ops.equal(y.unrounded, 0)
    behind = ops.where(real, more.value, turned.value) if _is_spectrum(y) else turned.value
    origin = ops.logical_and(real, ops.equal(x.unrounded, 0))
    result: Value = ops.where(origin, 0, ops.where(left.value, behind, angle.value))
    return result


def _is_spectrum(term: Term) -> bool:
    while term.op in MOVES or term.op == "Cast":
        term = term.inputs[0]
    return term.op in ("DFT", "STFT")


_PATTERNS = {
    "Add": (_affine, fuse_rotary, fuse_faint_sum, _unexpanded),
    "Cast": (_narrowed_norm, fuse_between_casts),
    "Concat": (_alone, fuse_rotary_halves, fuse_partial_rotary, _roll),
    "Div": (_times_one, _gelu, _norm, _unexpanded),
    "Gather": (_look_up,),
    "Gemm": (_packed_product,),
    "MatMul": (_packed_product, fuse_attention),
    "Mul": (_times_one, _gelu, _silu, _swiglu, _norm, _affine, fuse_faint_scale, _unexpanded),
    "Pad": (_unpadded,),
    "Reshape": (_swapped, _group_norm),
    "Sub": (_log_softmax, _unexpanded),
    "Where": (_atan2,),
}

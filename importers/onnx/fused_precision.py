"""Finding the f32 steps between f16 values that an f16 kernel can do as they are written."""

from math import ceil, log2

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.formats import Array
from shaderloom.runtime.graph.nodes import Value

from . import ranks, table
from .matching import either
from .precision import assign
from .terms import Need, Term
from .uses import SINGULAR

_F16 = np.finfo(np.float16)
#: Whichever dtype these read and write, they compute in f32. The norms read their weights too.
_NORMS = {f"{kind}Normalization" for kind in ("Group", "Instance", "Layer", "RMS")}
_IN_F32 = _NORMS | {
    *("GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Resize"),
    *("LogSoftmax", "Softmax", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"),
}


def fuse_between_casts(term: Term) -> Value | None:
    """An op between a cast to f32 and one back to f16, which is what its f16 kernel does."""
    context, inner = term.context, term.inputs[0]
    if term.dtype != np.float16 or inner.op not in _IN_F32 or inner.device is None:
        return None
    if not inner.node or len(inner.node.outputs) > 1 or inner.returned or ranks.mapping(inner):
        return None
    x, *others = inner.inputs
    weights = [each for each in others if each] if inner.op in _NORMS else []
    if x.device not in context.widened or not all(map(_is_half, weights)):
        return None
    assign(term, "Cast", term.inputs)
    floats, context.floats = context.floats, "f16"
    try:
        results = table.call(table.MAPPINGS[inner.op], inner.node, context, inner.inputs)
    finally:
        context.floats = floats
    result: Value = results[0] if isinstance(results, list) else results
    return result if result.dtype == "f16" else None


def _is_half(term: Term) -> bool:
    """Whether f16 holds an f32 term exactly."""
    if term.constant is not None:
        return _rounds_to_itself(term.constant)
    value, context = term.device, term.context
    if value is None or value in context.widened:
        return value is not None
    return value in context.graph._open().origins and (
        value._constant and context.graph.host(_rounds_to_itself, value)
    )


def _rounds_to_itself(array: Array) -> bool:
    with np.errstate(over="ignore"):
        return bool(np.all(array.astype(np.float16) == array))


def fuse_faint_scale(term: Term) -> Value | None:
    """An activation times a vector that is too small for f16, as a layer scale starts out.

    The result is f32. For a sum it also has an f16 form, whose two factors f16 does hold.
    """
    context = term.context
    for x, scale in either(term, "Mul"):
        if x.need != Need.HALF or x.constant is not None or scale.constant is None:
            continue
        sizes = np.abs(scale.constant)
        if not context.uses or sizes.size < 2 or not 0 < sizes.max() < _F16.smallest_normal:
            continue
        power = max(2.0 ** ceil(log2(sizes.max())), float(_F16.smallest_normal))
        if np.any((sizes > 0) & (sizes < power * _F16.smallest_normal)):
            continue
        assign(term, "Mul", term.inputs)
        result = ops.mul(x.value, scale.value)
        rest = context.graph.weight(scale.constant / power, dtype="f16")
        context.addends[result] = ops.mul(ops.mul(x.stored_as("f16"), rest), power)
        return result
    return None


def fuse_faint_sum(term: Term) -> Value | None:
    """Such a product plus an ordinary activation, which is an ordinary activation again."""
    context = term.context
    for faint, other in either(term, "Add"):
        if faint.device is None or other.need != Need.HALF or other.constant is not None:
            continue
        source, order = context.permuted.get(faint.device, (faint.device, None))
        if source not in context.addends or not context.uses:
            continue
        assign(term, "Add", [other])
        if term.need == Need.HALF and context.uses.readers[term.name].isdisjoint(SINGULAR):
            addend = context.addends[source]
            return ops.add(addend if order is None else context.permute(addend, order), other.value)
    return None

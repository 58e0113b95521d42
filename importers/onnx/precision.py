"""Which float values are stored as f16 under `precision="f16"`, and which stay f32.

f16 starts at the heavy products and at embedding tables, and spreads to what is computed from
them, except where a value needs f32's range or exactness. `Uses` is the backward half of the
analysis, and says what each value is read for. `assign` is the forward half. It runs as each node
is recorded, when the host has already folded the constants.
"""

from collections.abc import Sequence

import numpy as np

from .terms import Need, Term
from .uses import ATTENTION, BOUNDED, MOVES, NORMS, PLACES, PRODUCTS, Uses

_F16 = np.finfo(np.float16)
# f16 holds no fraction of a value beyond this, so adding such a constant erases the other operand.
_LARGEST_ADDEND = 1024
# Activations reach the hundreds, so a greater factor than this can take them past f16's range.
_LARGEST_FACTOR = 128

#: From ordinary operands, these can give results that f16 has no range for.
_GROWING = {"CumSum", "Exp", "Reciprocal", "ReduceProd", "ReduceSum"} | {
    "Cosh",
    "CumProd",
    "Det",
    "DFT",
    "Expm1",
    "ReduceL1",
    "ReduceSumSquare",
    "Sinh",
    "STFT",
    "Tan",
}
#: The attributes that become elements of a result, or multiply them in its dtype.
_OPERAND_ATTRS = {
    "ConstantOfShape": ["value"],
    "Gemm": ["alpha", "beta"],
    "Resize": ["extrapolation_value"],
}


def assign(term: Term, op: str, inputs: Sequence[Term | None]) -> None:
    """Decide the dtype in which `op` computes a term from these inputs, and the term's need."""
    context = term.context
    if context.uses is None:
        return
    if op == "Cast":
        term.need = need = _cast(term, inputs[0], context.uses)
    else:
        need = _join(term, op, _operands(term, op, inputs), context.uses)
        term.need = Need.ANY if op in BOUNDED and need in (Need.WIDE, Need.EXACT) else need
    context.floats = "f16" if need == Need.HALF else "f32"
    apply_uses(term)


def apply_uses(term: Term) -> None:
    """Settle a value that could take either dtype, by what reads it."""
    uses = term.context.uses
    if uses is None or term.need != Need.ANY:
        return
    if term.dtype == np.float16 or term.name in uses.narrowed:
        term.need = Need.HALF
    elif term.name in uses.exact:
        term.need = Need.WIDE


def _cast(term: Term, source: Term | None, uses: Uses) -> Need:
    assert source
    if term.dtype == np.float16:
        return Need.HALF
    if source.dtype == np.float16:
        return Need.PINNED
    if source.dtype.kind == "b":
        return Need.HALF if term.name in uses.narrowed else Need.ANY
    return Need.EXACT


def _operands(term: Term, op: str, inputs: Sequence[Term | None]) -> list[Term]:
    """The floats whose elements the result is made of."""
    if op in ATTENTION:  # the kernel reads a mask in either dtype
        inputs = [each for index, each in enumerate(inputs) if index != ATTENTION[op]]
    elif op in PLACES:
        inputs = [each for index, each in enumerate(inputs) if index != PLACES[op]]
    elif op == "Resize":
        inputs = inputs[:1]
    attrs = term.node.attrs if term.node else {}
    numbers = (np.asarray(attrs[name]) for name in _OPERAND_ATTRS.get(op, ()) if name in attrs)
    inputs = [*inputs, *(Term(term.context, "", term.dtype, number) for number in numbers)]
    return [each for each in inputs if each and each.dtype.kind == "f"]


def _join(term: Term, op: str, operands: Sequence[Term], uses: Uses) -> Need:
    """What computing a term needs, given what its operands need."""
    computed = [each.need for each in operands if each.constant is None]
    unfit = [
        each
        for index, each in enumerate(operands)
        if not _fits(each, op, index) and not _is_lost(each, term, op, operands, uses)
    ]
    need = max(computed, default=Need.ANY)
    if need == Need.PINNED:
        return need
    exact = term.name in uses.exact and term.dtype != np.float16
    if op in PRODUCTS:
        # A convolution of integers is a first layer that reads pixels or samples.
        counts = need == Need.EXACT and not op.startswith("Conv")
        scores = term.name in uses.scores and term.dtype != np.float16 and op != "Attention"
        return Need.WIDE if unfit or counts or exact or scores else Need.HALF
    if op == "Range" or (unfit and op in ("Div", "Mul")):
        return Need.EXACT
    if unfit or need == Need.EXACT:
        return Need.EXACT if all(each == Need.EXACT for each in computed) else Need.WIDE
    if exact or _grows(term, op, operands, uses):
        return Need.WIDE
    # Where no product follows, a fed value costs no hot path its f16.
    fed_last = term.name in uses.last and Need.ANY in computed
    if need == Need.HALF and (fed_last or _follows_cast(term, op, operands, uses)):
        return Need.WIDE
    if need == Need.ANY and (term.dtype == np.float16 or _starts_half(term, op, operands, uses)):
        return Need.HALF
    return need


def _follows_cast(term: Term, op: str, operands: Sequence[Term], uses: Uses) -> bool:
    """Whether it computes with a value that an f32 model casts to f32, as `x.float()` does."""
    if term.node is None or op != term.op or op in MOVES:  # a fused op computes in f32 anyway
        return False
    if term.name in uses.last:
        return not uses.cast.isdisjoint(term.node.inputs)
    # A tracer hands the result of a cast that changes nothing to every later reader of its input.
    # So a residual sum seems to read the cast before a norm, although the model never asked for it.
    if op == "Add" and all(each.constant is None for each in operands):
        return False
    return op not in NORMS | BOUNDED and not uses.upcast.isdisjoint(term.node.inputs)


def _starts_half(term: Term, op: str, operands: Sequence[Term], uses: Uses) -> bool:
    """Whether it is a row of an embedding table, or only moves what is about to be narrowed."""
    if op == "Gather" and operands and operands[0].constant is not None and operands[0].rank > 1:
        return True
    return op in MOVES and term.name in uses.narrowed


def _grows(term: Term, op: str, operands: Sequence[Term], uses: Uses) -> bool:
    """Whether f16 may lack the range for a result, although it has that for the operands."""
    readers = uses.readers[term.name]
    if op in ("Sigmoid", "Softmax"):
        return "Log" in readers
    if op == "Pow" or (op == "Mul" and len(operands) == 2 and operands[0] is operands[1]):
        return not readers or not readers <= PRODUCTS
    if op in ("Div", "Mul") and op == term.op:
        if term.name in uses.last:  # no product follows, so f32 costs little
            return True
        if not readers <= PRODUCTS and _amplifies(op, operands):
            return True
    if op == "Mul":  # the terms of a dot product
        gated = any(each.constant is not None or each.op in BOUNDED for each in operands)
        return not gated and not readers.isdisjoint(("ReduceMean", "ReduceSum"))
    return op in _GROWING


def _amplifies(op: str, operands: Sequence[Term]) -> bool:
    """Whether a Mul has a large constant factor, or a Div a small constant divisor."""
    for operand in operands[1:] if op == "Div" else operands:
        if operand.constant is not None:
            sizes = np.abs(operand.constant)
            if np.any(sizes < 1 / _LARGEST_FACTOR if op == "Div" else sizes > _LARGEST_FACTOR):
                return True
    return False


def _is_lost(tiny: Term, term: Term, op: str, operands: Sequence[Term], uses: Uses) -> bool:
    """Whether a constant is too small for f16, but only joins a sum that f16 rounds by as much.

    Such are the bias of a layer between two others, and a token that gets a position added.
    """
    assert tiny.constant is not None
    if term.name in uses.last or not np.all(np.abs(tiny.constant) < _F16.smallest_normal):
        return False
    if op in MOVES:
        return term.name in uses.offset
    others = [each for each in operands if each is not tiny]
    if op == "Add":
        is_bias = tiny.constant.size > 1 and any(each.op in PRODUCTS for each in others)
    else:
        is_bias = op in ("Conv", "ConvTranspose", "Gemm") and tiny in term.inputs[2:]
        is_bias &= tiny not in term.inputs[:2]
    ordinary = any(each.need == Need.HALF and each.constant is None for each in others)
    return is_bias and ordinary and term.name not in uses.magnified


def _fits(operand: Term, op: str, index: int) -> bool:
    """Whether f16 holds a constant well enough for its place among an op's operands."""
    array, arithmetic = operand.constant, op in ("Add", "Div", "Mul", "Sub")
    if array is None or not array.size or (array.dtype == np.float16 and not arithmetic):
        return True
    peak = max(-float(array.min()), float(array.max()))
    if not np.isfinite(peak):
        peak = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    largest = _LARGEST_ADDEND if op in ("Add", "Sub") else float(_F16.max)
    if peak > largest or 0 < peak < _F16.smallest_normal:
        return False
    # A tiny weight is lost beside the others in a sum, but each factor or divisor acts alone.
    if op in ("Div", "Mul"):
        least = _F16.smallest_normal if op == "Div" and index else _F16.smallest_subnormal
        return not np.any((array != 0) & (np.abs(array) < least))
    return True

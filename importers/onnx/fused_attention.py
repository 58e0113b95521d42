"""Finding softmax(q @ k.T * scale + mask) @ v, with any chain of additive and boolean masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import Any

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.graph.nodes import Value

from .matching import either, number, scaling
from .ops_attention import additive, attend
from .precision import assign
from .terms import Context, Term, last_two_swapped

_LONGEST_CHAIN = 6  # the steps from the product to the softmax; a long residual sum is no chain


@dataclass(frozen=True)
class _Mask:
    """A term that is added to the scores, or with `fill` a condition that replaces some of them."""

    term: Term
    fill: float | None = None
    hides: bool = False  # the condition is true of the scores that are replaced


@dataclass(frozen=True)
class _Scores:
    product: Term
    scale: float = 1.0
    masks: tuple[_Mask, ...] = ()  # in the order in which they apply


def fuse_attention(term: Term) -> Value | None:
    weights, v = term.inputs
    weights, guarded = _without_nan_guard(_uncast(weights))
    if weights.op != "Softmax" or (rank := weights.known_rank) not in (2, 3, 4):
        return None
    assert weights.node
    axis = weights.node.attrs.get("axis", -1 if weights.node.version >= 13 else 1)
    scores = _scores(weights.inputs[0]) if axis in (-1, rank - 1) else None
    if scores is None:
        return None
    (q, q_factor, q_order), (k, k_factor, k_order) = map(_unscaled, scores.product.inputs)
    scale = scores.scale * q_factor * k_factor
    if not 1e-30 < abs(scale) < 1e30 or v.known_rank != rank:
        return None
    # The unfused product gives the sizes that everything broadcasts to.
    sizes = ops.matmul(weights.stored_as(v.unrounded.dtype), v.unrounded).shape[:-1]
    if not _suits_the_op(scores, v, sizes):
        return None

    context, added = term.context, list(range(4 - rank))
    assign(term, "Attention", [q, k, v])
    keys = context.permute(context.permute(k.value, k_order), last_two_swapped(rank))
    operands = [context.permute(q.value, q_order), keys, v.value]
    if len({operand.dtype for operand in operands}) > 1:
        operands = [context.cast(operand, "f32") for operand in operands]
    if added:
        operands = [ops.unsqueeze(operand, added) for operand in operands]
    settings = _masking(context, scores.masks, operands[0])
    sizes = (1,) * len(added) + sizes
    settings |= {"scale": scale, "nan_rows": "zero" if guarded else "nan"}
    y = attend(context, operands[0], operands[1], operands[2], sizes, **settings)
    return context.cast(ops.squeeze(y, axes=added) if added else y, context.stored(term.dtype))


def _uncast(term: Term) -> Term:
    """The op keeps its weights in f32, whichever floats the model rounds them to."""
    while term.op == "Cast" and term.inputs[0].dtype.kind == "f":
        term = term.inputs[0]
    return term


def _without_nan_guard(weights: Term) -> tuple[Term, bool]:
    """PyTorch replaces weights that are NaN by 0, for the sake of rows that see no key."""
    if weights.op == "Where":
        test, zero, kept = weights.inputs
        if test.op == "IsNaN" and test.inputs[0] is kept and number(zero, kept) == 0:
            return _uncast(kept), True
    return weights, False


def _scores(term: Term, depth: int = _LONGEST_CHAIN) -> _Scores | None:
    if term.op == "MatMul":
        return _Scores(term)
    if not depth:
        return None
    if term.op == "Cast" and term.inputs[0].dtype == np.float16:
        return _scores(term.inputs[0], depth - 1)
    if scaled := scaling(term):
        found = _scores(scaled[0], depth - 1)
        return replace(found, scale=found.scale * scaled[1]) if found and not found.masks else None
    candidates = [(inner, _Mask(mask)) for inner, mask in either(term, "Add")]
    if term.op == "Where":
        condition, chosen, other = term.inputs
        for inner, constant, hides in ((chosen, other, False), (other, chosen, True)):
            fill = number(constant, inner)
            if fill is not None and (isfinite(fill) or fill == -inf):
                candidates.append((inner, _Mask(condition, fill, hides)))
    for inner, mask in candidates:
        if found := _scores(inner, depth - 1):
            return replace(found, masks=(*found.masks, mask))
    return None


def _unscaled(term: Term) -> tuple[Term, float, Sequence[int]]:
    """x, c and an order, where the term is x times the constant c with its axes in that order."""
    if found := scaling(term):
        x, factor, order = _unscaled(found[0])
        return x, factor * found[1], order
    perm = term.node.attrs.get("perm") if term.node and term.op == "Transpose" else None
    if perm:
        x, factor, order = _unscaled(term.inputs[0])
        if factor != 1:
            return x, factor, [order[axis] for axis in perm]
    return term, 1.0, range(term.known_rank or 0)


def _suits_the_op(scores: _Scores, v: Term, sizes: Sequence[Any]) -> bool:
    """Whether no operand is sure to need a copy. The op broadcasts only masks and shared heads."""
    q, k = scores.product.inputs
    if not q.known_rank == k.known_rank == v.known_rank:
        return False
    if any(mask.term.known_rank is None for mask in scores.masks):
        return False
    shared = k.shape[-3:-2] == v.shape[-3:-2] == (1,)
    pairs = [*zip(q.shape, sizes, strict=False), (k.shape[-1], v.shape[-2])]
    for x in (k, v):
        pairs += zip(x.shape[: -3 if shared else -2], sizes, strict=False)
    return not any(own == 1 and size != 1 for own, size in pairs)


def _masking(context: Context, masks: Sequence[_Mask], q: Value) -> dict[str, Any]:
    """A chain of masks as the op takes it: `fill` where `keep` is false, and then `mask` added."""
    once, keep, fill, total = context.once, None, -inf, None
    for mask in masks:
        value = mask.term.unrounded
        if mask.fill is None:
            total = value if total is None else _sum(context, total, value)
            continue
        visible = once(ops.logical_not, value) if mask.hides else value
        if keep is None and total is None:
            keep, fill = visible, mask.fill
            continue
        # A later fill replaces the earlier masks too, so all the fills move into the sum.
        if keep is not None and fill != 0:
            filled = once(ops.where, keep, 0.0, fill)
            total = filled if total is None else _sum(context, filled, total)
        shown = 0.0 if total is None else context.cast(total, "f32")
        total, fill = once(ops.where, visible, shown, mask.fill), 0.0
        keep = visible if keep is None else once(ops.logical_and, keep, visible)
    settings = {"keep": keep, "mask": None if total is None else additive(context, total, q)}
    return settings if fill == -inf else settings | {"fill": fill}


def _sum(context: Context, a: Value, b: Value) -> Value:
    return context.once(ops.add, context.cast(a, "f32"), context.cast(b, "f32"))

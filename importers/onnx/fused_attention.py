"""Finding softmax(q @ k.T * scale + mask) @ v, with any chain of additive and boolean masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import Any

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.graph.nodes import Value

from .heads import operands as heads_of
from .matching import either, number, peeled, scaling
from .ops_attention import additive, attend
from .precision import assign
from .terms import Context, Term, expand, last_two_swapped

_LONGEST_CHAIN = 8  # the steps from the product to the softmax; a long residual sum is no chain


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
    softcap: float = 0.0
    view: Term | None = None  # a reshape of the scores that is yet to be undone
    unviewed: int = 0  # how many of the masks come before it


def fuse_attention(term: Term) -> Value | None:
    weights, v = term.inputs
    weights, guarded = _without_nan_guard(_uncast(weights))
    if weights.op != "Softmax" or (rank := weights.known_rank) not in (2, 3, 4):
        return None
    assert weights.node
    axis = weights.node.attrs.get("axis", -1 if weights.node.version >= 13 else 1)
    scores = _scores(weights.inputs[0]) if axis in (-1, rank - 1) else None
    if scores is None or scores.view:
        return None
    (q, q_factor, q_order), (k, k_factor, k_order) = map(peeled, scores.product.inputs)
    scale = scores.scale * q_factor * k_factor
    if not 1e-30 < abs(scale) < 1e30 or v.known_rank != rank:
        return None
    # The unfused product gives the sizes that everything broadcasts to.
    sizes = ops.matmul(weights.stored_as(v.unrounded.dtype), v.unrounded).shape[:-1]
    if not _suits_the_op(scores, v, sizes):
        return None

    context, added = term.context, list(range(4 - rank))
    v, _, v_order = peeled(v, scales=False)
    assign(term, "Attention", [q, k, v])
    sources = (q, q_order), (k, [k_order[axis] for axis in last_two_swapped(rank)]), (v, v_order)
    operands = (
        [context.permute(x.value, order) for x, order in sources] if added else heads_of(*sources)
    )
    if len({operand.dtype for operand in operands}) > 1:
        operands = [context.cast(operand, "f32") for operand in operands]
    if added:
        operands = [ops.unsqueeze(operand, added) for operand in operands]
    settings = _masking(context, scores.masks, operands[0])
    sizes = (1,) * len(added) + sizes
    settings |= {"scale": scale, "softcap": scores.softcap}
    settings |= {"nan_rows": "zero" if guarded else "nan"}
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
    if term.op == "Reshape":
        found = _scores(term.inputs[0], depth - 1)
        return found and _reshaped(found, term)
    if scaled := scaling(term):
        inner, factor = scaled
        capped = inner.op == "Tanh" and factor > 0
        found = _scores(inner.inputs[0] if capped else inner, depth - 1)
        if not found or found.masks or found.softcap:
            return None
        return replace(found, scale=found.scale * factor, softcap=factor if capped else 0.0)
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


def _reshaped(found: _Scores, term: Term) -> _Scores | None:
    """Scores that are masked with their batches in groups, as Swin's are by window.

    The reshape that undoes the view moves to the masks.
    """
    if not term.known_rank or not term.inputs[0].known_rank:
        return None
    if term.shape == term.inputs[0].shape:
        return found
    if not found.view:
        return replace(found, view=term, unviewed=len(found.masks))
    before, middle = found.view.inputs[0].shape, found.view.shape
    if len(before) < 3 or term.shape[1:] != before[1:] or middle[-2:] != before[-2:]:
        return None
    kept = 3 if len(before) > 3 and middle[-3:] == before[-3:] else 2
    masks = list(found.masks[: found.unviewed])
    for mask in found.masks[found.unviewed :]:
        if mask.term.known_rank is None or mask.term.rank > len(middle):
            return None
        shape = (1,) * (len(middle) - mask.term.rank) + mask.term.shape
        grows = any(own not in (1, size) for own, size in zip(shape, middle, strict=True))
        if grows and term.shape != before:
            return None
        sizes = [*middle[:-kept], *[1] * kept], [*before[:-kept], *shape[-kept:]]
        value = term.context.once(_regrouped, mask.term.unrounded, *sizes)
        masks.append(replace(mask, term=Term(term.context, "", mask.term.dtype, device=value)))
    return replace(found, masks=tuple(masks), view=None)


def _regrouped(mask: Value, groups: Sequence[Any], shape: Sequence[Any]) -> Value:
    return ops.reshape(expand(mask, groups, len(groups)), shape)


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

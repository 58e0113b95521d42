"""Finding softmax(q @ k.T * scale + mask) @ v, with any chain of additive and boolean masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, isfinite, prod
from typing import Any

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.formats import Array
from shaderloom.runtime.graph.nodes import Value

from .heads import Operand
from .heads import operands as heads_of
from .matching import either, number, peeled, scaling
from .ops_attention import additive, attend
from .precision import assign
from .terms import Context, Term, expand, last_two_swapped

_LONGEST_CHAIN = 8  # the steps from the product to the softmax; a long residual sum is no chain
#: A model with a factor for each head and wider heads attends across channels, over few rows.
_WIDEST_SCALED = 128
_WIDEST_RATIO = 128  # between such factors, so that f16 keeps the digits of the scaled queries


@dataclass(frozen=True)
class _Mask:
    """A term that is added to the scores, or with `fill` a condition that replaces some of them."""

    term: Term
    fill: float | None = None
    hides: bool = False  # the condition is true of the scores that are replaced
    viewed: tuple[tuple[Any, ...], Term] | None = None  # other batch axes, and the term for those


@dataclass(frozen=True)
class _Scores:
    product: Term
    scale: float = 1.0
    masks: tuple[_Mask, ...] = ()  # in the order in which they apply
    softcap: float = 0.0
    by_head: Array | None = None  # a further factor for each head, of at most 1
    view: Term | None = None  # a reshape of the scores that is yet to be undone
    unviewed: int = 0  # how many of the masks come before it


def fuse_attention(term: Term) -> Value | None:
    weights, v = term.inputs
    weights, guarded = _without_nan_guard(_uncast(weights))
    if (rank := weights.known_rank) not in (2, 3, 4) or v.known_rank != rank:
        return None
    scores = _under_softmax(weights)
    if scores is None or scores.view:
        return None
    # The unfused product gives the sizes that everything broadcasts to.
    whole = ops.matmul(weights.stored_as(v.unrounded.dtype), v.unrounded).shape
    if not _suits_the_op(scores, v, whole[:-1]):
        return None
    (q, q_factor, q_order), (k, k_factor, k_order) = map(peeled, scores.product.inputs)
    sources = [(q, q_order), (k, [k_order[axis] for axis in last_two_swapped(rank)])]
    sources.append(peeled(v, scales=False)[::2])
    scale, masks, sizes = scores.scale * q_factor * k_factor, scores.masks, whole[:-1]
    if merged := _before_merging(sources):
        found = [peeled(x, scales=x is not merged[2]) for x in merged]
        sources, scale = [each[::2] for each in found], scale * found[0][1] * found[1][1]
        sizes = (*merged[0].shape[:2], sizes[1])
        masks = tuple(_by_head(mask, sizes[:2]) for mask in masks)
    if not 1e-30 < abs(scale) < 1e30:
        return None

    context, added = term.context, list(range(3 - len(sizes)))
    assign(term, "Attention", [x for x, _ in sources])
    if added:
        operands = [ops.unsqueeze(context.permute(x.value, order), added) for x, order in sources]
    else:
        operands = heads_of(*sources)
    if len({operand.dtype for operand in operands}) > 1:
        operands = [context.cast(operand, "f32") for operand in operands]
    if (factors := scores.by_head) is not None:
        weight = context.graph.tensor(factors, operands[0].dtype, factors.shape)
        operands[0] = ops.mul(operands[0], weight)
    settings = _masking(context, masks, operands[0])
    settings |= {"scale": scale, "softcap": scores.softcap}
    settings |= {"nan_rows": "zero" if guarded else "nan"}
    sizes = (1,) * len(added) + sizes
    y = attend(context, operands[0], operands[1], operands[2], sizes, **settings)
    y = context.cast(y, context.stored(term.dtype))
    return y if rank == 4 else ops.flatten(y, end=4 - rank)


def _under_softmax(weights: Term) -> _Scores | None:
    """The softmax may have been taken in a view of the scores, which a reshape then undoes."""
    softmax = _uncast(weights.inputs[0]) if weights.op == "Reshape" else weights
    if softmax.op != "Softmax" or weights.returned or softmax.returned or not softmax.known_rank:
        return None
    assert softmax.node
    axis = softmax.node.attrs.get("axis", -1 if softmax.node.version >= 13 else 1)
    found = _scores(softmax.inputs[0]) if axis in (-1, softmax.rank - 1) else None
    return _reshaped(found, weights) if found and softmax is not weights else found


def _before_merging(sources: Sequence[Operand]) -> list[Term] | None:
    """[B, H, T, D] of each operand, where the model makes one axis of the batches and heads."""
    if any(x.op != "Reshape" or tuple(order) != (0, 1, 2) for x, order in sources):
        return None
    wholes: list[Term] = [x.inputs[0] for x, _ in sources]
    for (x, _), whole in zip(sources, wholes, strict=True):
        if whole.known_rank != 4 or whole.shape != (*wholes[0].shape[:2], *x.shape[1:]):
            return None
    heads = wholes[0].shape[1]
    return wholes if type(heads) is int and heads > 1 else None


def _by_head(mask: _Mask, batches: tuple[Any, ...]) -> _Mask:
    """A mask of [B * H, T, S] as one of [B, H, T, S]."""
    if mask.viewed and mask.viewed[0] == batches:
        return replace(mask, term=mask.viewed[1])
    if mask.term.rank < 3 or mask.term.shape[0] == 1:
        return mask
    sizes = [prod(batches), 1, 1], [*batches, *mask.term.shape[1:]]
    value = mask.term.context.once(_regrouped, mask.term.unrounded, *sizes)
    return replace(mask, term=_like(mask.term, value))


def _uncast(term: Term) -> Term:
    """The op keeps its weights in f32, whichever floats the model rounds them to.

    A model that has the option to return its weights also reshapes them there and back.
    """
    if term.returned:
        return term
    if term.op == "Cast" and term.inputs[0].dtype.kind == "f":
        return _uncast(term.inputs[0])
    if term.op == "Reshape" and term.known_rank and term.inputs[0].op == "Reshape":
        before: Term = term.inputs[0].inputs[0]
        same = before.known_rank == term.rank and before.shape[1:] == term.shape[1:]
        if same and not term.inputs[0].returned:
            return _uncast(before)
    return term


def _without_nan_guard(weights: Term) -> tuple[Term, bool]:
    """PyTorch replaces weights that are NaN by 0, for the sake of rows that see no key."""
    if weights.op == "Where" and not weights.returned:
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
    for inner, factors in either(term, "Mul"):
        if (found := _scores(inner, depth - 1)) and (found := _scaled_by_head(found, factors)):
            return found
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


def _scaled_by_head(found: _Scores, term: Term) -> _Scores | None:
    """Scores times a constant for each head, as in cosine attention, which learns its logarithm.

    The largest factor joins the scale, so that what is left for the queries cannot overflow them.
    """
    factors, q = term.constant, found.product.inputs[0]
    if term.op == "Exp" and (logarithms := term.inputs[0].constant) is not None:
        with np.errstate(over="ignore"):
            factors = np.exp(logarithms)
    if factors is None or found.masks or found.softcap or found.view or found.by_head is not None:
        return None
    if q.known_rank != 4 or type(q.shape[3]) is not int or q.shape[3] > _WIDEST_SCALED:
        return None
    if factors.shape not in ((q.shape[1], 1, 1), (1, q.shape[1], 1, 1)):
        return None
    sizes = np.abs(factors.astype(np.float64))
    if not 0 < (largest := float(sizes.max(initial=0))) < _WIDEST_RATIO * sizes.min(initial=inf):
        return None
    return replace(found, scale=found.scale * largest, by_head=factors.astype(np.float32) / largest)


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
    if term.shape == found.product.shape:  # so no mask has made the scores any larger
        before = term.shape
    regrouped = _same_rows(before, middle) and _same_rows(term.inputs[0].shape, term.shape)
    if regrouped and term.shape[:-1] == before[:-1] and term.inputs[0].shape[:-1] == middle[:-1]:
        last = -1  # rows may have been reshaped to a length of -1, which is a new symbol
    elif len(before) > 2 and term.shape[1:] == before[1:] and middle[-2:] == before[-2:]:
        last = len(middle)
    else:
        return None
    kept = 3 if len(before) > 3 and middle[-3:] == before[-3:] else 2
    masks = list(found.masks[: found.unviewed])
    for mask in found.masks[found.unviewed :]:
        if mask.term.known_rank is None or mask.term.rank > len(middle):
            return None
        shape = (1,) * (len(middle) - mask.term.rank) + mask.term.shape
        grows = any(own not in (1, size) for own, size in zip(shape, middle[:last], strict=False))
        if grows and term.shape != before:
            return None
        sizes = [*middle[:-kept], *[1] * kept], [*before[:-kept], *shape[-kept:]]
        value = term.context.once(_regrouped, mask.term.unrounded, *sizes)
        masks.append(replace(mask, term=_like(mask.term, value), viewed=(middle[:-2], mask.term)))
    return replace(found, masks=tuple(masks), view=None)


def _same_rows(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    """Whether a reshape from one shape to the other only regroups the batches."""
    return min(len(a), len(b)) > 2 and (prod(a[:-2]), a[-2]) == (prod(b[:-2]), b[-2])


def _like(term: Term, value: Value) -> Term:
    return Term(term.context, "", term.dtype, device=value)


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

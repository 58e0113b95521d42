"""The pieces that the patterns of fusions are made of."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isfinite

from shaderloom.generated import ops

from .terms import Term, last_two_swapped


def either(term: Term, op: str) -> Iterator[tuple[Term, Term]]:
    """The two operands of a commutative op, in both orders."""
    if term.op == op:
        a, b = term.inputs
        yield from ((a, b), (b, a))


def number(term: Term, beside: Term) -> float | None:
    """A constant of one element, whose broadcasting adds no axis."""
    if term.constant is None or term.constant.size != 1:
        return None
    return float(term.item) if term.rank <= (beside.known_rank or 0) else None


def scaling(term: Term) -> tuple[Term, float] | None:
    """x and c, if the term is x * c or x / (1 / c)."""
    for x, other in either(term, "Mul"):
        if (factor := number(other, x)) and isfinite(factor):
            return x, factor
    if term.op == "Div" and (divisor := number(term.inputs[1], term.inputs[0])):
        return (term.inputs[0], 1 / divisor) if isfinite(divisor) else None
    return None


def reduced(term: Term, op: str) -> tuple[Term, list[int]] | None:
    """What a term reduces, and over which axes, if they are fixed and kept."""
    if term.op != op or not term.node or not term.node.attrs.get("keepdims", 1):
        return None
    x, axes = term.inputs[0], term.inputs[-1]
    if axes is x or axes.constant is None or not axes.listed or x.known_rank is None:
        return None
    return x, sorted(map(x.axis, axes.listed))


def joined(term: Term, axis: int) -> Sequence[Term] | None:
    """The two parts that a term joins along this axis."""
    if term.op != "Concat" or not term.node or len(term.inputs) != 2:
        return None
    first, second = term.inputs
    if not first.known_rank or first.known_rank != second.known_rank:
        return None
    return term.inputs if first.axis(term.node.attrs["axis"]) == axis % first.rank else None


def piece(term: Term, axis: int = -1) -> tuple[Term, range] | None:
    """What a term is cut from along an axis, and its positions there, if they are fixed."""
    if term.op not in ("Slice", "Split") or not term.node:
        return None
    x, *settings = term.inputs
    if not x.known_rank or type(width := x.shape[axis]) is not int:
        return None
    if any(each and each.constant is None for each in settings):
        return None
    if term.op == "Split":
        if term.name not in term.node.outputs:  # it is the result of a body, under another name
            return None
        count, index = len(term.node.outputs), term.node.outputs.index(term.name)
        sizes = settings[0].listed if settings else [-(-width // count)] * count
        axes, cut = (
            [term.node.attrs.get("axis", 0)],
            slice(sum(sizes[:index]), sum(sizes[: index + 1])),
        )
    else:
        lists: list[list[int]] = [each.listed if each else [] for each in [*settings, None, None]]
        starts, ends, axes, steps = lists[0], lists[1], lists[2] or [0], lists[3] or [1]
        if len(starts) != 1 or steps[0] < 1:
            return None
        cut = slice(starts[0], ends[0], steps[0])
    return (x, range(width)[cut]) if x.axis(axes[0]) == x.axis(axis) else None


def swapped(term: Term) -> Term | None:
    """x, if the term swaps its last two axes by way of a view of rank 3."""
    turned = term.inputs[0] if term.op == "Reshape" else term
    if turned is term or turned.op != "Transpose" or not turned.node:
        return None
    flat, shape = turned.inputs[0], term.inputs[1]
    if turned.node.attrs.get("perm") != (0, 2, 1) or flat.op != "Reshape" or shape.host is None:
        return None
    x: Term = flat.inputs[0]
    if (x.known_rank or 0) < 3 or flat.known_rank != 3 or flat.shape[1:] != x.shape[-2:]:
        return None
    return x if shape.items == [x.shape[axis] for axis in last_two_swapped(x.rank)] else None


def peeled(term: Term, scales: bool = True) -> tuple[Term, float, Sequence[int]]:
    """x, c and an order, where the term is x times the constant c with its axes in that order."""
    if scales and (found := scaling(term)):
        x, factor, order = peeled(found[0])
        return x, factor * found[1], order
    perm = term.node.attrs.get("perm") if term.node and term.op == "Transpose" else None
    if source := (term.inputs[0] if perm else swapped(term)):
        x, factor, order = peeled(source, scales)
        return x, factor, [order[axis] for axis in perm or last_two_swapped(source.rank)]
    order = range(term.known_rank or 0)
    if scales and term.op == "Reshape" and order and (found := scaling(term.inputs[0])):
        view = ops.reshape(found[0].unrounded, term.shape)
        if view.shape == term.shape:
            return replace(found[0], host=None, device=view, op="", uploads={}), found[1], order
    return term, 1.0, order

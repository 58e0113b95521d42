"""The pieces that the patterns of fusions are made of."""

from collections.abc import Iterator
from math import isfinite

from .terms import Term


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

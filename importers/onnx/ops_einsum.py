"""Einsum, as diagonals, sums and a batched product for each operand after the first."""

from collections import Counter
from collections.abc import Sequence
from math import prod
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value

from .ops_math import product
from .table import maps
from .terms import INT64, Term

#: An axis is named by a letter, or by its place in the ellipsis, counted from the end.
Label = str | int


class _Operand(NamedTuple):
    value: Value
    labels: list[Label]

    def sizes(self, labels: Sequence[Label]) -> list[Any]:
        return [self.value.shape[self.labels.index(label)] for label in labels]


@maps("Einsum")
def _einsum(*inputs: Term, equation: str) -> Value:
    first = inputs[0]
    named, wanted = _parse(equation, [term.rank for term in inputs])
    readers = Counter(label for each in (*named, wanted) for label in set(each))
    # A sum or product on the way may pass f16's range, although the result does not.
    with first.context.widening(len(inputs) > 2 or (len(inputs) == 2 and 1 in readers.values())):
        pairs = zip(inputs, named, strict=True)
        pending = [_diagonals(t, _Operand(t.value, each)) for t, each in pairs]
    while len(pending) > 1:
        # Operands that share axes go first, since an outer product is large.
        left = pending.pop(0)
        shared = [len({*left.labels} & {*each.labels}) for each in pending]
        right = pending.pop(shared.index(max(shared)))
        needed = {*wanted, *(label for each in pending for label in each.labels)}
        pending.insert(0, _contracted(first, left, right, needed))
    result = _arranged(first, _summed(first, pending[0], set(wanted)), wanted)
    return first.context.cast(result, first.context.stored(first.dtype))


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each input, and those of the result."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    if given.count(",") + 1 != len(ranks):
        raise Error(f"the equation `{equation}` does not have {len(ranks)} inputs")

    def labels(text: str, spread: int) -> list[Label]:
        before, dots, after = text.partition("...")
        if not set(before + after) <= set(ascii_letters):
            raise Error(f"the equation `{equation}` may hold only letters and one ellipsis a term")
        return [*before, *range(-spread if dots else 0, 0), *after]

    texts = zip(given.split(","), ranks, strict=True)
    named = [labels(text, rank - len(text.replace("...", ""))) for text, rank in texts]
    if [len(each) for each in named] != list(ranks):
        raise Error(f"the equation `{equation}` does not suit inputs of ranks {list(ranks)}")
    uses = Counter(label for each in named for label in each)
    if not arrow:
        once = (label for label, count in uses.items() if count == 1 and isinstance(label, str))
        result = "..." + "".join(sorted(once))
    wanted = labels(result, sum(isinstance(label, int) for label in uses))
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set(uses):
        raise Error(f"the result in `{equation}` repeats a letter, or has one that no input has")
    return named, wanted


def _arranged(term: Term, x: _Operand, labels: Sequence[Label]) -> Value:
    return term.context.permute(x.value, [x.labels.index(label) for label in labels])


def _diagonals(term: Term, x: _Operand) -> _Operand:
    """With each repeated label once."""
    for label, count in Counter(x.labels).items():
        for _ in range(count - 1):
            pair = [axis for axis, each in enumerate(x.labels) if each == label][:2]
            others = [axis for axis in range(len(x.labels)) if axis not in pair]
            squares = term.context.permute(x.value, others + pair)
            side = squares.shape[-1]
            steps = term.context.graph.host(_diagonal, *squares.shape[-2:])
            places = term.context.upload(steps, INT64, (side,))
            value = ops.gather(ops.flatten(squares, start=-2), places, axis=-1)
            x = _Operand(value, [*(x.labels[axis] for axis in others), label])
    return x


def _diagonal(rows: int, columns: int) -> Any:
    if rows != columns:
        raise Error(f"a letter of Einsum stands for both {rows} and {columns} in one input")
    return np.arange(rows) * (rows + 1)


def _summed(term: Term, x: _Operand, kept: set[Label]) -> _Operand:
    axes = [axis for axis, label in enumerate(x.labels) if label not in kept]
    if not axes:
        return x
    total = ops.checked_sum if term.dtype == INT64 else ops.sum
    return _Operand(total(x.value, axes=axes), [label for label in x.labels if label in kept])


def _contracted(term: Term, a: _Operand, b: _Operand, needed: set[Label]) -> _Operand:
    """The product of two operands, summed over the labels that are not needed later."""
    a, b = _summed(term, a, needed | {*b.labels}), _summed(term, b, needed | {*a.labels})
    both = [label for label in a.labels if label in b.labels]
    batch, inner = ([each for each in both if (each in needed) == kept] for kept in (True, False))
    rows, columns = ([label for label in x.labels if label not in both] for x in (a, b))
    labels = batch + rows + columns
    pairs = zip(a.sizes(inner), b.sizes(inner), strict=True)
    if not inner or term.dtype.kind != "f" or any((m == 1) != (n == 1) for m, n in pairs):
        # There is no sum, no product for this dtype, or an axis of the sum that broadcasts.
        every = labels + inner
        left, right = (_spread(term, x, every) for x in (a, b))
        terms = (ops.checked_mul if term.dtype == INT64 else ops.mul)(left, right)
        return _summed(term, _Operand(terms, every), set(labels))

    def matrices(x: _Operand, down: list[Label], across: list[Label]) -> Value:
        shape = [*x.sizes(batch), prod(x.sizes(down)), prod(x.sizes(across))]
        return ops.reshape(_arranged(term, x, batch + down + across), shape)

    transposed = b.labels[-1] in inner
    right = matrices(b, columns, inner) if transposed else matrices(b, inner, columns)
    y = product(term, matrices(a, rows, inner), right, transposed)
    return _Operand(ops.reshape(y, [*y.shape[:-2], *a.sizes(rows), *b.sizes(columns)]), labels)


def _spread(term: Term, x: _Operand, labels: list[Label]) -> Value:
    """With its axes in this order, and one of size 1 for each label that it lacks."""
    value = _arranged(term, x, [label for label in labels if label in x.labels])
    return ops.unsqueeze(value, [i for i, label in enumerate(labels) if label not in x.labels])

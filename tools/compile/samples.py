"""Sizes at which to lower a graph and try its variants. Other sizes still run, maybe more slowly.

A model seldom says how its dimensions are tied, as a mask's length is to those of the past and the
new tokens. So a guess that the graph refuses is mended one size at a time, until it is taken.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, Array
from shaderloom.runtime.graph.feeds import DeclaredInput
from shaderloom.runtime.graph.symbols import Symbol, SymbolTable, Values, freeze, symbols_in

Leaves = dict[Symbol, Any]

#: The batch, an image's height and width, and the first length, in each of the first guesses.
_GUESSES = ((2, 224, 256, 40), (2, 64, 96, 5), (1, 32, 32, 2), (1, 512, 512, 1024), (1, 1, 1, 1))
_MOST_STEPS = 12
_SHORT = 8


class Sampler:
    """`fixed` has the dimensions that state has now."""

    def __init__(
        self, table: SymbolTable, declared: Mapping[str, DeclaredInput | Symbol], fixed: Leaves
    ) -> None:
        self._table, self._fixed = table, fixed
        self._inputs = [each for each in declared.values() if isinstance(each, DeclaredInput)]
        self._scalars = [each for each in declared.values() if isinstance(each, Symbol)]
        self._batches: list[Symbol] = []
        self._sides: list[Symbol] = []
        self._lengths: list[Symbol] = []
        seen = set(fixed)
        for pattern in (each.pattern for each in self._inputs):
            image = len(pattern) >= 4 and all(isinstance(dim, Symbol) for dim in pattern[-2:])
            for axis, dim in enumerate(pattern):
                if isinstance(dim, Symbol) and dim not in seen:
                    seen.add(dim)
                    side = image and axis >= len(pattern) - 2
                    batch = axis == 0 and len(pattern) > 1
                    (self._sides if side else self._batches if batch else self._lengths).append(dim)
        self._counts = [scalar for scalar in self._scalars if scalar._kind is int]
        self._free = [*self._batches, *self._sides, *self._lengths, *self._counts]
        self._refusal = ""

    def samples(self, asked: Sequence[Leaves], seen: Sequence[Leaves]) -> list[Values]:
        """The first has no special sizes. If any are `asked` for, few are added to those."""
        given = [self._table.evaluate(leaves, None) for leaves in (*asked, *seen)]
        for values in given:
            self._table.check(values)
        starts = [self._bumped(leaves) for leaves in asked[:1]] or list(map(self._guess, _GUESSES))
        starts += [self._bumped(leaves) for leaves in seen]
        mended = (values for values in map(self._mended, starts) if values is not None)
        base = next(itertools.chain(mended, given), None)
        if base is None:
            raise Error(
                f"no sizes were found that the graph takes. The last try gave: {self._refusal}\n"
                "  fix: give the shapes of a run, with `shapes=` or --shape"
            )
        found = [base, *given]
        if self._free and not asked:
            leaves = {symbol: base[symbol] for symbol in base if symbol._function is None}
            found += filter(None, (self._mended(leaves | c, k) for c, k in self._changes(leaves)))
        leaves_of = (freeze([values.get(leaf) for leaf in self._leaves()]) for values in found)
        return list(dict(zip(leaves_of, found, strict=True)).values())

    def _leaves(self) -> list[Symbol]:
        return [*self._free, *(each.elements for each in self._inputs)]

    def _guess(self, sizes: tuple[int, int, int, int]) -> Leaves:
        """No two lengths are equal, so that a plan does not rely on that."""
        batch, *sides, length = sizes
        leaves: Leaves = dict.fromkeys(self._scalars, 1.0) | dict.fromkeys(self._counts, 3)
        leaves |= dict.fromkeys(self._batches, batch) | dict(
            zip(self._sides, itertools.cycle(sides))
        )
        step = length * 2 // 5
        leaves |= {dim: length + step * place for place, dim in enumerate(self._lengths)}
        return leaves | self._fixed

    def _bumped(self, leaves: Leaves) -> Leaves:
        larger = dict(zip(self._free, itertools.count(3, 2))) | dict.fromkeys(self._batches, 2)
        return leaves | {dim: size for dim, size in larger.items() if leaves[dim] < 2}

    def _changes(self, base: Leaves) -> Iterator[tuple[Leaves, Collection[Symbol]]]:
        """Changes to the first sample, each with the sizes that mending it must leave alone."""

        def scaled(dims: Sequence[Symbol], factor: float, more: int = 0) -> Leaves:
            return {dim: max(round(base[dim] * factor), 1) + more for dim in dims}

        for batch in ({}, dict.fromkeys(self._batches, 1)):
            yield batch, batch
            for factor, more in ((1, 1), (1 / 8, 0), (3.2, 0), (12.8, 0), (12, 1)):
                yield batch | scaled(self._lengths, factor, more), batch
            for dim in (*self._lengths, *self._counts):
                for size, factor in ((1, 1), (0, 1), (1, 8), (1, 48))[: 4 if batch else 2]:
                    yield batch | scaled(self._lengths, factor) | {dim: size}, [*batch, dim]
        yield dict.fromkeys(self._batches, 1) | scaled(self._lengths, 51.2), self._batches
        for side in (128, 224, 512):
            yield dict.fromkeys(self._batches, 1) | dict.fromkeys(self._sides, side), self._batches
        yield dict.fromkeys(self._batches, 16), self._batches

    def _mended(self, leaves: Leaves, kept: Collection[Symbol] = ()) -> Values | None:
        """Each step changes the one size that lets the most of the graph be worked out."""
        movable = [dim for dim in self._free if not any(dim is other for other in kept)]
        reached, values, failed = self._progress(leaves)
        for _ in range(_MOST_STEPS):
            if failed is None:
                return values
            sizes = sorted({leaves[dim] for dim in self._free})
            pairs = list(itertools.product(sizes, sizes))
            options = [*sizes, *(a + b for a, b in pairs), *(a - b for a, b in pairs if a > b)]
            options += map(int, re.findall(r"\b\d{1,5}\b", self._refusal))
            involved = _leaves_under(failed)
            tries = [
                leaves | {dim: size}
                for dim in reversed(movable)
                if dim in involved
                for size in dict.fromkeys([*options, 1, 0])
            ]
            for read in (each.elements for each in self._inputs if each.elements in involved):
                tries += [leaves | {read: array} for array in _edits(values[read], [-1, *options])]
            best = reached
            for changed in tries:
                if (progress := self._progress(changed))[0] > reached:
                    leaves, (reached, values, failed) = changed, progress
                if failed is None:
                    break
            if best == reached:
                break
            self._progress(leaves)  # for its refusal
        return values if failed is None else None

    def _progress(self, leaves: Leaves) -> tuple[int, Values, Symbol | None]:
        """How many symbols can be worked out, their values, and the first that cannot."""
        values = Values(leaves)
        for each in self._inputs:
            shape = values.resolve(each.pattern)
            read = each.elements in self._table.symbols
            if read and (each.elements not in values or values[each.elements].shape != shape):
                values[each.elements] = np.ones(shape, DTYPES[each.value.dtype].numpy)
        for count, symbol in enumerate(self._table.ordered):
            try:
                values[symbol] = values.compute(symbol)
            except Error as error:
                self._refusal = str(error)
                return count, values, symbol
        return len(self._table.ordered), values, None


def _edits(array: Array, numbers: Sequence[int]) -> Iterator[Array]:
    """A short input that the host reads, such as a shape, with another number in one place."""
    for place in range(array.size if array.size <= _SHORT and array.dtype.kind == "i" else 0):
        for number in dict.fromkeys(numbers):
            edited = array.copy()
            edited.flat[place] = number
            yield edited


def _leaves_under(symbol: Symbol) -> set[Symbol]:
    seen, stack = set[Symbol](), [symbol]
    while stack:
        fresh = symbols_in(stack.pop()._args) - seen
        seen |= fresh
        stack += fresh
    return seen

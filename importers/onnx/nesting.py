"""A graph inside a graph: the body of a branch or a loop, and how terms pass in and out of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import MAX_RANK
from shaderloom.runtime.graph.graph import Graph
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import Symbol

from . import host, sequences
from .model import Port
from .recording import declare
from .sequences import Packed, Pattern, common
from .terms import INT64, STORED, Context, Dtype, Term


@dataclass(frozen=True)
class Kind:
    """What is known of a tensor or a sequence that passes. Its symbols are the outer graph's."""

    dtype: Dtype
    patterns: tuple[Pattern, ...]  # one, or none for a sequence that is empty
    is_sequence: bool = False

    def __or__(self, other: "Kind") -> "Kind":
        """What holds of either."""
        if (self.dtype, self.is_sequence) != (other.dtype, other.is_sequence):
            raise Error(f"a value is {self} on one path and {other} on another")
        patterns = self.patterns + other.patterns
        return replace(self, patterns=patterns and (common(patterns),))

    def __str__(self) -> str:
        return f"a {'sequence' if self.is_sequence else 'tensor'} of {self.dtype}"

    @property
    def is_packed(self) -> bool:
        """An input has a fixed rank, so a tensor without one passes as a sequence of one."""
        return self.is_sequence or self.patterns[0] is None

    @property
    def wires(self) -> list[tuple[Pattern, Dtype]]:
        """The tensors that it passes as."""
        if self.is_packed:
            return [((None,), self.dtype), ((None, MAX_RANK), INT64)]
        return [(self.patterns[0], self.dtype)]

    def send(self, term: Term) -> list[Value]:
        if not self.is_packed:
            return [sequences.stored(term)]
        context = term.context
        whole = term if self.is_sequence else sequences.sequence(context, term.dtype, [term])
        members = sequences.packed(whole)
        return [members.flat, context.upload(members.table, INT64, (None, MAX_RANK))]

    def receive(self, wires: Iterator[Term]) -> Term:
        first = next(wires)
        if not self.is_packed:
            return first
        context, members = first.context, Packed(first.unrounded, next(wires).array, self.patterns)
        if self.is_sequence:
            return sequences.sequence(context, self.dtype, members)
        return Term(context, "", self.dtype, device=sequences.pick(context, members, 0, None))


def kind_of(term: Term) -> Kind:
    if term.members is None:
        return Kind(term.dtype, (None if term.known_rank is None else tuple(term.shape),))
    members = term.members
    patterns = members.patterns if isinstance(members, Packed) else [m.fixed_shape for m in members]
    return Kind(term.dtype, (common(patterns),) if patterns else (), is_sequence=True)


class Body:
    """A graph of its own. Its inputs are those that `take` declares, then what it captures."""

    def __init__(self, outer: Context) -> None:
        self.graph = Graph(outer.graph.device)
        self.context = Context(
            self.graph, outer.uses, outer.read_back, outer.faults, outer.within, outer.seeds
        )
        self.context.branch_ranks = outer.branch_ranks
        self.captured: list[Any] = []  # values and symbols of the outer graph
        self._names: dict[Symbol, str] = {}  # of the outer graph's sizes
        self._outer: dict[Symbol, Symbol] = {}

    def take(self, kind: Kind, name: str) -> Term:
        return kind.receive(iter([self._input(name, *wire) for wire in kind.wires]))

    def capture(self, term: Term) -> Term:
        """An outer term as this body sees it. What the host knows of it stays known."""
        if term.constant is not None:
            return Term(self.context, term.name, term.dtype, term.constant)
        kind = kind_of(term)
        if not isinstance(term.host, np.ndarray):
            self.captured += kind.send(term)
            return self.take(kind, term.name)
        self.captured.append(term.array)
        inner = self.take(kind, term.name)
        inner.need, inner.fed = term.need, True
        if isinstance(inner.host, np.ndarray):
            inward = {outer: size for size, outer in self._outer.items()}
            pairs = zip(term.items, inner.items, strict=True)
            items = [inward.get(a, b) if isinstance(a, Symbol) else a for a, b in pairs]
            inner.host = host.gathered(items, term.shape, term.dtype)
        return inner

    def kind_of(self, term: Term) -> Kind:
        """That of a term in this body, in the outer graph's sizes."""
        kind = kind_of(term)
        patterns = tuple(
            shape and tuple(self._outer.get(n) if isinstance(n, Symbol) else n for n in shape)
            for shape in kind.patterns
        )
        return replace(kind, patterns=patterns)

    def give(self, kind: Kind, term: Term) -> None:
        for value in kind.send(term):
            self.graph.output(str(len(self.graph.outputs)), value)

    def _input(self, name: str, pattern: Pattern, dtype: Dtype) -> Term:
        assert pattern is not None
        shape = tuple(
            self._names.setdefault(n, f"{n} ({len(self._names)})") if isinstance(n, Symbol) else n
            for n in pattern
        )
        term = declare(self.context, Port(f"{name} ({len(self.graph.inputs)})", dtype, shape))
        pairs = zip(term.unrounded.shape, pattern, strict=True)
        self._outer.update((own, size) for own, size in pairs if isinstance(size, Symbol))
        return term


def nest(
    context: Context,
    function: Any,
    bodies: Sequence[Body],
    args: Sequence[Any],
    kinds: Sequence[Kind],
) -> list[Term]:
    """The results of a function that runs some bodies, between two stages of the outer graph."""
    wires = [wire for kind in kinds for wire in kind.wires]
    results = [(pattern, STORED[dtype.name]) for pattern, dtype in wires]
    values = context.graph._open().nest(function, [each.graph for each in bodies], args, results)
    pairs = zip(values, wires, strict=True)
    terms = iter([Term(context, "", dtype, device=value) for value, (_, dtype) in pairs])
    return [kind.receive(terms) for kind in kinds]

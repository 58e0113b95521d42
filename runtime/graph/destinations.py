"""Where to write a value so that the permutes and concats after it have nothing left to do.

Nodes are visited last to first. A concat gives each input a part of its own destination, and a
permute gives its input the inverse of its view. A destination is only a wish: lowering writes there
if the producer's variant can, and otherwise the permute or the concat copies as it would have.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.dispatch.views import MOST_RUNS, View, compose, stored
from shaderloom.runtime.formats import BUFFERS, DTYPES, Form

from .movement import LONGEST_CHAIN, SECTOR, Movement, lifted, part, undone, whole
from .nodes import Node, Value
from .symbols import Values, freeze, symbols_in
from .tasks import AnyView, Block

_SMALL = 2**14  # elements; below this a dispatch costs more than any order of access
_VECTOR = 4
_TOGETHER = 16  # about as many inputs as one dispatch of a concat takes


def coalesces(view: View, dtype: str) -> bool:
    """Whether following a view is cheaper than a copy through workgroup memory."""
    return view.size <= _SMALL or view.stretch * DTYPES[dtype].nbytes >= SECTOR


@dataclass(frozen=True, slots=True)
class Destination:
    block: Block
    view: AnyView  # of the value's row-major indices
    saves: tuple[Node, ...]  # the permutes and concats that writing there does, first to last
    depth: int = 0  # of the views that `view` is made of


@dataclass(frozen=True, slots=True)
class Join:
    """A concat that is put together in place."""

    whole: Destination
    parts: Sequence[Destination]  # one for each input
    axis: int


class Destinations:
    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Iterable[Value],
        layouts: Mapping[Node, str],
        movement: Movement,
        values: Values,
        assume: Callable[..., bool],
    ) -> None:
        self._layouts, self._movement = layouts, movement
        self._values, self._assume = values, assume
        self._outputs = set(outputs)
        self._makers = {value: node for node in nodes for value in node.outputs}
        self._readers: dict[Value, list[Node]] = defaultdict(list)
        for node in nodes:
            for value in flat(node.inputs):
                self._readers[value].append(node)
        self.wishes: dict[Value, Destination] = {}
        self.joins: dict[Node, Join] = {}
        self._joined: dict[Value, tuple[Node, int]] = {}  # the last concat of each, and its place
        for node in reversed(nodes):
            if movement.joins(node):
                self._join(node)
            elif self._reorders(node):
                self._pass_back(node)

    def _reorders(self, node: Node) -> bool:
        """Whether a node has all of its input's elements, once each, and is its only reader."""
        if not self._movement.reorders(node):
            return False
        (source,) = flat(node.inputs)
        return len(self._readers[source]) == 1 and source not in self._outputs

    def _pass_back(self, node: Node) -> None:
        (source,), (value,) = flat(node.inputs), node.outputs
        wish = self.wishes.get(value)
        if node.kind == "view":
            if wish:
                self.wishes[source] = wish
            return
        picks = self._movement.picks(node)
        if wish is None:
            if self._read_in_place(value, self._values.resolve(picks), LONGEST_CHAIN):
                return
            wish = _fresh(value, "row_major")
        view = lifted(compose, wish.view, lifted(undone, picks, source.shape))
        if wish.depth < LONGEST_CHAIN and self._values.resolve(view) is not None:
            self.wishes[source] = Destination(wish.block, view, (node, *wish.saves), wish.depth + 1)

    def _read_in_place(self, value: Value, view: View | None, depth: int) -> bool:
        """Whether all that read a value are likely to follow its view, which costs them less."""
        movement, shape = self._movement, self._values.resolve(value.shape)
        if view is None or not depth or value in self._outputs:
            return False
        for reader in self._readers[value]:
            if movement.reshapes(reader):
                follows = self._read_in_place(reader.outputs[0], view, depth - 1)
            elif movement.moves(reader):
                moved = compose(view, self._values.resolve(movement.picks(reader)))
                follows = self._read_in_place(reader.outputs[0], moved, depth - 1)
            else:
                named = zip(reader.op.inputs, reader.inputs, strict=False)
                names = [i.name for i, given in named if any(v is value for v in flat([given]))]
                follows = all(movement.takes_views(reader, name) for name in names)
                follows &= not shape or view.stretch % max(shape[-1], 1) == 0
            if not follows:
                return False
        return True

    def _join(self, node: Node) -> None:
        inputs, (value,), layout = flat(node.inputs), node.outputs, self._layouts[node]
        ranked = all(each.rank is not None for each in (*inputs, value))
        if layout not in BUFFERS or not ranked or any(each._state for each in inputs):
            return
        axis: int = self._values.resolve(found := self._movement.axis(node))
        if join := self._within_later(node, inputs, axis):
            self.joins[node] = join
        else:
            wish = self.wishes.get(value)
            options = [wish] if wish and wish.depth < LONGEST_CHAIN else []
            joins = (self._split(node, own, axis) for own in (*options, _fresh(value, layout)))
            if not (join := next(filter(None, joins), None)):
                return
            self.joins[node] = join
            for index, (each, own) in enumerate(zip(inputs, join.parts, strict=True)):
                self.wishes.setdefault(each, own)
                self._joined.setdefault(each, (node, index))
        # With a fixed axis this holds whenever the call is valid, which nothing else now checks.
        self._assume(_equal, found, axis)

    def _within_later(self, node: Node, inputs: list[Value], axis: int) -> Join | None:
        """A concat of neighbouring inputs of a later one is a part of that one."""
        if inputs[0] not in self._joined:
            return None
        later, first = self._joined[inputs[0]]
        outer, others = self.joins[later], flat(later.inputs)
        taken = others[first : first + len(inputs)]
        if outer.axis != axis or list(map(id, taken)) != list(map(id, inputs)):
            return None
        start = _starts(others, axis)[first]
        view = lifted(
            part, outer.whole.view, later.outputs[0].shape, axis, start, node.outputs[0].shape
        )
        if self._values.resolve(view) is None:
            return None
        own = replace(outer.whole, view=view, saves=(), depth=outer.whole.depth + 1)
        return Join(own, outer.parts[first : first + len(inputs)], axis)

    def _split(self, node: Node, own: Destination, axis: int) -> Join | None:
        """A concat's destination shared out, if its parts are aligned and few need a copy."""
        inputs, shape = flat(node.inputs), node.outputs[0].shape
        parts, seen, copies = [], set[Value](), 0
        for each, start in zip(inputs, _starts(inputs, axis), strict=True):
            view = lifted(part, own.view, shape, axis, start, each.shape)
            layout = own.block.form.layout
            if not _aligned(stored(*self._values.resolve((view, each.shape)), layout), each.dtype):
                return None
            parts.append(Destination(own.block, view, (node, *own.saves), own.depth + 1))
            copies += each in seen or not self._written_in_place(each, seen)
            seen.add(each)
        pays = copies < len(inputs) and copies <= 1 + len(inputs) // _TOGETHER
        return Join(own, parts, axis) if pays else None

    def _written_in_place(self, value: Value, beside: set[Value]) -> bool:
        """Whether a value's producer may be able to write it into the buffer of those `beside`."""
        while (maker := self._makers.get(value)) and not value._constant:
            if value in self.wishes:
                return False
            if not self._reorders(maker):
                name = maker.op.outputs[[v is value for v in maker.outputs].index(True)][0]
                if self._movement.moves(maker) or not beside.isdisjoint(flat(maker.inputs)):
                    return False
                return self._movement.joins(maker) or self._movement.takes_views(maker, name)
            (value,) = flat(maker.inputs)
        return False


def _fresh(value: Value, layout: str) -> Destination:
    form = Form(value.shape, value.dtype, layout)
    return Destination(Block(form), whole(form), ())


def _starts(inputs: Sequence[Value], axis: int) -> list[Any]:
    """Where each input of a concat starts. Each is one symbol, however many sizes it adds up."""
    sizes = [value.shape[axis] for value in inputs]
    if not symbols_in(sizes):
        return list(accumulate(sizes[:-1], initial=0))
    return [lifted(sum, tuple(sizes[:index])) for index in range(len(sizes))]


def _aligned(view: View | None, dtype: str) -> bool:
    """Whether whole vectors can be stored through a view, which no dtype then shares words with."""
    if view is None or len(view.extents) > MOST_RUNS or not coalesces(view, dtype):
        return False
    return not any(n % _VECTOR for n in (view.offset, view.stretch, *view.moves[:-1]))


def _equal(first: Any, second: Any) -> bool:
    return freeze(first) == freeze(second)

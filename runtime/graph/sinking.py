"""Running an elementwise call before the moves that part it from a producer, so that they can fuse.

`f(permute(p), r)` becomes `permute(f(p, r'))`, where `r'` is `r` under the inverse permute. This is
done only where `r'` is likely to need no copy, as when `r` is a residual in `channels_last` and the
permute takes a product's rows back to images.
"""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from math import prod

from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.operands import flat, mapped
from shaderloom.runtime.dispatch.views import View, compose, is_dense, of_layout, stored, view_of
from shaderloom.runtime.formats import DTYPES
from shaderloom.runtime.registry_v1 import Shape, strides

from .movement import COPY, LONGEST_CHAIN, SECTOR, Movement, exists, lifted, same_size, undone
from .nodes import Node, Value
from .storage import LikelyStorage
from .symbols import Values, symbols_in
from .tasks import AnyView


class Sinking:
    def __init__(
        self,
        dispatcher: Dispatcher,
        movement: Movement,
        values: Values,
        assume: Callable[..., bool],
        sources: Mapping[Value, str],
    ) -> None:
        self._dispatcher, self._movement = dispatcher, movement
        self._resolve, self._assume = values.resolve, assume
        self._done: dict[Node, None] = {}
        self._makers: dict[Value, Node] = {}
        self._readers: Counter[Value] = Counter()
        self._storage = LikelyStorage(movement, values, sources)
        #: For each value that this makes, the graph's own that has the same elements.
        self.originals: dict[Value, Value] = {}

    def run(self, nodes: Sequence[Node], outputs: Collection[Value]) -> list[Node]:
        self._readers.update([*outputs, *(value for node in nodes for value in flat(node.inputs))])
        for node in nodes:
            free = node.kind == "call" and node.op.elementwise and node.forced is None
            inputs = flat(node.inputs) if free and not node.outputs[0]._constant else ()
            if not any(self._sink(node, value) for value in inputs):
                self._add(node)
        return list(self._done)

    def _add(self, node: Node) -> None:
        self._done[node] = None
        self._makers.update(dict.fromkeys(node.outputs, node))
        self._storage.add(node)

    def _chain(self, value: Value) -> list[Node]:
        """The moves that lead to a value from a call that can fuse, if nothing else reads them."""
        chain: list[Node] = []
        while self._readers[value] == 1 and (maker := self._makers.get(value)):
            if len(chain) == LONGEST_CHAIN or value._constant or value.rank is None:
                break
            if not self._movement.reorders(maker):
                op = maker.op
                fuses = maker.kind == "call" and (op.fuse or op.program or op.elementwise)
                return chain[::-1] if fuses and maker.forced is None else []
            chain.append(maker)
            (value,) = flat(maker.inputs)
        return []

    def _sink(self, node: Node, moved: Value) -> bool:
        (result,), chain = node.outputs, self._chain(moved)
        if not chain or not self._assume(operator.eq, moved.shape, result.shape):
            return False
        (source,) = flat(chain[0].inputs)
        picks: AnyView = lifted(of_layout, source.shape, "row_major")
        for link in chain:
            if link.kind != "view":
                picks = lifted(compose, picks, self._movement.picks(link))
        back = lifted(undone, picks, source.shape)
        others = dict.fromkeys(value for value in flat(node.inputs) if value is not moved)
        plans = {value: self._plan(value, back, result, source) for value in others}
        if self._resolve(back) is None or any(plan is None for plan in plans.values()):
            return False
        self._assume(exists, back)
        for link in chain:
            self._assume(same_size, source.shape, link.outputs[0].shape)
            del self._done[link]
        operands = {moved: source}
        for value, plan in plans.items():
            operands[value] = self._moved_back(node, value, *plan) if plan else value
        inputs = [mapped(operands.__getitem__, given) for given in node.inputs]
        made = self._value(result, source.shape)
        self._add(replace(node, inputs=inputs, outputs=(made,)))
        for link in chain:
            after = result if link is chain[-1] else self._value(result, link.outputs[0].shape)
            dtypes = dict.fromkeys(link.dtypes, result.dtype)
            self._add(replace(link, inputs=[made], outputs=(after,), dtypes=dtypes))
            made = after
        return True

    def _plan(
        self, value: Value, back: AnyView, result: Value, source: Value
    ) -> tuple[Shape, AnyView] | tuple[()] | None:
        """Another operand's shape and view before the moves: () if it stays, None if none pays."""
        if value.rank == 0:
            return ()
        own, full, shape, view = self._resolve((value.shape, result.shape, source.shape, back))
        spread = compose(_broadcast(own, full), view)
        whole = prod(own) == prod(full) and len(own) == len(full)
        axes = zip(shape, strides(shape), strict=True)
        kept = tuple(whole or _varies(spread, size, span) for size, span in axes)
        picks = lifted(_before, back, value.shape, result.shape, source.shape, kept)
        found, layout = self._resolve(picks), self._storage.layout(source)
        if found is None or layout is None:
            return None
        if whole and not value._constant:
            walked = stored(compose(self._storage.views[value], found), shape, layout)
            if not walked or not (is_dense(walked) or _long(walked, value.dtype)):
                return None
        return tuple(
            size if keep else 1 for size, keep in zip(source.shape, kept, strict=True)
        ), picks

    def _moved_back(self, node: Node, value: Value, shape: Shape, picks: AnyView) -> Value:
        if not self._assume(is_dense, picks):
            self._assume(exists, picks)
            builtin = self._dispatcher.builtin
            extents, moves = (lifted(operator.getitem, picks, field) for field in (1, 2))
            copy = self._value(value, extents)
            copy._constant = value._constant and not symbols_in(picks)
            call = replace(node, library=builtin, op=self._dispatcher.op(builtin, COPY), check=None)
            call = replace(call, attrs=(extents, moves, 0), dtypes={"dtype": value.dtype})
            self._add(replace(call, inputs=[value], outputs=(copy,)))
            value = copy
        shaped = self._value(value, shape)
        shaped._constant = value._constant and not symbols_in(shape)
        self._add(replace(node, kind="view", inputs=[value], outputs=(shaped,)))
        return shaped

    def _value(self, like: Value, shape: object) -> Value:
        value = Value(like._graph, shape, like.dtype)
        self.originals[value], self._readers[value] = self.originals.get(like, like), 1
        return value


def _broadcast(own: Shape, full: Shape) -> View:
    """From the indices of a result to those of an operand that broadcasts to it."""
    own = (1,) * (len(full) - len(own)) + own
    axes = zip(full, own, strides(own), strict=True)
    return view_of(0, ((size, move if mine > 1 else 0) for size, mine, move in axes))


def _varies(view: View | None, size: int, span: int) -> bool:
    """Whether a view moves along an axis, whose steps are `span` indices apart."""
    along = compose(view, view_of(0, [(size, span)]))
    return size > 1 and (along is None or along.moves != (0,))


def _before(
    back: View | None, own: Shape, full: Shape, shape: Shape, kept: tuple[bool, ...]
) -> View | None:
    """The view of an operand that has the `kept` axes of `shape`, and broadcasts as it did."""
    spread = compose(_broadcast(own, full), back)
    sizes = tuple(size if keep else 1 for size, keep in zip(shape, kept, strict=True))
    view = compose(spread, view_of(0, zip(sizes, strides(shape), strict=True)))
    exact = view and view.size == prod(own) and compose(view, _broadcast(sizes, shape)) == spread
    return view if exact else None


def _long(view: View, dtype: str) -> bool:
    return view.stretch * DTYPES[dtype].nbytes % SECTOR == 0

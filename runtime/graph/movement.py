"""The nodes that only move elements, and their views while sizes may still be symbols."""

from collections.abc import Callable
from math import prod
from typing import Any

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.calls import bind
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.operands import flat, mapped
from shaderloom.runtime.dispatch.views import View, compose, inverse, of_layout, view_of
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form
from shaderloom.runtime.registry_v1 import Library, Op, Shape, strides

from .nodes import Node
from .symbols import Symbol, Values, symbols_in
from .tasks import AnyView

#: The built-in op that copies through a view.
COPY = "as_strided"
SECTOR = 32  # bytes; memory moves no fewer, so shorter stretches waste bandwidth
#: A symbol is worked out by recursion, so a view is made of no more than this many others.
LONGEST_CHAIN = 32


def lifted(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, or a symbol for it if there are symbols among them."""
    for symbol in symbols_in(args):
        return symbol._scope.apply(function, *args)
    return function(*args)


def exists(view: View | None) -> bool:
    return view is not None


def same_size(first: Shape, second: Shape) -> bool:
    return prod(first) == prod(second)


def undone(picks: View | None, shape: Shape) -> View | None:
    """The inverse of a view, if that has each element of a tensor of this shape once."""
    return inverse(picks) if picks and picks.size == prod(shape) else None


def may_slide(node: Node) -> bool:
    """Whether a symbol may set where a node's view starts. A copy's offset is its last attr."""
    return bool(symbols_in(node.attrs[-1:] if node.op.name == COPY else node.attrs))


def whole(form: Form) -> AnyView:
    """The view of a tensor that fills its buffer."""
    view: AnyView = lifted(of_layout, form.shape, form.layout)
    return view


def part(view: View | None, shape: Shape, axis: int, start: int, own: Shape) -> View | None:
    """The view of a tensor of shape `own` that lies from `start` on along an axis of another."""
    moves = strides(shape)
    if len(own) != len(shape):
        return None
    return compose(view, view_of(start * moves[axis], zip(own, moves, strict=True)))


class Movement:
    """Which nodes the planner may do without, by what their specs declare."""

    def __init__(self, dispatcher: Dispatcher, values: Values) -> None:
        self._dispatcher, self._values = dispatcher, values
        self._picks: dict[Node, AnyView] = {}
        self._strided: dict[tuple[Library, str], set[str]] = {}

    def moves(self, node: Node) -> bool:
        return node.op.moves is not None and self._unclaimed(node)

    def joins(self, node: Node) -> bool:
        return node.op.joins is not None and self._unclaimed(node)

    def reshapes(self, node: Node) -> bool:
        """Whether it is a view of all of its input. One of state must stay what it is a view of."""
        if node.kind != "view" or node.outputs[0]._constant or node.outputs[0]._state:
            return False
        shapes = (flat(node.inputs)[0].shape, node.outputs[0].shape)
        return same_size(*self._values.resolve(shapes))

    def reorders(self, node: Node) -> bool:
        """Whether its output has each element of its input once."""
        if not self.moves(node):
            return self.reshapes(node)
        shape = flat(node.inputs)[0].shape
        return undone(*self._values.resolve((self.picks(node), shape))) is not None

    def picks(self, node: Node) -> AnyView:
        """For a node that moves, the index in its input of each element of its output."""
        if node not in self._picks:
            self._picks[node] = lifted(_picks, *self._call(node))
        return self._picks[node]

    def view(self, node: Node) -> View | None:
        """At the present shapes, the view that a node takes of its input, if it does no more."""
        if self.reshapes(node):
            return of_layout(self._values.resolve(node.outputs[0].shape), "row_major")
        return self._values.resolve(self.picks(node)) if self.moves(node) else None

    def axis(self, node: Node) -> int | Symbol:
        """The axis of a node that joins."""
        axis: int | Symbol = lifted(joining_axis, *self._call(node))
        return axis

    def takes_views(self, node: Node, operand: str) -> bool:
        """Whether some kernel of a call's op takes a view of this operand."""
        if node.kind != "call":
            return False
        key = (node.library, node.op.name)
        if key not in self._strided:
            variants = (candidate.variant for candidate in self._dispatcher.candidates(*key))
            self._strided[key] = {each.operand for one in variants for each in one.strided}
        return operand in self._strided[key]

    def _unclaimed(self, node: Node) -> bool:
        """Not if a user asks for one of its kernels, nor if it is done once, on weights."""
        if node.kind != "call" or node.forced is not None or node.outputs[0]._constant:
            return False
        return not node.parts and not self._dispatcher.extended(node.library, node.op.name)

    def _call(self, node: Node) -> tuple[Any, ...]:
        given = mapped(lambda value: Form(value.shape, value.dtype, "row_major"), node.inputs[0])
        return node.op, given, node.attrs, self._dispatcher.device


def _picks(op: Op, given: Form, attrs: tuple[Any, ...], device: DeviceInfo) -> View:
    call = bind(op, [given], attrs, device)
    assert op.moves
    (offset, moves), shape = op.moves(call.env), call.outputs[0][0]
    if len(moves) == len(shape):
        view = view_of(offset, zip(shape, moves, strict=True))
        if compose(of_layout(given.shape, "row_major"), view) is not None:
            return view
    raise Error(
        f"{call}: the `moves` of its spec, from {offset} by {list(moves)}, do not pick a tensor of "
        f"shape {list(shape)} out of its input. Give a stride for each axis of the output."
    )


def joining_axis(op: Op, given: list[Form], attrs: tuple[Any, ...], device: DeviceInfo) -> int:
    call = bind(op, [given], attrs, device)
    assert op.joins
    axis, shape = op.joins(call.env), call.outputs[0][0]
    if -len(shape) <= axis < len(shape):
        axis %= len(shape)
        rests = {(len(form.shape), *form.shape[:axis], *form.shape[axis + 1 :]) for form in given}
        alike = rests == {(len(shape), *shape[:axis], *shape[axis + 1 :])}
        if alike and sum(form.shape[axis] for form in given) == shape[axis]:
            return axis
    raise Error(f"{call}: the `joins` of its spec is wrong, as its inputs do not fill axis {axis}")

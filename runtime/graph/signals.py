"""Running calls on signals, [N, C, L], as calls on images of one row, [N, C, 1, L].

No layout keeps a signal's channels last, but a view of such an image does, and so does a permuted
product. An elementwise call or a concat that reads one would need it transposed, and the next conv
would transpose the result back. On images the same call can take `channels_last`, and neither does.

An op whose spec has `on_images`, such as a 1D conv, becomes that other op where the channels lie
last in its input, or are wanted last in its result.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from shaderloom.runtime.dispatch.calls import check_attr
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.operands import flat, mapped
from shaderloom.runtime.dispatch.views import stored
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form
from shaderloom.runtime.registry_v1 import Attr

from .movement import Movement, joining_axis
from .nodes import Node, Value, live
from .storage import LikelyStorage
from .symbols import Values, freeze, symbols_in

_CHANNELS_LAST = "channels_last"
#: Only these have kernels in that layout.
_FLOATS = ("f32", "f16")


class Signals:
    def __init__(
        self,
        dispatcher: Dispatcher,
        movement: Movement,
        values: Values,
        sources: Mapping[Value, str],
    ) -> None:
        self._dispatcher, self._movement, self._resolve = dispatcher, movement, values.resolve
        self._storage = LikelyStorage(movement, values, sources)
        self._done: list[Node] = []
        self._images: dict[Value, Value] = {}
        #: For each value that this makes, the graph's own that has the same elements.
        self.originals: dict[Value, Value] = {}

    def run(self, nodes: Sequence[Node], outputs: Collection[Value]) -> Sequence[Node]:
        if not any(node.op.prefer == _CHANNELS_LAST or node.op.on_images for node in nodes):
            return nodes
        wanted = self._wanted_last(nodes)
        for node in nodes:
            if self._has_twin(node) and (
                node.outputs[0] in wanted or self._has_channels_last(flat(node.inputs)[0])
            ):
                self._lift(self._twin(node))
                continue
            if self._gains(node):
                self._lift(node)
                continue
            self._add(node)
            if node.kind == "view":
                self._note(flat(node.inputs)[0], node.outputs[0])
        # A view that only lifted calls read is gone, so that they can fuse with the call before it.
        return live(self._done, outputs)[0] if self.originals else nodes

    def _add(self, node: Node, layout: str | None = None) -> None:
        self._done.append(node)
        self._storage.add(node, layout)

    def _note(self, source: Value, view: Value) -> None:
        """Remember the image that a signal is a view of."""
        ranks = (source.rank, view.rank) == (4, 3)
        if ranks and not source._state and freeze(source.shape) == freeze(_one_row(view.shape)):
            self._images[view] = source

    def _wanted_last(self, nodes: Sequence[Node]) -> set[Value]:
        """The signals that reach a transpose, or an op that can run on images."""
        wanted: set[Value] = set()
        if not any(node.op.on_images for node in nodes):
            return wanted
        for node in reversed(nodes):
            inputs = flat(node.inputs)
            moved = self._movement.view(node)
            if self._has_twin(node) or (moved and moved.stretch == 1):
                wanted.add(inputs[0])
            elif (moved or node.op.elementwise) and node.outputs[0] in wanted:
                wanted.update(inputs)
        return wanted

    def _has_twin(self, node: Node) -> bool:
        """Not if a user asks for one of its kernels, nor if it is done once, on weights."""
        if not node.op.on_images or node.kind != "call" or node.forced is not None:
            return False
        inputs, (result,) = flat(node.inputs), node.outputs
        if any(value.rank not in (0, 1, 3) or value._state for value in inputs):
            return False
        fixed = not symbols_in(node.attrs) and not result._constant
        claimed = self._dispatcher.extended(node.library, node.op.name)
        return inputs[0].rank == result.rank == 3 and fixed and not claimed

    def _twin(self, node: Node) -> Node:
        """The call of the op on images, but for its operands."""
        assert node.op.on_images
        op = self._dispatcher.op(node.library, node.op.on_images)
        given = zip(node.op.attrs, node.attrs, strict=True)
        values = {attr.name: check_attr(attr, value) for attr, value in given}
        return replace(node, op=op, attrs=tuple(_with_rows(a, values[a.name]) for a in op.attrs))

    def _gains(self, node: Node) -> bool:
        if node.kind != "call" or node.forced is not None or len(node.outputs) != 1:
            return False
        inputs, (result,) = flat(node.inputs), node.outputs
        if node.library is self._dispatcher.builtin and self._movement.joins(node):
            kind = all(value.rank == 3 for value in inputs)
        else:
            kind = node.op.elementwise and not self._dispatcher.extended(node.library, node.op.name)
        if not kind or result.rank != 3 or result._constant:
            return False
        if any(value.rank is None or value._state for value in inputs):
            return False
        wide = [value for value in inputs if value.rank == 3 and value.dtype in _FLOATS]
        return any(map(self._has_channels_last, wide)) and (
            node.op.elementwise or self._joins_alike(node)
        )

    def _has_channels_last(self, value: Value) -> bool:
        view, shape = self._storage.views[value], self._resolve(value.shape)
        if view is None or view.stretch > 1 or min(shape[1:]) < 2:
            return False
        walked = stored(view, _one_row(shape), _CHANNELS_LAST)
        return walked is not None and walked.stretch > 1

    def _joins_alike(self, node: Node) -> bool:
        """Whether a concat's attrs name the same axis of the images as of the signals."""
        if symbols_in(node.attrs):
            return False
        axis = self._resolve(self._movement.axis(node))
        shapes = ((_one_row(self._resolve(v.shape)), v.dtype) for v in flat(node.inputs))
        forms = [Form(shape, dtype, "row_major") for shape, dtype in shapes]
        try:
            found = joining_axis(node.op, forms, node.attrs, self._dispatcher.device)
        except Error:
            return False
        return bool(found == (0, 1, 3)[axis])

    def _lift(self, node: Node) -> None:
        (result,) = node.outputs
        inputs = [mapped(lambda value: self._image(node, value), given) for given in node.inputs]
        image = self._images[result] = Value(result._graph, _one_row(result.shape), result.dtype)
        self.originals[image] = result
        self._add(replace(node, inputs=inputs, outputs=(image,)), _CHANNELS_LAST)
        self._add(replace(node, kind="view", inputs=[image]))

    def _image(self, node: Node, value: Value) -> Value:
        """An operand that broadcasts against images as it did against signals."""
        if len(value.shape) < 2 or value._number is not None:
            return value
        if value not in self._images:
            image = self._images[value] = Value(value._graph, _one_row(value.shape), value.dtype)
            image._constant = value._constant
            self._add(replace(node, kind="view", inputs=[value], outputs=(image,)))
        return self._images[value]


def _with_rows(attr: Attr, value: Any) -> Any:
    """An attr with a value for each axis, where the rows take their defaults."""
    items = value if isinstance(value, tuple) else (value,)
    if attr.length != 2 * len(items):
        return value
    return tuple(each for pair in zip(attr.default[::2], items, strict=True) for each in pair)


def _one_row(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*shape[:-1], 1, shape[-1])

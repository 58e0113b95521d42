"""How each value is likely to be stored, for the rewrites that come before layouts are placed."""

from collections.abc import Mapping
from math import prod

from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.dispatch.views import View, compose, is_dense, of_layout, stored
from shaderloom.runtime.formats import BUFFERS

from .movement import Movement
from .nodes import Node, Value
from .symbols import Values


class LikelyStorage:
    """A wrong guess costs a copy, and never changes a result."""

    def __init__(self, movement: Movement, values: Values, sources: Mapping[Value, str]) -> None:
        self._movement, self._resolve = movement, values.resolve
        #: From each value's row-major indices to their places. It is None in a texture.
        self.views = {value: self._stored_as(value, layout) for value, layout in sources.items()}

    def add(self, node: Node, layout: str | None = None) -> None:
        """Guess for the next node's outputs. A call's `layout` is by default its inputs'."""
        inputs = flat(node.inputs)
        if (picked := self._movement.view(node)) is not None:
            moved = compose(self.views[inputs[0]], picked)
            self.views[node.outputs[0]] = moved or self._stored_as(node.outputs[0], "row_major")
            return
        largest = max(inputs, key=lambda value: prod(self._resolve(value.shape)))
        layout = layout or self.layout(largest)
        if layout in BUFFERS and node.op.prefer:
            layout = node.op.prefer
        for value in node.outputs:
            self.views[value] = self._stored_as(value, value._pinned or layout)

    def layout(self, value: Value) -> str | None:
        """The buffer layout that a value is likely to be in, or None for a texture."""
        if (view := self.views[value]) is None:
            return None
        shape = self._resolve(value.shape)
        return next((each for each in BUFFERS if is_dense(stored(view, shape, each))), BUFFERS[0])

    def _stored_as(self, value: Value, layout: str | None) -> View | None:
        return of_layout(self._resolve(value.shape), layout) if layout in BUFFERS else None

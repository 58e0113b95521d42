"""Following a tensor through views, and copying it only where a reader or a layout needs that.

A node that only moves elements makes no task. Its result is a view of its input's block, which is
copied only for a reader whose variant cannot follow it.
"""

import operator
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, Protocol

from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.eager import CONVERT
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.dispatch.views import View, compose, describe, is_dense, stored
from shaderloom.runtime.formats import BUFFERS, Form, same_bytes

from .destinations import Destination, Join, coalesces
from .movement import COPY, LONGEST_CHAIN, Movement, exists, lifted, may_slide, same_size, whole
from .nodes import Node, Value
from .selection import Selection
from .symbols import Values, freeze
from .tasks import AnyView, Block, Bound, Group, Place, Task


class Emitter(Protocol):
    """It makes the task for a call, or the constant where all the inputs are weights."""

    def emit(
        self,
        group: Group,
        inputs: Sequence[Bound],
        shapes: Sequence[Any],
        values: tuple[Value, ...] = (),
    ) -> list[Place]: ...


class Copies:
    def __init__(
        self,
        dispatcher: Dispatcher,
        movement: Movement,
        values: Values,
        selection: Selection,
        emitter: Emitter,
    ) -> None:
        self._dispatcher = dispatcher
        self._movement, self._values = movement, values
        # Weak, as a cycle would keep the weights on the device until the next collection.
        self._emitter: Emitter = weakref.proxy(emitter)
        self._select, self._group = selection.select, selection.group
        self._assume, self._result = selection.assume, selection.result
        self._copies: dict[Block, dict[Hashable, Place]] = defaultdict(dict)  # converted or packed
        self._saved: set[Node] = set()  # whose work a producer's stores have done
        self._filled: set[Hashable] = set()  # the parts of concats that are in place

    def reshaped(self, node: Node, place: Place) -> Place:
        (source,), (value,) = flat(node.inputs), node.outputs
        moved = place.view is not None or place.form.layout != "row_major"
        keeps = moved and place.form.layout in BUFFERS and self._movement.reshapes(node)
        if keeps and self._assume(same_size, source.shape, value.shape):
            place = replace(place, view=self._view_of(place))
        else:
            place = self.in_layout(place, "row_major")
        return replace(place, form=Form(value.shape, value.dtype, "row_major"))

    def moved(self, node: Node, place: Place) -> Place:
        (value,), picks = node.outputs, self._movement.picks(node)
        if place.form.layout not in BUFFERS or len(place.trail) >= LONGEST_CHAIN:
            place = replace(self.in_layout(place, "row_major"), trail=())
        if not self._assume(exists, view := lifted(compose, self._view_of(place), picks)):
            place, view = self.in_layout(place, "row_major"), picks
        alone = place.view is None and place.form.layout == "row_major" and not place.trail
        form = Form(value.shape, value.dtype, "row_major")
        return Place(place.block, form, view, (*place.trail, node), place if alone else None)

    def joined(self, node: Node, join: Join, inputs: Sequence[Place]) -> Place:
        """A concat in place: copy the inputs that their producers did not write there."""
        (value,), block = node.outputs, join.whole.block
        for place, part in zip(inputs, join.parts, strict=True):
            key = (block, freeze(part.view))
            there = place.block is block and self._assume(operator.eq, place.view, part.view)
            if not there and key not in self._filled:
                # A dispatch cannot both read and write one buffer.
                place = self.detached(place) if place.block is block else place
                self._copy(place, block.form.layout, part)
            self._filled.add(key)
        if not join.whole.depth:
            return Place(block, block.form)
        return Place(block, Form(value.shape, value.dtype, "row_major"), join.whole.view, (node,))

    def detached(self, place: Place) -> Place:
        """The same tensor in a block of its own."""
        if place.view is None:
            return self.converted(place, place.form.layout)
        return self._copy(place, "row_major")

    def in_layout(self, place: Place, layout: str) -> Place:
        """The same tensor in a layout, with no view, and copied at most once."""
        form = place.form
        if place.view is not None:
            for each in (layout,) if place.source else (layout, *BUFFERS):
                if dense := self._as_dense(place, each):
                    return self.in_layout(dense, layout)
            if layout not in BUFFERS:
                return self.in_layout(self.in_layout(place, "row_major"), layout)
            shape = None if layout == "row_major" else form.shape
            key = (freeze((place.view, shape)), layout, COPY)
            copy = self.once(place.block, key, lambda: self._copy(place, layout))
            return Place(copy.block, form._replace(layout=layout))
        if form.layout == layout:
            return place
        if self._assume(same_bytes, form.shape, form.layout, layout):
            return replace(place, form=form._replace(layout=layout))
        return self.once(place.block, (freeze(form), layout), lambda: self.converted(place, layout))

    def converted(self, place: Place, layout: str) -> Place:
        builtin, form = self._dispatcher.builtin, place.form
        group = self._select(builtin, CONVERT, [place], (layout,), None, form.layout)
        return self._emitter.emit(group, [place], [form.shape])[0]

    def once(self, block: Block, key: Hashable, make: Callable[[], Place]) -> Place:
        """A copy of a block that all of its readers share."""
        if key not in (copies := self._copies[block]):
            copies[key] = make()
        return copies[key]

    def forget(self, block: Block) -> None:
        """The block has been updated, so its copies no longer equal it."""
        self._copies[block].clear()

    def readable(self, group: Group, name: str, place: Place) -> tuple[Place, AnyView]:
        """An input as a variant reads it, and the view that it then follows, if any."""
        layout = group.choice.variant.layouts[name]
        if place.view is not None and not self._as_dense(place, layout):
            walked = self._walked(group, name, place.view, place.form)
            if walked is not None:
                return place, walked
        return self.in_layout(place, layout), None

    def writable(
        self, group: Group, name: str, wish: Destination, form: Form, bound: Mapping[str, Bound]
    ) -> AnyView:
        """The view through which a call can write an output to its destination, if there is one."""
        if any(place.block is wish.block for place in flat(bound.values())):
            return None
        if (walked := self._walked(group, name, wish.view, form)) is None:
            return None
        view, room = self._values.resolve((walked, wish.block.form.shape))
        needless = is_dense(view) and view.size == prod(room)
        # Scattered stores would only leave a conversion to the readers.
        return None if needless or view.stretch == 1 else walked

    def save(self, wish: Destination) -> tuple[str, ...]:
        """Note that a store goes to a destination. Returns the ops whose work that does."""
        self._saved.update(wish.saves)
        return tuple(node.op.name for node in wish.saves)

    def absorbed(self, places: Sequence[Place]) -> tuple[str, ...]:
        nodes = dict.fromkeys(node for place in places for node in place.trail)
        return tuple(node.op.name for node in nodes if node not in self._saved)

    def _copy(self, place: Place, layout: str, into: Destination | None = None) -> Place:
        """One dispatch that follows a place's view, into a new block or into a destination."""
        form = place.form._replace(layout=layout)
        if place.source and layout == "row_major" and not into:
            (node,), (value,) = place.trail, place.trail[0].outputs
            group = self._select(
                node.library, node.op.name, [place.source], node.attrs, None, layout
            )
            (made,) = self._emitter.emit(group, [place.source], [value.shape], node.outputs)
            return Place(self.in_layout(made, layout).block, form)
        view = None
        if place.form.layout in BUFFERS:
            view = lifted(stored, self._view_of(place), form.shape, layout)
        if not self._assume(exists, view):
            place = self.in_layout(self.in_layout(place, "row_major"), layout)
            return self._copy(place, layout, into) if into else place
        source = Place(place.block, place.block.form._replace(layout="row_major"))
        attrs = tuple(lifted(operator.getitem, view, field) for field in (1, 2, 0))
        group = self._select(self._dispatcher.builtin, COPY, [source], attrs, None, "row_major")
        result, absorbed = Place(Block(form), form), self.absorbed([place])
        if into:
            walked = lifted(stored, into.view, form.shape, layout)
            if not self._follows(group, "y", walked):  # it transposes, or is a user's kernel
                group = self._group(group.request._replace(forced=f"{COPY}_strided_*"))
            group = self._group(group.request, ((("y", 0), walked),))
            result = Place(into.block, form, into.view)
            absorbed += self.save(into)
        group.runs = True
        values = place.trail[-1].outputs if place.trail else ()
        self._result.tasks.append(Task(group, {"x": source, "y": result}, values, (), absorbed))
        return result

    def _view_of(self, place: Place) -> AnyView:
        return whole(place.form) if place.view is None else place.view

    def _as_dense(self, place: Place, layout: str) -> Place | None:
        """A view as a tensor that fills the start of its block in this layout, if it is one.

        Not if a symbol sets where it starts, as the plan would then serve that one start alone.
        """
        if layout not in BUFFERS or any(map(may_slide, place.trail)):
            return None
        if self._assume(is_dense, lifted(stored, place.view, place.form.shape, layout)):
            return Place(place.block, place.form._replace(layout=layout), trail=place.trail)
        return None

    def _follows(self, group: Group, name: str, walked: AnyView) -> bool:
        """Whether a group's variant can take an operand through this view."""
        view: View | None = self._values.resolve(walked)
        return describe(group.choice, name, view, self._dispatcher.device) is not None

    def _walked(self, group: Group, name: str, view: AnyView, form: Form) -> AnyView:
        """A view in the order that a variant walks an operand, if it is worth following there."""
        variant = group.choice.variant
        if not any(each.operand == name for each in variant.strided):
            return None
        walked: AnyView = lifted(stored, view, form.shape, variant.layouts[name])
        if self._follows(group, name, walked) and coalesces(
            self._values.resolve(walked), form.dtype
        ):
            return walked
        return None

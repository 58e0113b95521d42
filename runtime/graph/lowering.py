"""Nodes to tasks, at one set of shapes: fuse, place layouts, choose, convert, prepack and fold.

A node that only moves elements makes no task. Its result is a view of its input's block, which is
copied only for a reader whose variant cannot follow it.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from shaderloom.runtime import formats
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.context import Context
from shaderloom.runtime.dispatch.calls import Call
from shaderloom.runtime.dispatch.dispatcher import Forced
from shaderloom.runtime.dispatch.eager import CONVERT
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.operands import flat, mapped
from shaderloom.runtime.dispatch.views import View, compose, describe, is_dense, stored
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import BUFFERS, Form, same_bytes
from shaderloom.runtime.registry_v1 import Env, Library, Shape, Variant
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.weights import ConstantTensor, Recipe, WeightSource

from . import fusion, patterns, placement
from .destinations import Destination, Destinations, Join, coalesces
from .feeds import DeclaredInput
from .inference import Inference
from .movement import COPY, LONGEST_CHAIN, Movement, exists, lifted, may_slide, same_size, whole
from .nodes import Node, Value
from .sinking import Sinking
from .symbols import Symbol, SymbolTable, Values, freeze, symbols_in
from .tasks import AnyView, Block, Bound, Group, Guard, Lowered, Place, Request, Task, Views

#: Where a value that no node computes comes from: a feed, a weight, state, or the host.
Origin = DeclaredInput | ConstantTensor | TensorData | Symbol


@dataclass(frozen=True)
class Outline:
    """The part of a graph that some outputs need."""

    origins: Mapping[Value, Origin]
    nodes: Sequence[Node]
    outputs: Mapping[str, Value]
    table: SymbolTable
    infer: Inference


def lower(context: Context, outline: Outline, values: Values) -> Lowered:
    outline.table.check(values)
    return _Lowering(context, outline, values).run()


class _Lowering:
    def __init__(self, context: Context, outline: Outline, values: Values) -> None:
        self._context, self._dispatcher = context, context.dispatcher
        self._outline, self._values = outline, values
        self._result = Lowered()
        self._places: dict[Value, Place] = {}
        self._copies: dict[Block, dict[Hashable, Place]] = defaultdict(dict)  # converted or packed
        self._offers: dict[Hashable, Mapping[str, Variant]] = {}
        self._movement = Movement(context.dispatcher, values)
        self._wishes: Mapping[Value, Destination] = {}
        self._saved: set[Node] = set()  # whose work a producer's stores have done
        self._filled: set[Hashable] = set()  # the parts of concats that are in place
        self._aliases: dict[Block, list[Value]] = defaultdict(list)  # of state, as it was

    def run(self) -> Lowered:
        outline, places = self._outline, self._places
        outputs = outline.outputs.values()
        for value, origin in outline.origins.items():
            places[value] = self._source(value, origin)
        calls = patterns.substitute(outline.nodes, outputs, self._dispatcher, self._assume)
        sources = {value: place.form.layout for value, place in places.items()}
        movement = self._movement
        sinking = Sinking(self._dispatcher, movement, self._values, self._assume)
        calls = sinking.run(calls, sources, outputs)
        nodes = fusion.fuse(calls, outputs, self._dispatcher, self._assume)
        hints = placement.assign(nodes, sources, outputs, self._offered, self._shape, movement.view)
        destinations = Destinations(nodes, outputs, hints, movement, self._values, self._assume)
        self._wishes = destinations.wishes
        last = {value: index for index, node in enumerate(nodes) for value in flat(node.inputs)}
        last |= dict.fromkeys(outputs, len(nodes))
        for index, node in enumerate(nodes):
            for state in node.updated:
                for value in self._aliases.pop(places[state].block, ()):
                    if last.get(value, -1) >= index:
                        places[value] = self._detached(places[value])
            if node.kind != "call":
                places[node.outputs[0]] = self._view(node)
            elif place := self._unchanged(node):
                places[node.outputs[0]] = place
            elif movement.moves(node):
                places[node.outputs[0]] = self._move(node)
            elif join := destinations.joins.get(node):
                places[node.outputs[0]] = self._join(node, join)
            else:
                self._call_or_parts(node, hints[node])
            for value in node.outputs:
                if isinstance(places[value].block.home, TensorData) and not value._state:
                    self._aliases[places[value].block].append(value)
        for name, value in outline.outputs.items():
            place = places[value]
            self._result.outputs[name] = place if value._pinned else self._in(place, "row_major")
        for task in self._result.tasks:
            task.outputs = tuple(sinking.originals.get(value, value) for value in task.outputs)
        return self._result

    def _shape(self, value: Value) -> Shape:
        shape: Shape = self._values.resolve(value.shape)
        return shape

    def _assume(self, test: Callable[..., bool], *args: Any) -> bool:
        """Whether a test holds now. If it does, the plan serves only shapes where it does."""
        if not test(*self._values.resolve(args)):
            return False
        if reads := symbols_in(args):
            self._result.guards[test, freeze(args)] = Guard(test, args, reads)
        return True

    def _offered(self, node: Node) -> Mapping[str, Variant]:
        key = (node.library, node.op.name, node.forced, *node.dtypes.items())
        if key not in self._offers:
            call = Call(node.op, (), Env(), node.dtypes, ())
            self._offers[key] = self._dispatcher.layouts(node.library, call, node.forced)
        return self._offers[key]

    def _settled(self, value: Value) -> str:
        """A value's pinned layout, unless its rank or size rules that out."""
        if (layout := value._pinned or "row_major") != "row_major":
            info, pinned = self._context.info, layout
            layout = formats.settle(self._shape(value), value.dtype, pinned, info).layout
            self._assume(_settles, value.shape, pinned, layout, info)
        return layout

    def _source(self, value: Value, origin: Origin) -> Place:
        layout = origin.form.layout if isinstance(origin, TensorData) else self._settled(value)
        form = Form(value.shape, value.dtype, layout)
        place = Place(
            Block(form, origin if isinstance(origin, TensorData | ConstantTensor) else None), form
        )
        if isinstance(origin, DeclaredInput):
            self._result.inputs[origin.name] = place
        elif isinstance(origin, Symbol):
            place = self._result.uploads.setdefault(origin, place)
        return place

    def _unchanged(self, node: Node) -> Place | None:
        """The operand, if at these shapes the call would only copy it."""
        for value in node.outputs:
            source = value._copy_of
            if source is not None and self._assume(operator.eq, source.shape, value.shape):
                place = self._places[source]
                return replace(place, form=place.form._replace(shape=value.shape))
        return None

    def _view(self, node: Node) -> Place:
        (source,), (value,) = flat(node.inputs), node.outputs
        place = self._places[source]
        if node.kind == "view":
            moved = place.view is not None or place.form.layout != "row_major"
            keeps = moved and place.form.layout in BUFFERS and self._movement.reshapes(node)
            if keeps and self._assume(same_size, source.shape, value.shape):
                place = replace(place, view=self._view_of(place))
            else:
                place = self._in(place, "row_major")
            return replace(place, form=Form(value.shape, value.dtype, "row_major"))
        layout = self._settled(value)
        # A copy of state must not see later updates.
        return self._convert(place, layout) if source._state else self._in(place, layout)

    def _view_of(self, place: Place) -> AnyView:
        return whole(place.form) if place.view is None else place.view

    def _move(self, node: Node) -> Place:
        (source,), (value,) = flat(node.inputs), node.outputs
        place, picks = self._places[source], self._movement.picks(node)
        if place.form.layout not in BUFFERS or len(place.trail) >= LONGEST_CHAIN:
            place = replace(self._in(place, "row_major"), trail=())
        if not self._assume(exists, view := lifted(compose, self._view_of(place), picks)):
            place, view = self._in(place, "row_major"), picks
        alone = place.view is None and place.form.layout == "row_major" and not place.trail
        form = Form(value.shape, value.dtype, "row_major")
        return Place(place.block, form, view, (*place.trail, node), place if alone else None)

    def _join(self, node: Node, join: Join) -> Place:
        """A concat in place: copy the inputs that their producers did not write there."""
        (value,), block = node.outputs, join.whole.block
        for source, part in zip(flat(node.inputs), join.parts, strict=True):
            place, key = self._places[source], (block, freeze(part.view))
            there = place.block is block and self._assume(operator.eq, place.view, part.view)
            if not there and key not in self._filled:
                # A dispatch cannot both read and write one buffer.
                place = self._detached(place) if place.block is block else place
                self._copy(place, block.form.layout, part)
            self._filled.add(key)
        if not join.whole.depth:
            return Place(block, block.form)
        return Place(block, Form(value.shape, value.dtype, "row_major"), join.whole.view, (node,))

    def _detached(self, place: Place) -> Place:
        """The same tensor in a block of its own."""
        if place.view is None:
            return self._convert(place, place.form.layout)
        return self._copy(place, "row_major")

    def _copy(self, place: Place, layout: str, into: Destination | None = None) -> Place:
        """One dispatch that follows a place's view, into a new block or into a destination."""
        form = place.form._replace(layout=layout)
        if place.source and layout == "row_major" and not into:
            (node,), (value,) = place.trail, place.trail[0].outputs
            group = self._select(
                node.library, node.op.name, [place.source], node.attrs, None, layout
            )
            (made,) = self._emit(group, [place.source], [value.shape], node.outputs)
            return Place(self._in(made, layout).block, form)
        view = None
        if place.form.layout in BUFFERS:
            view = lifted(stored, self._view_of(place), form.shape, layout)
        if not self._assume(exists, view):
            place = self._in(self._in(place, "row_major"), layout)
            return self._copy(place, layout, into) if into else place
        source = Place(place.block, place.block.form._replace(layout="row_major"))
        attrs = tuple(lifted(operator.getitem, view, field) for field in (1, 2, 0))
        group = self._select(self._dispatcher.builtin, COPY, [source], attrs, None, "row_major")
        result, absorbed = Place(Block(form), form), self._absorbed([place])
        if into:
            walked = lifted(stored, into.view, form.shape, layout)
            if not self._follows(group, "y", walked):  # it transposes, or is a user's kernel
                group = self._group(group.request._replace(forced=f"{COPY}_strided_*"))
            group = self._group(group.request, ((("y", 0), walked),))
            result = Place(into.block, form, into.view)
            absorbed += tuple(node.op.name for node in into.saves)
            self._saved.update(into.saves)
        group.runs = True
        values = place.trail[-1].outputs if place.trail else ()
        self._result.tasks.append(Task(group, {"x": source, "y": result}, values, (), absorbed))
        return result

    def _absorbed(self, places: Sequence[Place]) -> tuple[str, ...]:
        nodes = dict.fromkeys(node for place in places for node in place.trail)
        return tuple(node.op.name for node in nodes if node not in self._saved)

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
        return describe(group.choice, name, view, self._context.info) is not None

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

    def _in(self, place: Place, layout: str) -> Place:
        """The same tensor in a layout, with no view, and copied at most once."""
        form = place.form
        if place.view is not None:
            for each in (layout,) if place.source else (layout, *BUFFERS):
                if dense := self._as_dense(place, each):
                    return self._in(dense, layout)
            if layout not in BUFFERS:
                return self._in(self._in(place, "row_major"), layout)
            shape = None if layout == "row_major" else form.shape
            copies, copied = self._copies[place.block], (freeze((place.view, shape)), layout, COPY)
            if copied not in copies:
                copies[copied] = self._copy(place, layout)
            return Place(copies[copied].block, form._replace(layout=layout))
        if form.layout == layout:
            return place
        if self._assume(same_bytes, form.shape, form.layout, layout):
            return replace(place, form=form._replace(layout=layout))
        copies, key = self._copies[place.block], (freeze(form), layout)
        if key not in copies:
            copies[key] = self._convert(place, layout)
        return copies[key]

    def _convert(self, place: Place, layout: str) -> Place:
        builtin, form = self._dispatcher.builtin, place.form
        group = self._select(builtin, CONVERT, [place], (layout,), None, form.layout)
        return self._emit(group, [place], [form.shape])[0]

    def _select(
        self,
        library: Library,
        op: str,
        inputs: Sequence[Bound],
        attrs: tuple[Any, ...],
        forced: Forced,
        layout: str | None,
    ) -> Group:
        forms = [mapped(lambda place: place.form, given) for given in inputs]
        return self._group(Request(library, op, forms, attrs, forced, layout))

    def _group(self, request: Request, views: Views = ()) -> Group:
        key = freeze((request, views))
        if (group := self._result.groups.get(key)) is None:
            choice = request.choose(self._dispatcher, self._values, views)
            reads = symbols_in((request, views))
            group = self._result.groups[key] = Group(request, reads, choice, views)
        return group

    def _ask(self, node: Node, layout: str) -> tuple[Group, list[Bound]]:
        inputs: list[Bound] = [mapped(self._places.__getitem__, given) for given in node.inputs]
        name = node.op.name
        return self._select(node.library, name, inputs, node.attrs, node.forced, layout), inputs

    def _call_or_parts(self, node: Node, layout: str) -> None:
        def choose(call: Node) -> Choice:
            return self._ask(call, layout)[0].choice

        if node.parts and not fusion.holds(node, self._dispatcher, choose):
            for part in node.parts:
                self._call_or_parts(part, layout)
        else:
            self._call(node, layout)

    def _call(self, node: Node, layout: str) -> None:
        group, inputs = self._ask(node, layout)
        blocks = [self._places[value].block for value in node.updated]
        if not all(isinstance(block.home, TensorData) for block in blocks):
            raise Error(f"{group.choice.call}: only row_major state can be updated through a view")
        shapes = [value.shape for value in node.outputs]
        outputs = self._emit(group, inputs, shapes, node.outputs, node.fused, self._wishes)
        self._places.update(zip(node.outputs, outputs, strict=True))
        for block in blocks:
            self._copies[block].clear()

    def _emit(
        self,
        group: Group,
        inputs: Sequence[Bound],
        shapes: Sequence[Any],
        values: tuple[Value, ...] = (),
        fused: tuple[str, ...] = (),
        wishes: Mapping[Value, Destination] | None = None,
    ) -> list[Place]:
        choice = group.choice
        op = choice.call.op
        bound = {operand.name: given for operand, given in zip(op.inputs, inputs, strict=True)}
        fixed = not group.reads and all(value._constant for value in values)
        if fixed and all(map(_is_constant, flat(inputs))):
            return [self._fold(group, bound, index) for index in range(len(shapes))]
        views: dict[tuple[str, int], AnyView] = {}
        if choice.dispatches:
            bound = {name: self._ready(group, name, given, views) for name, given in bound.items()}
        outputs, absorbed = list[Place](), self._absorbed(flat(bound.values()))
        for (name, _), shape, actual in zip(op.outputs, shapes, choice.outputs, strict=True):
            if self._values.resolve(shape) != actual.shape:
                raise Error(f"{choice.call}: `{name}` is {list(actual.shape)}, not {shape}")
            form = actual._replace(shape=shape)
            place = Place(Block(form), form)
            wish = wishes.get(values[len(outputs)]) if wishes and choice.dispatches else None
            if wish and (walked := self._writable(group, name, wish, form, bound)) is not None:
                views[name, 0] = walked
                place = Place(wish.block, form, wish.view)
                absorbed += tuple(node.op.name for node in wish.saves)
                self._saved.update(wish.saves)
            outputs.append(place)
            bound[name] = place
        bound |= {name: Place(Block(form), form) for name, form in choice.scratch.items()}
        if views:
            group = self._group(group.request, tuple(views.items()))
        group.runs = True
        self._result.tasks.append(Task(group, bound, values, fused, absorbed))
        return outputs

    def _writable(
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

    def _fold(self, group: Group, bound: Mapping[str, Bound], index: int) -> Place:
        """An output of constants alone is a constant, which all graphs on the device share."""

        def source(place: Place) -> WeightSource:
            assert isinstance(place.block.home, ConstantTensor)
            return WeightSource(place.block.home, place.form)

        library, op, forms, attrs, forced, *_ = group.request
        recipe = Recipe(group.choice, {n: mapped(source, g) for n, g in bound.items()}, index)
        call = (library, op, freeze(forms), freeze(attrs), forced)
        constant = self._context.weights.derive(call, recipe)
        return Place(Block(constant.form, constant), constant.form)

    def _ready(
        self, group: Group, name: str, given: Bound, views: dict[tuple[str, int], AnyView]
    ) -> Bound:
        """An input as the variant reads it. Any views that it follows are added to `views`."""
        choice = group.choice
        layout = choice.variant.layouts[name]

        def readable(place: Place, item: int) -> Place:
            if place.view is not None and not self._as_dense(place, layout):
                walked = self._walked(group, name, place.view, place.form)
                if walked is not None:
                    views[name, item] = walked
                    return place
            return self._in(place, layout)

        if isinstance(given, list):
            return [readable(place, item) for item, place in enumerate(given)]
        if given is None or name not in choice.prepack:
            return given and readable(given, 0)
        if given.view is not None:
            given = self._in(given, "row_major")
        library, op, attrs = self._dispatcher.prepacker(choice, name)
        copies, key = self._copies[given.block], (library, op, freeze(attrs), freeze(given.form))
        if key not in copies:
            packer = self._dispatcher.op(library, op)
            ((shape, dtype),) = self._outline.infer(packer, [given.form], attrs).outputs
            if dtype != given.form.dtype:
                raise Error(f"{choice.variant.name}: `{op}` must keep the dtype of `{name}`")
            if packer.view:
                copies[key] = Place(
                    self._in(given, "row_major").block, Form(shape, dtype, "row_major")
                )
            else:
                packing = self._select(library, op, [given], attrs, None, None)
                copies[key] = self._emit(packing, [given], [shape])[0]
        return self._in(copies[key], layout)


def _is_constant(place: Place) -> bool:
    return isinstance(place.block.home, ConstantTensor) and place.view is None


def _settles(shape: Shape, pinned: str, layout: str, device: DeviceInfo) -> bool:
    return formats.settle(shape, "f32", pinned, device).layout == layout

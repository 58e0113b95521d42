"""Nodes to tasks, at one set of shapes: fuse, place layouts, choose, convert, prepack and fold."""

import operator
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shaderloom.runtime import formats
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.context import Context
from shaderloom.runtime.dispatch.calls import Call
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.operands import flat, mapped
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import TEXTURES, Form
from shaderloom.runtime.registry_v1 import Env, Shape, Variant
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.weights import ConstantTensor, Recipe, WeightSource

from . import fusion, patterns, placement
from .copies import Copies
from .destinations import Destination, Destinations
from .feeds import DeclaredInput
from .inference import Inference
from .movement import Movement
from .nodes import Node, Value
from .selection import Selection
from .signals import Signals
from .sinking import Sinking
from .symbols import Symbol, SymbolTable, Values, freeze, locate
from .tasks import AnyView, Block, Bound, Group, Lowered, Place, Task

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
    return Lowering(context, outline, values).run()


class Lowering:
    """It is for the device of `dispatcher`, which by default is the context's own."""

    selecting, moving = Selection, Movement

    def __init__(
        self,
        context: Context,
        outline: Outline,
        values: Values,
        dispatcher: Dispatcher | None = None,
    ) -> None:
        dispatcher = dispatcher or context.dispatcher
        self._context, self._dispatcher = context, dispatcher
        self._outline, self._values = outline, values
        self._selection = selection = self.selecting(dispatcher, values)
        self._result, self._assume = selection.result, selection.assume
        self._places: dict[Value, Place] = {}
        self._offers: dict[Hashable, Mapping[str, Variant]] = {}
        self._movement = self.moving(dispatcher, values)
        self._copies = Copies(dispatcher, self._movement, values, selection, self)
        self._wishes: Mapping[Value, Destination] = {}
        self._aliases: dict[Block, list[Value]] = defaultdict(list)  # of state, as it was

    def run(self) -> Lowered:
        outline, places = self._outline, self._places
        outputs = outline.outputs.values()
        for value, origin in outline.origins.items():
            places[value] = self._source(value, origin)
        sources = {value: place.form.layout for value, place in places.items()}
        movement = self._movement
        nodes, originals = self._rewritten(sources)
        hints = placement.assign(nodes, sources, outputs, self._offered, self._shape, movement.view)
        destinations = Destinations(nodes, outputs, hints, movement, self._values, self._assume)
        self._wishes = destinations.wishes
        last = {value: index for index, node in enumerate(nodes) for value in flat(node.inputs)}
        last |= dict.fromkeys(outputs, len(nodes))
        for index, node in enumerate(nodes):
            for state in node.updated:
                for value in self._aliases.pop(places[state].block, ()):
                    if last.get(value, -1) >= index:
                        places[value] = self._copies.detached(places[value])
            if node.kind != "call":
                places[node.outputs[0]] = self._view(node)
            elif place := self._unchanged(node):
                places[node.outputs[0]] = place
            elif movement.moves(node):
                places[node.outputs[0]] = self._copies.moved(node, places[flat(node.inputs)[0]])
            elif join := destinations.joins.get(node):
                parts = [places[value] for value in flat(node.inputs)]
                places[node.outputs[0]] = self._copies.joined(node, join, parts)
            else:
                try:
                    self._call_or_parts(node, hints[node])
                except Error as error:
                    locate(error, node.labels)
                    raise
            for value in node.outputs:
                if isinstance(places[value].block.home, TensorData) and not value._state:
                    self._aliases[places[value].block].append(value)
        for name, value in outline.outputs.items():
            place = (
                places[value]
                if value._pinned
                else self._copies.in_layout(places[value], "row_major")
            )
            self._result.outputs[name] = place
        for task in self._result.tasks:
            task.outputs = tuple(originals.get(value, value) for value in task.outputs)
        return self._result

    def _rewritten(
        self, sources: Mapping[Value, str]
    ) -> tuple[Sequence[Node], Mapping[Value, Value]]:
        """The nodes to run, and for each value that they add, the one that it stands for."""
        outputs = self._outline.outputs.values()
        nodes, dispatcher, assume = self._outline.nodes, self._dispatcher, self._assume
        pinned = {*sources.values(), *(value._pinned for node in nodes for value in node.outputs)}

        def keeps_textures(old: Node, new: Node) -> bool:
            used = (each for each in TEXTURES if each in pinned and each in self._offered(old))
            return all(each in self._offered(new) for each in used)

        signals = Signals(dispatcher, self._movement, self._values, sources)
        nodes = signals.run(nodes, outputs)
        nodes = patterns.substitute(nodes, outputs, dispatcher, assume, keeps_textures)
        sinking = Sinking(dispatcher, self._movement, self._values, assume, sources)
        nodes = fusion.fuse(sinking.run(nodes, outputs), outputs, dispatcher, assume)
        sunk = {new: signals.originals.get(old, old) for new, old in sinking.originals.items()}
        return nodes, signals.originals | sunk

    def _shape(self, value: Value) -> Shape:
        shape: Shape = self._values.resolve(value.shape)
        return shape

    def _offered(self, node: Node) -> Mapping[str, Variant]:
        key = (node.library, node.op.name, node.forced, *node.dtypes.items())
        if key not in self._offers:
            call = Call(node.op, (), Env(), node.dtypes, ())
            self._offers[key] = self._dispatcher.layouts(node.library, call, node.forced)
        return self._offers[key]

    def _settled(self, value: Value) -> str:
        """A value's pinned layout, unless its rank or size rules that out."""
        if (layout := value._pinned or "row_major") != "row_major":
            info, pinned = self._dispatcher.device, layout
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
            return self._copies.reshaped(node, place)
        layout = self._settled(value)
        if source._state:  # a copy of state must not see later updates
            return self._copies.converted(place, layout)
        return self._copies.in_layout(place, layout)

    def _ask(self, node: Node, layout: str) -> tuple[Group, list[Bound]]:
        inputs: list[Bound] = [mapped(self._places.__getitem__, given) for given in node.inputs]
        group = self._selection.select(
            node.library, node.op.name, inputs, node.attrs, node.forced, layout
        )
        return group, inputs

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
        outputs = self.emit(
            group, inputs, shapes, node.outputs, node.fused, self._wishes, node.labels
        )
        self._places.update(zip(node.outputs, outputs, strict=True))
        for block in blocks:
            self._copies.forget(block)

    def emit(
        self,
        group: Group,
        inputs: Sequence[Bound],
        shapes: Sequence[Any],
        values: tuple[Value, ...] = (),
        fused: tuple[str, ...] = (),
        wishes: Mapping[Value, Destination] | None = None,
        labels: tuple[str, ...] = (),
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
        outputs, absorbed = list[Place](), self._copies.absorbed(flat(bound.values()))
        for (name, _), shape, actual in zip(op.outputs, shapes, choice.outputs, strict=True):
            if self._values.resolve(shape) != actual.shape:
                raise Error(f"{choice.call}: `{name}` is {list(actual.shape)}, not {shape}")
            form = actual._replace(shape=shape)
            place = Place(Block(form), form)
            wish = wishes.get(values[len(outputs)]) if wishes and choice.dispatches else None
            walked = self._copies.writable(group, name, wish, form, bound) if wish else None
            if wish and walked is not None:
                views[name, 0] = walked
                place = Place(wish.block, form, wish.view)
                absorbed += self._copies.save(wish)
            outputs.append(place)
            bound[name] = place
        bound |= {name: Place(Block(form), form) for name, form in choice.scratch.items()}
        if views:
            group = self._selection.group(group.request, tuple(views.items()))
        group.runs = True
        self._result.tasks.append(Task(group, bound, values, fused, absorbed, labels))
        return outputs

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
        choice, copies = group.choice, self._copies

        def readable(place: Place, item: int) -> Place:
            place, walked = copies.readable(group, name, place)
            if walked is not None:
                views[name, item] = walked
            return place

        if isinstance(given, list):
            return [readable(place, item) for item, place in enumerate(given)]
        if given is None or name not in choice.prepack:
            return given and readable(given, 0)
        source = given if given.view is None else copies.in_layout(given, "row_major")
        library, op, attrs = self._dispatcher.prepacker(choice, name)

        def pack() -> Place:
            packer = self._dispatcher.op(library, op)
            ((shape, dtype),) = self._outline.infer(packer, [source.form], attrs).outputs
            if dtype != source.form.dtype:
                raise Error(f"{choice.variant.name}: `{op}` must keep the dtype of `{name}`")
            if packer.view:
                block = copies.in_layout(source, "row_major").block
                return Place(block, Form(shape, dtype, "row_major"))
            packing = self._selection.select(library, op, [source], attrs, None, None)
            return self.emit(packing, [source], [shape])[0]

        packed = copies.once(source.block, (library, op, freeze(attrs), freeze(source.form)), pack)
        return copies.in_layout(packed, choice.variant.layouts[name])


def _is_constant(place: Place) -> bool:
    return isinstance(place.block.home, ConstantTensor) and place.view is None


def _settles(shape: Shape, pinned: str, layout: str, device: DeviceInfo) -> bool:
    return formats.settle(shape, "f32", pinned, device).layout == layout

"""Nodes to tasks, at one set of shapes: fuse, place layouts, choose, convert, prepack and fold."""

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shaderloom.runtime import formats
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.context import Context
from shaderloom.runtime.dispatch.calls import Call
from shaderloom.runtime.dispatch.dispatcher import Forced
from shaderloom.runtime.dispatch.eager import CONVERT
from shaderloom.runtime.dispatch.operands import flat, mapped
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form, same_bytes
from shaderloom.runtime.registry_v1 import Env, Library, Shape, Variant
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.weights import ConstantTensor, Recipe, WeightSource

from . import fusion, patterns, placement
from .feeds import DeclaredInput
from .inference import Inference
from .nodes import Node, Value
from .symbols import Symbol, SymbolTable, Values, freeze, symbols_in
from .tasks import Block, Bound, Group, Guard, Lowered, Place, Request, Task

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

    def run(self) -> Lowered:
        outline, places = self._outline, self._places
        outputs = outline.outputs.values()
        for value, origin in outline.origins.items():
            places[value] = self._source(value, origin)
        calls = patterns.substitute(outline.nodes, outputs, self._dispatcher, self._assume)
        nodes = fusion.fuse(calls, outputs, self._dispatcher.builtin, self._assume)
        sources = {value: place.form.layout for value, place in places.items()}
        hints = placement.assign(nodes, sources, outputs, self._offered, self._shape)
        for node in nodes:
            if node.kind != "call":
                places[node.outputs[0]] = self._view(node)
            elif place := self._unchanged(node):
                places[node.outputs[0]] = place
            elif node.parts and not self._worth_fusing(node, hints[node]):
                for part in node.parts:
                    self._call(part, hints[node])
            else:
                self._call(node, hints[node])
        for name, value in outline.outputs.items():
            place = places[value]
            self._result.outputs[name] = place if value._pinned else self._in(place, "row_major")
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
                return Place(place.block, place.form._replace(shape=value.shape))
        return None

    def _view(self, node: Node) -> Place:
        (source,), (value,) = flat(node.inputs), node.outputs
        place = self._places[source]
        if node.kind == "view":
            block = self._in(place, "row_major").block
            return Place(block, Form(value.shape, value.dtype, "row_major"))
        layout = self._settled(value)
        # A copy of state must not see later updates.
        return self._convert(place, layout) if source._state else self._in(place, layout)

    def _in(self, place: Place, layout: str) -> Place:
        """The same tensor in a layout, converted at most once."""
        form = place.form
        if form.layout == layout:
            return place
        if self._assume(same_bytes, form.shape, form.layout, layout):
            return Place(place.block, form._replace(layout=layout))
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
        request = Request(library, op, forms, attrs, forced, layout)
        key = freeze(request)
        if (group := self._result.groups.get(key)) is None:
            choice = request.choose(self._dispatcher, self._values)
            group = self._result.groups[key] = Group(request, symbols_in(request), choice)
        return group

    def _ask(self, node: Node, layout: str) -> tuple[Group, list[Bound]]:
        inputs: list[Bound] = [mapped(self._places.__getitem__, given) for given in node.inputs]
        name = node.op.name
        return self._select(node.library, name, inputs, node.attrs, node.forced, layout), inputs

    def _worth_fusing(self, node: Node, layout: str) -> bool:
        """Not if no variant does the fused call, nor if a user's kernel would lose the call."""
        try:
            library = self._ask(node, layout)[0].choice.library
            if library is node.library and self._dispatcher.extended(library, node.op.name):
                return self._ask(node.parts[0], layout)[0].choice.library is library
        except Error:
            return False
        return True

    def _call(self, node: Node, layout: str) -> None:
        group, inputs = self._ask(node, layout)
        blocks = [self._places[value].block for value in node.updated]
        if not all(isinstance(block.home, TensorData) for block in blocks):
            raise Error(f"{group.choice.call}: only row_major state can be updated through a view")
        fused = tuple(part.op.name for part in node.parts[1:])
        shapes = [value.shape for value in node.outputs]
        outputs = self._emit(group, inputs, shapes, node.outputs, fused)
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
    ) -> list[Place]:
        choice = group.choice
        op = choice.call.op
        bound = {operand.name: given for operand, given in zip(op.inputs, inputs, strict=True)}
        homes = [place.block.home for place in flat(inputs)]
        if not group.reads and all(isinstance(home, ConstantTensor) for home in homes):
            return [self._fold(group, bound, index) for index in range(len(shapes))]
        if choice.dispatches:
            bound = {name: self._ready(group, name, given) for name, given in bound.items()}
        outputs = []
        for (name, _), shape, actual in zip(op.outputs, shapes, choice.outputs, strict=True):
            if self._values.resolve(shape) != actual.shape:
                raise Error(f"{choice.call}: `{name}` is {list(actual.shape)}, not {shape}")
            form = actual._replace(shape=shape)
            outputs.append(Place(Block(form), form))
            bound[name] = outputs[-1]
        bound |= {name: Place(Block(form), form) for name, form in choice.scratch.items()}
        group.runs = True
        self._result.tasks.append(Task(group, bound, values, fused))
        return outputs

    def _fold(self, group: Group, bound: Mapping[str, Bound], index: int) -> Place:
        """An output of constants alone is a constant, which all graphs on the device share."""

        def source(place: Place) -> WeightSource:
            assert isinstance(place.block.home, ConstantTensor)
            return WeightSource(place.block.home, place.form)

        library, op, forms, attrs, forced, _ = group.request
        recipe = Recipe(group.choice, {n: mapped(source, g) for n, g in bound.items()}, index)
        call = (library, op, freeze(forms), freeze(attrs), forced)
        constant = self._context.weights.derive(call, recipe)
        return Place(Block(constant.form, constant), constant.form)

    def _ready(self, group: Group, name: str, given: Bound) -> Bound:
        """An input as the variant reads it."""
        choice = group.choice
        layout = choice.variant.layouts[name]
        if not isinstance(given, Place) or name not in choice.prepack:
            return mapped(lambda place: self._in(place, layout), given)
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


def _settles(shape: Shape, pinned: str, layout: str, device: DeviceInfo) -> bool:
    return formats.settle(shape, "f32", pinned, device).layout == layout

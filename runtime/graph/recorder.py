"""Building a graph: its sources, and a node for each call."""

import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import numpy.typing as npt

from shaderloom.runtime import formats
from shaderloom.runtime.context import Context
from shaderloom.runtime.device import Tensor
from shaderloom.runtime.dispatch.calls import Call
from shaderloom.runtime.dispatch.dispatcher import Forced
from shaderloom.runtime.dispatch.eager import CONVERT
from shaderloom.runtime.dispatch.operands import NUMBERS, flat, gather, mapped, scalar_dtype
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import MAX_RANK, Array, Form
from shaderloom.runtime.registry_v1 import Env, Input, Library, Op
from shaderloom.runtime.weights import ConstantTensor, as_weight

from . import feeds
from .inference import Inference
from .lowering import Origin, Outline
from .nodes import Node, Owner, Value, live
from .pauses import Cut, Pause, Step, cut
from .stages import Stage, handle
from .symbols import Scope, Symbol, SymbolTable, plain, symbols_in

IN_STAGES = (
    "this graph runs in stages, since a shape, a branch or a loop in it depends on data, "
    "and so it has no single plan"
)


class NoKernel(Error):
    """An op has no variant for the dtypes of a call."""


class Recorder:
    """Its caller holds the device's lock."""

    def __init__(self, graph: Owner, context: Context) -> None:
        self._graph, self._context = weakref.ref(graph), context
        self.scope = Scope()
        self.origins: dict[Value, Origin] = {}
        self.unplanned = context.weights.hold()  # weights, until a plan says which stay raw
        self._infer = Inference(self.scope, context.info)
        self._steps: list[Step] = []
        self._read: dict[tuple[Value, int], Symbol] = {}  # by the era too, for state
        self._dimensions: dict[str, Symbol] = {}
        self._served: set[tuple[Any, ...]] = set()  # ops and dtypes that have a variant
        self._era = 0
        self._label = ""
        self._computed_at: dict[Value, str] = {}  # the labels of what the host computes

    def outline(self, outputs: Mapping[str, Value]) -> Outline:
        """All that the outputs need, for those who need it to be one plan."""
        first, *later = self.stages(outputs)
        if later:
            raise Error(IN_STAGES)
        return first.outline

    def stages(self, outputs: Mapping[str, Value]) -> list[Stage]:
        nodes = [step for step in self._steps if isinstance(step, Node)]
        cuts = [Cut(live(nodes, outputs.values())[0])]
        if len(nodes) < len(self._steps):
            cuts = cut(self._steps, self.origins, list(outputs.values()))
        stages = []
        for each in cuts:
            gives = {handle(value): value for value in each.gives} if each.pauses else outputs
            stages.append(Stage(self._outline(each, gives), each.pauses))
        return stages

    def _outline(self, part: Cut, outputs: Mapping[str, Value]) -> Outline:
        nodes = part.nodes
        needed = {*outputs.values(), *(value for node in nodes for value in flat(node.inputs))}
        origins = {value: origin for value, origin in self.origins.items() if value in needed}
        for value in part.takes:
            origins[value] = feeds.DeclaredInput(handle(value), value, self.scope.leaf("?"))
        trees: list[tuple[Any, str]] = [
            ((value.shape, origin), self._computed_at.get(value, ""))
            for value, origin in origins.items()
        ]
        for node in nodes:  # a call is checked before what follows from it is computed
            shapes = [value.shape for value in node.outputs]
            trees += [(node.check, node.label), (shapes, node.label)]
        trees += [(pause.args, "") for pause in part.pauses]
        # Choosing a variant checks a call anyway, unless it is a view or was fused away.
        fusable = {rule.op for node in nodes for rule in node.op.fuse}
        fusable |= {node.op.name for node in nodes if node.op.elementwise}
        chosen = (node for node in nodes if node.kind == "call" and node.op.name not in fusable)
        table = SymbolTable(trees, (node.check for node in chosen if node.check is not None))
        return Outline(origins, nodes, dict(outputs), table, self._infer)

    @contextmanager
    def labelled(self, label: str) -> Iterator[None]:
        """Have the errors of these calls name a part of a model."""
        outer, self._label = self._label, label
        try:
            yield
        finally:
            self._label = outer

    @contextmanager
    def needing_kernels(self) -> Iterator[None]:
        """Refuse now, and not at the first run, calls whose op has no variant for their dtypes."""
        start, dispatcher = len(self._steps), self._context.dispatcher
        yield
        for node in self._steps[start:]:
            if not isinstance(node, Node) or node.kind != "call":
                continue
            library, name = node.library, node.op.name
            if (key := (library, name, *node.dtypes.values())) not in self._served:
                with self._context.session():
                    offers = dispatcher.layouts(
                        library, Call(node.op, (), Env(), node.dtypes, ()), None
                    )
                if not offers and not dispatcher.extended(library, name):
                    dtypes = " and ".join(dict.fromkeys(node.dtypes.values()))
                    raise NoKernel(f"`{name}` on {dtypes} is not supported")
                self._served.add(key)

    def value(self, shape: Any, dtype: str) -> Value:
        return Value(self._graph, shape, dtype)

    def own(self, what: str, given: Any) -> Value:
        if isinstance(given, Value):
            if given._graph() is not self._graph():
                raise Error(f"{what} belongs to another graph")
            return given
        fix = "graph.weight(...)"
        if isinstance(given, Tensor):
            fix = "graph.state(...), or take a snapshot with graph.weight(...)"
        kind = type(given).__name__
        raise Error(f"{what} is of type {kind}, not a value of this graph. Wrap it with {fix}.")

    def pattern(self, what: str, shape: Any) -> tuple[Any, ...]:
        """A declared shape, with a symbol for each name and each None."""
        if not isinstance(shape, tuple | list) or len(shape) > MAX_RANK:
            raise Error(f"the shape of {what} must be a tuple of up to {MAX_RANK}, not {shape!r}")
        sizes: list[Any] = []
        for axis, dim in enumerate(shape):
            if isinstance(dim, str):
                leaf = self.scope.leaf(dim, int, natural=True)
                sizes.append(self._dimensions.setdefault(dim, leaf))
            elif dim is None:
                sizes.append(self.scope.leaf(f"{what.strip('`')}.{axis}", int, natural=True))
            elif isinstance(dim, Integral) and not isinstance(dim, bool):
                sizes.append(int(dim))
            else:
                raise Error(f"a dimension of {what} is {dim!r}: give a size, a name or None")
        formats.check_shape(tuple(1 if isinstance(size, Symbol) else size for size in sizes))
        return tuple(sizes)

    def weight(self, data: npt.ArrayLike, dtype: str | None) -> Value:
        array, dtype = as_weight(data, dtype)
        value = self.value(array.shape, dtype)
        value._constant = True
        value._number = array.item() if array.size == 1 else None
        self.origins[value] = self._context.weights.add(array, dtype, self.unplanned)
        return value

    def on_host(self, tree: Any) -> Any:
        """A host function's arguments, with symbols for the elements of values."""
        if type(tree) in (tuple, list):
            return type(tree)(map(self.on_host, tree))
        if not isinstance(tree, Value):
            return tree
        origin = self.origins.get(self.own("an argument of graph.host", tree))
        if isinstance(origin, feeds.DeclaredInput | Symbol):
            return origin if isinstance(origin, Symbol) else origin.elements
        if isinstance(origin, ConstantTensor):
            return self._elements(origin).reshape(tree.shape)
        key = tree, self._era if tree._state else 0
        if key not in self._read:
            self._read[key] = result = self.scope.leaf("read(...)")
            self._steps.append(Pause((tree,), result))
        return self._read[key]

    def _elements(self, weight: ConstantTensor) -> Array:
        if weight.storage:
            return self._context.memory.read(weight.storage, weight.form, raise_faults=False)
        return np.array(weight.array)

    def nest(
        self,
        function: Callable[..., Sequence[Any]],
        bodies: Sequence[Any],
        args: Sequence[Any],
        results: Sequence[tuple[Sequence[Any] | None, str]],
    ) -> tuple[Value, ...]:
        """A pause that runs other graphs. A result is what is known of a shape, and a dtype."""
        scope, outputs = self.scope, []
        shapes = scope.leaf("shapes")
        for index, (known, dtype) in enumerate(results):
            shape: Any = scope.apply(operator.getitem, shapes, index, text="[...]")
            if known is not None:
                shape = tuple(
                    self.size(operator.getitem, shape, axis) if size is None else size
                    for axis, size in enumerate(known)
                )
            outputs.append(self.value(shape, dtype))
        self._steps.append(Pause(tuple(args), shapes, function, tuple(outputs), tuple(bodies)))
        return tuple(outputs)

    def size(self, function: Callable[..., int], *args: Any) -> Symbol:
        """A host function's result, which is sure to be an int that is not negative."""
        symbol = self.scope.apply(function, *args, kind=int)
        symbol._natural = True
        return symbol

    def computed(self, source: Any, dtype: str, shape: Sequence[Any] | None) -> Value:
        """A tensor whose elements the host works out."""
        scope = self.scope
        if shape is None and (_is_number(source) or isinstance(source, tuple | list)):
            items = source if isinstance(source, tuple | list) else [source]
            if all(map(_is_number, items)):
                shape = (len(items),) if items is source else ()
        known = None if shape is None else tuple(shape)
        for size in known or ():
            if not isinstance(size, Integral | Symbol | None):
                raise Error(f"a dimension is {size!r}: give a size, a symbol or None")
        array = scope.apply(_as_array, source, dtype, known)
        sizes: Any = scope.apply(np.shape, array, text="[...]")
        if known is not None:
            sizes = tuple(
                int(size)
                if isinstance(size, Integral)
                else size
                if isinstance(size, Symbol) and size._kind is int
                else scope.apply(np.size, array, axis, kind=int)
                for axis, size in enumerate(known)
            )
        value = self.value(sizes, dtype)
        self.origins[value], self._computed_at[value] = array, self._label
        return value

    def call(
        self,
        library: Library,
        name: str,
        given: tuple[Any, ...],
        attrs: tuple[Any, ...],
        forced: Forced,
    ) -> tuple[Value, ...]:
        dispatcher = self._context.dispatcher
        op = dispatcher.op(library, name)
        if not isinstance(forced, str | int | None):
            raise Error(f"{name}: `variant` takes a name, a pattern or a key, not {forced!r}")
        inputs = gather(op, given, lambda operand, item: self._adopt(op, operand, item, given))
        attrs = tuple(map(self._attr, attrs))
        forms = [mapped(lambda v: Form(v.shape, v.dtype, "row_major"), each) for each in inputs]
        check, dtypes, results = self._infer(op, forms, attrs)
        outputs = tuple(self.value(*result) for result in results)
        constant = check is None and all(value._constant for value in flat(inputs))
        for value in outputs:
            value._constant = constant
        kind: Any = "call"
        if op.view:
            kind, inputs = "view", [inputs[[i.name for i in op.inputs].index(op.view)]]
            if not isinstance(inputs[0], Value):
                raise Error(f"{op.name}: a view is of one tensor")
            outputs[0]._state = inputs[0]._state
            if constant and set(outputs[0].shape) <= {1}:
                outputs[0]._number = inputs[0]._number
        elif name == CONVERT and library is dispatcher.builtin:
            formats.check_choice("layout", attrs[0], formats.LAYOUTS)
            outputs[0]._pinned = attrs[0]
            kind = "pin" if forced is None else kind
        node = Node(
            kind=kind,
            library=library,
            op=op,
            inputs=inputs,
            attrs=attrs,
            forced=forced,
            outputs=outputs,
            dtypes=dtypes,
            check=check,
            era=self._era,
            label=self._label,
        )
        if not all(value._state for value in node.updated):
            updated = " and ".join(f"`{operand.name}`" for operand in op.inputs if operand.update)
            raise Error(f"{name} updates {updated} in place: pass graph.state(tensor) there")
        self._era += bool(node.updated)
        self._steps.append(node)
        return outputs

    def _adopt(self, op: Op, operand: Input, given: Any, inputs: tuple[Any, ...]) -> Value:
        if isinstance(given, Symbol):
            dtype = scalar_dtype(op, operand, inputs) or ("i32" if given._kind is int else "f32")
            return self.computed(given, dtype, None)
        if isinstance(given, NUMBERS):
            return self.weight(given, scalar_dtype(op, operand, inputs))
        return self.own(f"{op.name}: `{operand.name}`", given)

    def _attr(self, tree: Any) -> Any:
        """A snapshot of an attr, whose symbols give Python numbers and tuples."""
        if isinstance(tree, Symbol):
            return tree if tree._kind else self.scope.apply(plain, tree, text=repr(tree))
        if isinstance(tree, Value):
            raise Error(f"{tree} cannot be an attr: read an input through graph.host(...)")
        if isinstance(tree, tuple | list) and symbols_in(tree):
            return tuple(map(self._attr, tree))
        return plain(tree)


def _is_number(item: Any) -> bool:
    return item._kind is not None if isinstance(item, Symbol) else isinstance(item, NUMBERS)


def _as_array(data: Any, dtype: str, declared: tuple[int | None, ...] | None) -> Array:
    array = formats.as_array(data, dtype)[0].copy()
    if declared is not None:
        pairs = zip(declared, array.shape, strict=False)
        if array.ndim != len(declared) or any(size not in (None, had) for size, had in pairs):
            raise Error(
                f"the host computed a tensor of shape {list(array.shape)}, "
                f"which was declared as {list(declared)}"
            )
    return array

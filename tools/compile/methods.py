"""One graph as a method: its ports, its formulas, and a structure for each range of shapes."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, cast

from shaderloom.runtime.dispatch.calls import RULE_ERRORS
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.feeds import DeclaredInput, Sizes
from shaderloom.runtime.graph.graph import Graph
from shaderloom.runtime.graph.runner import Runner
from shaderloom.runtime.graph.stages import Stage
from shaderloom.runtime.graph.symbols import Symbol, Values, symbols_in
from shaderloom.runtime.tensors.data import TensorData

from .formulas import Formulas, name_of
from .lowerings import Fused, Plain
from .ops import Ops
from .portable.planning import Symbols, recipes_of
from .portable.records import Helpers, Method, Model, Port, Structure
from .rehearsal import Rehearsal
from .samples import Leaves, Sampler
from .structures import Builder, Homes

#: The most fused structures of one method.
_MOST_STRUCTURES = 4
#: Shapes that a structure serves get one of their own if that has at most this share of its calls.
_WORTHWHILE = 0.9


class _Lookup:
    """The graph's own values of its symbols, by their places among the formulas."""

    def __init__(self, formulas: Formulas, values: Values) -> None:
        self._value = cache(lambda index: values[formulas.symbols[index]])

    def __getitem__(self, index: int) -> Any:
        return self._value(index)


class Drafted:
    """A method whose variants and weights are not settled yet. Its last structure is plain."""

    def __init__(
        self,
        name: str,
        graph: Graph,
        shapes: Sequence[Mapping[str, Any]],
        host: Rehearsal,
        ops: Ops,
        helpers: Helpers,
        homes: Homes,
    ) -> None:
        self.name, self._graph = name, graph
        self._ops, self._homes = ops, homes
        self.model = Model(0, "", (), (), helpers)  # all that choosing variants reads of it
        stages = graph._open().stages(graph._outputs)
        self._outline = outline = stages[0].outline
        libraries = {id(node.op): node.library for each in stages for node in each.outline.nodes}
        self._formulas = Formulas(ops, libraries, host.dispatcher.builtin)
        if len(stages) > 1:
            raise _in_stages(stages)
        self._checks = tuple(map(self._formulas.index, outline.table.ordered))
        self.samples = self._samples(shapes)
        self._lookups = [_Lookup(self._formulas, values) for values in self.samples]
        self.structures = self._structures(host)

    @property
    def is_static(self) -> bool:
        return not self._outline.table.symbols

    def symbols(self, host: Rehearsal, sample: int) -> Symbols:
        table = tuple(self._formulas.table)
        return Symbols(host, table, cast(Any, self._lookups[sample]), [True] * len(table))

    def method(self, structures: Sequence[Structure], names: Mapping[TensorData, str]) -> Method:
        graph, formulas, read = self._graph, self._formulas, self._outline.table.symbols
        inputs, scalars = [], []
        for name, each in graph._declared.items():
            if isinstance(each, Symbol):
                dtype = "i32" if each._kind is int else "f32"
                scalars.append(Port(name, dtype, None, formulas.index(each)))
            else:
                leaf = formulas.index(each.elements) if each.elements in read else -1
                inputs.append(Port(name, each.value.dtype, formulas.tree(each.pattern), leaf))
        states = [
            Port(names[tensor], value.dtype, formulas.tree(value.shape), -1)
            for tensor, value in graph._states.items()
        ]
        outputs = [
            Port(name, value.dtype, formulas.tree(graph._unflat.get(name, value.shape)), -1)
            for name, value in graph._outputs.items()
        ]
        table = tuple(formulas.table)
        return Method(self.name, inputs, scalars, states, outputs, table, self._checks, structures)

    def _samples(self, shapes: Sequence[Mapping[str, Any]]) -> list[Values]:
        graph, state = self._graph, Sizes()
        runner = graph._runner or graph._compile()
        assert isinstance(runner, Runner)
        for tensor, value in graph._states.items():
            self._homes.setdefault(tensor, len(self._homes))
            state.bind("a state tensor", value.shape, tensor.form.shape)
        asked = [runner.leaves(self._completed(each)) for each in shapes]
        seen = [runner.leaves(each) for each in (graph._last_feeds, graph._reserved) if each]
        fixed: Leaves = dict(state.values)
        return Sampler(self._outline.table, graph._declared, fixed).samples(asked, seen)

    def _completed(self, shapes: Mapping[str, Any]) -> Any:
        """An input whose shape is fixed may be left out."""
        if not isinstance(shapes, Mapping):
            return shapes
        declared = self._graph._declared.items()
        fixed = {
            name: each.pattern
            for name, each in declared
            if isinstance(each, DeclaredInput) and not symbols_in(each.pattern)
        }
        return fixed | dict(shapes)

    def _structures(self, host: Rehearsal) -> list[Structure]:
        found: list[Structure] = []
        for sample, values in enumerate(self.samples):
            calls = [len(each.calls) for each in found if self._serves(each, host, sample)]
            # A size of 1 often makes a copy needless.
            least = min((values[size] for size in self._sizes()), default=0)
            if len(found) == _MOST_STRUCTURES or (calls and least != 1):
                continue
            try:
                structure = self._lowered(Fused, host, values)
            except Error:  # as where the sample passes a limit of the device
                continue
            if not calls or len(structure.calls) <= _WORTHWHILE * min(calls):
                found.append(structure)
        found.sort(key=lambda structure: len(structure.calls))
        failures = []
        for values in self.samples:
            try:
                return [*found, self._lowered(Plain, host, values)]
            except Error as error:
                failures.append(error)
        raise failures[0]

    def _sizes(self) -> list[Symbol]:
        patterns = [
            d.pattern for d in self._graph._declared.values() if isinstance(d, DeclaredInput)
        ]
        return list(symbols_in(patterns))

    def _serves(self, structure: Structure, host: Rehearsal, sample: int) -> bool:
        try:
            recipes_of(self.model, structure, [[], []], self.symbols(host, sample))
        except RULE_ERRORS:
            return False
        return True

    def _lowered(self, how: type[Fused], host: Rehearsal, values: Values) -> Structure:
        lowered = how(self._graph._context, self._outline, values, host.dispatcher).run()
        inputs = [n for n, each in self._graph._declared.items() if isinstance(each, DeclaredInput)]
        return Builder(self._ops, self._formulas, self._homes).structure(lowered, values, inputs)


def _in_stages(stages: Sequence[Stage]) -> Error:
    """Names what the host waits for first, and what it does with that."""
    pause = stages[0].pauses[0]
    makers = (
        n for n in stages[0].outline.nodes for v in n.outputs if any(v is i for i in pause.inputs)
    )
    source = next((f"`{node.op.name}` {node.label}".strip() for node in makers), "a tensor")
    readers = (s for each in stages for s in each.outline.table.ordered if pause.result in s._reads)
    function = next((s._function for s in readers if s._function), None)
    if pause.bodies:
        cause = f"a branch or a loop waits for {source}"
    elif function is None or name_of(function).startswith(("shaderloom.", "ndarray.")):
        cause = f"a shape depends on the elements of {source}"
    else:
        cause = f"the host function `{name_of(function)}` reads the elements of {source}"
    fix = "cut it there into graphs that are exported as methods, and pass each one's results on"
    return Error(f"it runs in stages, as {cause}\n  fix: {fix}")

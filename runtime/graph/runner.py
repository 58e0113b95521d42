"""Running the part of a graph that some outputs need: check the feeds, resize, copy in and out."""

import copy
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from shaderloom.runtime import formats
from shaderloom.runtime.device import Device, Tensor
from shaderloom.runtime.dispatch.encoder import run_all
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, Array
from shaderloom.runtime.interrupts import to_completion
from shaderloom.runtime.tensors.data import TensorData

from .feeds import DeclaredInput, Sizes, check_input, check_names, check_scalar, narrow
from .lowering import Outline
from .plan import Plan
from .planner import Planner
from .symbols import Symbol, Values, freeze, symbols_in

CACHED_SHAPES = 16

Fed = dict[str, Array | Tensor]
#: Queues a runner's plan. Given the same ticket again, it queues only what was left out.
Launch = Callable[["Runner", Plan, object], None]
#: What the pauses of a run have found out so far.
Learned = Mapping[Symbol, Any]


class Runner:
    """Its caller holds the device's lock."""

    def __init__(
        self,
        device: Device,
        outline: Outline,
        declared: Mapping[str, DeclaredInput | Symbol],
        states: Mapping[TensorData, tuple[Any, ...]],
        planner: Planner,
        learns: Sequence[Symbol] = (),
    ) -> None:
        self._device, self._planner = device, planner
        self._memory, self._dispatcher = device.context.memory, device.context.dispatcher
        self._declared, self._states = dict(declared), dict(states)
        origins = outline.origins
        self._table = outline.table
        self._learns = [symbol for symbol in learns if symbol in self._table.symbols]
        self.updates = any(node.updated for node in outline.nodes)
        uploaded = {origin for origin in origins.values() if isinstance(origin, DeclaredInput)}
        self._scalars = [(n, each) for n, each in declared.items() if isinstance(each, Symbol)]
        self._inputs = [
            (
                n,
                each,
                DTYPES[each.value.dtype].numpy,
                each.elements in self._table.symbols,
                each in uploaded,
            )
            for n, each in declared.items()
            if isinstance(each, DeclaredInput)
        ]
        self._seen: OrderedDict[Hashable, Values] = OrderedDict()
        self._signature: Hashable = None  # of the feeds that `plan` serves
        self._values: Values | None = None
        self._sent: dict[Symbol, Array] = {}  # what the host last computed for `plan`
        self._bounds: list[tuple[Symbol, int]] = []
        self._largest: dict[Symbol, Any] | None = None
        self._resizes = self._generation = -1
        self._state_sizes = Sizes()
        self._storages: list[tuple[weakref.ref[Any], str]] = []
        self._derived: list[dict[Any, Any]] = []
        self.plan: Plan | None = None

    def run(self, feeds: Mapping[str, Any], on_device: bool | None) -> dict[str, Any]:
        plan, fed = self.load(feeds)
        if self.updates:  # of which Ctrl-C must leave all done, or none
            to_completion(run_all, plan.programs.parts, object())
        else:
            for program in plan.programs.parts:
                program.run()
        if on_device is None:
            on_device = Tensor in map(type, fed.values())
        return self.results(plan, on_device)

    def execute(self, feeds: Mapping[str, Any], launch: Launch) -> tuple["Runner", Plan]:
        """Run by way of `launch`, and tell which runner and plan hold the outputs."""
        plan, _ = self.load(feeds)
        launch(self, plan, object())
        return self, plan

    def results(self, plan: Plan, on_device: bool) -> dict[str, Any]:
        memory, forms = self._memory, plan.output_forms
        if not on_device:
            tensors = [(place.storage, forms[name]) for name, place in plan.outputs.items()]
            return dict(zip(plan.outputs, memory.read_all(tensors), strict=True))
        results = {}
        for name, place in plan.outputs.items():
            storage = memory.allocate(forms[name])
            memory.copy(place.storage, storage, forms[name])
            results[name] = Tensor(self._device, TensorData(formats.plain(forms[name]), storage))
        return results

    def load(
        self, feeds: Mapping[str, Any], learned: Learned | None = None, taken: Fed | None = None
    ) -> tuple[Plan, Fed]:
        """Do all that comes before the programs run. A later stage has `taken` more inputs."""
        plan, fed = self.resize(feeds, learned)
        if taken:
            fed |= taken
        if plan.outdated:
            self._planner.rebind()
        memory = self._memory
        for name, place in plan.inputs.items():
            given, form = fed[name], plan.input_forms[name]
            if isinstance(given, Tensor):
                source = self._device.context.eager.convert(given.data, form.layout)
                memory.copy(source.storage, place.storage, form)
            else:
                memory.write(place.storage, given, form)
        for symbol, place in plan.uploads.items():
            if self._sent.get(symbol) is not (array := plan.values[symbol]):
                self._sent.pop(symbol, None)
                memory.write(place.storage, array, place.form._replace(shape=array.shape))
                self._sent[symbol] = array
        if any(self._derived):  # what eager calls prepacked from state is about to be stale
            for derived in self._derived:
                derived.clear()
        return plan, fed

    def resize(self, feeds: Mapping[str, Any], learned: Learned | None = None) -> tuple[Plan, Fed]:
        fed, signature = self._check(feeds)
        if learned is not None:
            learned = {symbol: learned[symbol] for symbol in self._learns}
            signature = signature, freeze(list(learned.values()))
        if self._resizes != self._memory.resizes:
            self._watch_state()
        if self._generation != self._dispatcher.generation:
            self._forget()
        if self.plan and signature == self._signature:
            return self.plan, fed
        if (values := self._seen.get(signature)) is None:
            values = self._evaluate({**self._leaves(feeds, fed), **(learned or {})})
            self._seen[signature] = values
            if len(self._seen) > CACHED_SHAPES:
                self._seen.popitem(last=False)
        else:
            self._seen.move_to_end(signature)
        self._signature = None
        plan = self._serve(values)
        self._signature = signature
        return plan, fed

    def refresh(self) -> Plan | None:
        """The plan for the latest feeds that had one, under today's tuning."""
        if self._generation != self._dispatcher.generation:
            self._forget()
        return self.plan or (None if self._values is None else self._serve(self._values))

    def _serve(self, values: Values) -> Plan:
        before, self.plan = self.plan, None
        if self._largest and not self._planner.reserved:
            self._reserve(self._largest)
        plan = self._planner.plan(values)
        if plan is not before:
            self._sent.clear()
        self.plan, self._values = plan, values
        return plan

    def reserve(self, feeds: Mapping[str, Any]) -> None:
        fed, _ = self._check(feeds)
        self._watch_state()
        self._forget()
        self._bounds, self._largest = [], None
        leaves = self._leaves(feeds, fed)
        self._reserve(leaves)
        dims = symbols_in([declared.pattern for _, declared, *_ in self._inputs])
        self._bounds, self._largest = [(dim, leaves[dim]) for dim in dims], leaves
        self.resize(feeds)

    def stand_ins(self, shapes: Any) -> Any:
        """Feeds in which each shape has become an array that takes no memory."""
        check_names(shapes, self._declared)
        feeds = dict(shapes)
        for name, declared, dtype, host, _ in self._inputs:
            if isinstance(shapes[name], tuple):
                if host:
                    raise Error(f"the host reads input `{name}`: give its array, not its shape")
                shape = shapes[name] if declared.unflat else formats.as_shape(shapes[name])
                feeds[name] = np.broadcast_to(np.zeros((), dtype), shape)
        return feeds

    def leaves(self, shapes: Any) -> dict[Symbol, Any]:
        """The sizes, scalars and host inputs of some feeds, among which may be shapes."""
        feeds = self.stand_ins(shapes)
        self._watch_state()
        return self._leaves(feeds, self._check(feeds)[0])

    def snapshot(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """All that a plan depends on in some feeds, safe from later changes to their arrays."""
        fed, _ = self._check(feeds)
        kept: dict[str, Any] = {n: check_scalar(n, each, feeds[n]) for n, each in self._scalars}
        for name, _, _, host, _ in self._inputs:
            kept[name] = formats.host_array(feeds[name]).copy() if host else fed[name].shape
        return kept

    def keep(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The feeds, to run again later, with copies of the arrays that decide a plan or state.

        The others may be large, and reach only the outputs, which such a run discards.
        """
        kept = dict(feeds)
        for name, _, _, host, _ in self._inputs:
            if (host or self.updates) and not isinstance(given := kept[name], Tensor):
                # Python's floats stay as they are, since they may feed an input of any width.
                plain = isinstance(given, list | tuple | int | float)
                kept[name] = copy.deepcopy(given) if plain else formats.host_array(given).copy()
        for name, symbol in self._scalars:
            if hasattr(given := kept[name], "shape"):
                kept[name] = check_scalar(name, symbol, given)
        return kept

    def _check(self, feeds: Mapping[str, Any]) -> tuple[Fed, Hashable]:
        """The inputs, and all that a plan depends on."""
        if type(feeds) is not dict or feeds.keys() != self._declared.keys():
            check_names(feeds, self._declared)
        fed: Fed = {}
        signature: list[Hashable] = []
        for name, declared, dtype, host, uploaded in self._inputs:
            given = found = feeds[name]
            if type(given) is not np.ndarray or given.dtype is not dtype:
                given = found = check_input(declared, given, self._device)
                if uploaded and not isinstance(given, Tensor):
                    given = narrow(declared, given)
            fed[name] = given
            signature.append(freeze(np.asarray(found)) if host else given.shape)
        for name, symbol in self._scalars:
            given = feeds[name]
            exact = type(given) is int and symbol._kind is int
            signature.append(given if exact else check_scalar(name, symbol, given))
        return fed, tuple(signature)

    def _leaves(self, feeds: Mapping[str, Any], fed: Fed) -> dict[Symbol, Any]:
        sizes = Sizes(self._state_sizes)
        leaves: dict[Symbol, Any] = {}
        for name, declared, _, host, _ in self._inputs:
            shape = fed[name].shape
            formats.check_shape((prod(shape),) if declared.unflat else shape)
            sizes.bind(f"input `{name}`", declared.pattern, shape)
            if host:
                leaves[declared.elements] = array = formats.host_array(feeds[name]).copy()
                array.flags.writeable = False
        sizes.check_within(self._bounds)
        for name, symbol in self._scalars:
            leaves[symbol] = check_scalar(name, symbol, feeds[name])
        return leaves | sizes.values

    def _evaluate(self, leaves: dict[Symbol, Any]) -> Values:
        return self._table.evaluate(leaves, self._values)

    def _reserve(self, leaves: dict[Symbol, Any]) -> None:
        leaves = leaves | self._state_sizes.values
        self._planner.reserve(self._evaluate(leaves), self._smaller(leaves))

    def _smaller(self, leaves: dict[Symbol, Any]) -> Iterator[Values]:
        """Samples under a bound: each size halved again and again, alone and with all the others.

        Each is also taken one less, as ragged sizes choose other variants than aligned ones.
        """
        free = [s for s in leaves if s._kind is int and s not in self._state_sizes.values]
        free = [symbol for symbol in free if leaves[symbol] > 1]
        samples = dict.fromkeys(
            tuple((symbol, max((leaves[symbol] - less) >> halvings, 1)) for symbol in moving)
            for moving in (free, *([symbol] for symbol in free))
            for halvings in range(max((leaves[s].bit_length() for s in moving), default=0))
            for less in (0, 1)
        )
        for sample in samples:
            try:
                yield self._evaluate(leaves | dict(sample))
            except Error:  # the graph does not take these shapes
                continue

    def _forget(self) -> None:
        self.plan = None
        self._planner.forget()
        self._generation = self._dispatcher.generation

    def _watch_state(self) -> None:
        """Some tensor was resized. If it was state, follow its shape and its storage."""
        sizes = Sizes()
        for index, (tensor, pattern) in enumerate(self._states.items()):
            sizes.bind(f"state tensor {index}", pattern, tensor.form.shape)
        if sizes.values != self._state_sizes.values:
            self._signature = None
            self._seen.clear()
        self._state_sizes = sizes
        pairs = list(zip(self._states, self._storages, strict=False))
        if any(tensor.form.layout != layout for tensor, (_, layout) in pairs):
            self._forget()
        elif any(tensor.storage is not storage() for tensor, (storage, _) in pairs):
            self.plan = None
            self._planner.rebind()
        self._storages = [
            (weakref.ref(tensor.storage), tensor.form.layout) for tensor in self._states
        ]
        self._derived = [tensor.storage.derived for tensor in self._states]
        self._resizes = self._memory.resizes

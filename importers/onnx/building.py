"""Recording a model in a graph, node by node, and listing all that stands in the way."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import MAX_RANK, Array
from shaderloom.runtime.graph.graph import Graph
from shaderloom.runtime.graph.symbols import Symbol, symbols_in

from . import (
    fusions,
    host,
    ops_attention,
    ops_images,
    ops_math,
    ops_norms,
    ops_shapes,
    precision,
    table,
)
from .files import Deferred, contents
from .model import SHORT, Model, Node, Port, numpy_dtype
from .siblings import merge_products
from .terms import INT64, Blocked, Context, Dtype, Need, Term
from .tidying import tidy
from .uses import COMPARISONS, COUNTS, find_uses

#: Importing these fills the table.
_MAPPINGS = (ops_attention, ops_images, ops_math, ops_norms, ops_shapes)
_NAMED = 3  # how many nodes an error names for each fault
# What NumPy or a mapping raises when a node's inputs and attributes contradict each other.
_MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError)


def build(model: Model, graph: Graph, half: bool) -> None:
    builder = _Builder(Context(graph, None))
    for node in model.nodes:
        node.faults = list(table.faults(node))
        for fault in node.faults:
            builder.report(f"{node.op}: {fault}", node.label)
    model = merge_products(tidy(model), graph.device.info.max_binding_bytes)
    if half:
        builder.context.uses = find_uses(model)
    for port in model.inputs:
        builder.add_input(port)
    readers = Counter(name for node in model.nodes for name in node.inputs)
    readers.update(name for _, name in model.outputs)
    for node in model.nodes:
        builder.add_constants(node.inputs, model.constants)
        builder.add_node(node)
        readers.subtract(node.inputs)
        for name in node.inputs:
            if name and not readers[name]:
                builder.terms[name].release()
    builder.add_constants([name for _, name in model.outputs], model.constants)
    builder.context.floats = None
    for port, name in model.outputs:
        builder.add_output(port, name)
    if builder.faults:
        lines = (_line(fault, list(places)) for fault, places in builder.faults.items())
        raise Error("\n  ".join([f"{model.label} cannot be loaded:", *lines]))
    builder.finish()


def _line(fault: str, places: Sequence[str]) -> str:
    named = ", ".join(f"`{place}`" for place in places[:_NAMED])
    more = f" and {len(places) - _NAMED} more" if len(places) > _NAMED else ""
    return f"{fault} (at {named}{more})"


class _Builder:
    def __init__(self, context: Context) -> None:
        self.context, self._graph = context, context.graph
        self.terms: dict[str, Term] = {}
        self.faults: dict[str, dict[str, None]] = defaultdict(dict)
        self._widened: list[str] = []

    def report(self, fault: str, place: str) -> tuple[str, str]:
        self.faults[fault][place] = None
        return fault, place

    def add_input(self, port: Port) -> None:
        term = self.terms[port.name] = Term(self.context, port.name, port.dtype or INT64)
        try:
            if port.dtype is None or port.shape is None:
                raise Error("it must be a tensor with a declared dtype and rank")
            if len(port.shape) > MAX_RANK:
                raise Error(f"rank {len(port.shape)} is not supported, only up to {MAX_RANK}")
            value = self._graph.input(port.name, port.shape, self.context.stored(port.dtype))
        except Error as error:
            term.fault = self.report(f"input: {error}", port.name)
            return
        term.device, term.fed = value, True
        precision.apply_uses(term)
        term.host = whole = self._graph.host(_as_fed, value, port.dtype.str)
        if len(port.shape) < 2 and not symbols_in(value.shape):
            term.host = host.split(term, whole, value.shape)

    def add_constants(
        self, names: Sequence[str], constants: Mapping[str, Array | Deferred]
    ) -> None:
        for name in names:
            if name in constants and name not in self.terms:
                self.terms[name] = _known(self.context, name, contents(constants[name]))

    def add_node(self, node: Node) -> None:
        for name in node.inputs:
            if name and name not in self.terms:
                fault = self.report(f"{node.op}: no node computes `{name}`", node.label)
                self.terms[name] = Term(self.context, name, INT64, fault=fault)
        inputs = [self.terms[name] if name else None for name in node.inputs]
        first = Term(
            self.context, next(iter(node.outputs), ""), INT64, op=node.op, node=node, inputs=inputs
        )
        try:
            results = self._map(node, first)
        except (Blocked, Error, *_MALFORMED) as error:
            first.fault = _fault(error, node.op, node.label)
            # What the host knows may never be needed on the device.
            if first.host is None:
                self.report(*first.fault)
            results = [first] * len(node.outputs)
        for name, term in zip(node.outputs, results, strict=False):
            term.name = term.name or name
            self.terms[name] = term

    def _map(self, node: Node, term: Term) -> list[Term]:
        """A term for each output. `term` is filled in as the first."""
        given = [each for each in term.inputs if each]
        if node.faults:
            raise Blocked(f"{node.op}: {node.faults[0]}", node.label)
        for each in given:
            if each.fault and each.host is None:
                raise Blocked(*each.fault)
        term.dtype = _dtype(node, given)
        if node.op == "Cast" and given[0].dtype == term.dtype and given[0].constant is None:
            return [given[0]]
        term.fed = any(each.fed for each in given)
        term.host = host.evaluate(node, term.inputs, term.dtype)
        if isinstance(term.host, np.ndarray) and not term.fed and not _spread(term.host):
            if term.constant is None:
                term.need = Need.EXACT  # it follows from shapes
            else:
                term.op, term.inputs = "", ()  # no pattern looks behind a constant
            return [term]
        results: Any = fusions.fuse(term)
        if results is None:
            precision.assign(term, node.op, term.inputs)
            attrs = node.attrs | ({"node": node} if "node" in table.keywords(node.op) else {})
            results = table.MAPPINGS[node.op](*term.inputs, **attrs)
        results = results if isinstance(results, list) else [results]
        if len(results) < len(node.outputs):
            raise Error(f"only {len(results)} of its {len(node.outputs)} outputs can be computed")
        if isinstance(results[0], Term):
            return list(results)
        terms = [
            replace(term, name=name, device=value)
            for name, value in zip(node.outputs, results, strict=False)
        ]
        if isinstance(term.host, Symbol) and not term.fed and term.dtype == INT64:
            # Indices that follow from shapes alone are uploaded once for each resize.
            shape = None if results[0].rank is None else results[0].shape
            terms[0].device = self.context.upload(term.host, INT64, shape)
        return terms

    def add_output(self, port: Port, name: str) -> None:
        try:
            if name not in self.terms:
                raise Error("no node computes it")
            term = self.terms[name]
            dtype = port.dtype or term.dtype
            stored = self.context.stored(dtype)
            if not term.fault and dtype.kind != term.dtype.kind:
                raise Error(f"it is declared as {dtype}, but is {term.dtype}")
            self._graph.output(port.name, term.stored_as(stored))
        except (Blocked, Error) as error:
            self.report(*_fault(error, "output", port.name))
            return
        if dtype == INT64:
            self._widened.append(port.name)

    def finish(self) -> None:
        """Have each run give its int64 outputs as int64."""
        if self._widened:
            self._graph._finish = partial(_widen, self._widened)


def _widen(widened: Sequence[str], results: dict[str, Any]) -> None:
    for name in widened:
        if isinstance(results[name], np.ndarray):
            results[name] = results[name].astype(INT64)


def _fault(error: Exception, what: str, place: str) -> tuple[str, str]:
    if isinstance(error, Blocked):
        return error.args[0], error.args[1]
    cause = error if isinstance(error, Error) else f"its inputs and attributes conflict: {error}"
    return f"{what}: {cause}", place


def _known(context: Context, name: str, array: Array) -> Term:
    term = Term(context, name, array.dtype, array)
    if array.dtype.kind not in "biuf":
        term.host, term.fault = None, (f"weight: {array.dtype} tensors are not supported", name)
    return term


def _spread(array: Array) -> bool:
    """Whether it is a large broadcast, which a shader is to fill."""
    return array.size > SHORT and 0 in array.strides and not array.flags.forc


def _dtype(node: Node, inputs: Sequence[Term]) -> Dtype:
    """The ONNX dtype of a node's first output."""
    if node.op in COMPARISONS:
        return np.dtype(np.bool_)
    if node.op in COUNTS:
        return INT64
    if node.op == "Cast":
        return np.dtype(numpy_dtype(node.attrs["to"]))
    if node.op == "ConstantOfShape":
        return np.asarray(node.attrs.get("value", np.float32(0))).dtype
    return inputs[1 if node.op == "Where" else 0].dtype


def _as_fed(array: Array, dtype: str) -> Array:
    """An input as the host reads it. Integers keep all their bits."""
    return array.astype(INT64 if np.dtype(dtype).kind == "i" else dtype, copy=False)

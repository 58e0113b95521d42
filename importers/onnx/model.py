"""A model as plain Python: nodes that are checked against their schemas, and NumPy constants."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, inliner

from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array

from .files import Deferred, ReadTensor

OLDEST_OPSET, NEWEST_OPSET = 7, 29
#: A constant of up to this many elements may be a shape or a setting, and stays on the host.
SHORT = 64
_STANDARD = ("", "ai.onnx")

Constants = dict[str, Array | Deferred]


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[str]  # "" is an optional one that is left out
    outputs: list[str]
    attrs: dict[str, Any]
    label: str
    version: int = 0  # the opset that last changed the op
    faults: list[str] = field(default_factory=list)  # why it cannot be loaded
    captured: tuple[str, ...] = ()  # what its bodies call the last of its inputs
    mapping: Callable[..., Any] | None = None  # the user's own
    declared: tuple[np.dtype[Any] | None, ...] = ()  # for that mapping, the dtypes of its outputs

    @property
    def bodies(self) -> dict[str, "Model"]:
        return {name: attr for name, attr in self.attrs.items() if isinstance(attr, Model)}


@dataclass(frozen=True)
class Port:
    """An input or an output. What the model does not declare is None."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None


@dataclass(eq=False)
class Model:
    """A whole model, or the body of a branch, a loop or a function."""

    label: str
    inputs: list[Port]
    outputs: list[tuple[Port, str]]  # each with the name of the tensor that it gives
    constants: Constants
    nodes: list[Node]

    @property
    def captured(self) -> list[str]:
        """The tensors that it reads from the graphs around it."""
        own = {"", *self.constants, *(port.name for port in self.inputs)}
        own.update(name for node in self.nodes for name in node.outputs)
        read = [name for node in self.nodes for name in node.inputs]
        return [n for n in dict.fromkeys([*read, *(n for _, n in self.outputs)]) if n not in own]

    def walk(self) -> Iterator["Model"]:
        """This model, and all the bodies in it."""
        yield self
        for node in self.nodes:
            for body in node.bodies.values():
                yield from body.walk()


def read(
    proto: onnx.ModelProto,
    label: str,
    tensor: ReadTensor,
    mappings: Mapping[str, Callable[..., Any]],
    weights: Mapping[str, Deferred],
) -> Model:
    """The model, with its functions inlined unless they are mapped, and some inputs as weights."""
    if proto.functions:
        kept = [(f.domain, f.name) for f in proto.functions if _op(f.domain, f.name) in mappings]
        try:
            proto = inliner.inline_selected_functions(proto, kept, exclude=True)
        except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
            raise Error(f"{label}: its functions cannot be inlined: {error}") from None
    opset = max(
        (each.version for each in proto.opset_import if each.domain in _STANDARD), default=0
    )
    return _Reader(label, opset, tensor, mappings).graph(proto.graph, {}, weights)


def numpy_dtype(code: int) -> np.dtype[Any] | None:
    known = code in helper.get_all_tensor_dtypes()
    return np.dtype(helper.tensor_dtype_to_np_dtype(code)) if known else None


def _op(domain: str, name: str) -> str:
    return name if domain in _STANDARD else f"{domain}.{name}"


@dataclass(frozen=True)
class _Reader:
    label: str
    opset: int
    tensor: ReadTensor
    mappings: Mapping[str, Callable[..., Any]]

    def graph(
        self,
        graph: onnx.GraphProto,
        outer: Mapping[str, Array | Deferred],
        weights: Mapping[str, Deferred],
    ) -> Model:
        """A body gets the constants that it reads from around it as its own."""
        constants: Constants = {each.name: self._initializer(each) for each in graph.initializer}
        constants |= {each.values.name: self._dense(each) for each in graph.sparse_initializer}
        constants |= {n: w.read() if prod(w.shape) <= SHORT else w for n, w in weights.items()}
        inputs = [_port(each) for each in graph.input if each.name not in constants]
        hidden = {port.name for port in inputs}.intersection(outer)
        visible = ChainMap(constants, {n: each for n, each in outer.items() if n not in hidden})
        infos = (*graph.value_info, *graph.output) if self.mappings else ()
        declared = {info.name: numpy_dtype(info.type.tensor_type.elem_type) for info in infos}
        nodes = []
        for each in sorted(graph.node, key=lambda each: each.op_type != "Constant"):
            node = self._node(each, visible)
            if node.mapping:
                node.declared = tuple(map(declared.get, node.outputs))
            if node.op == "Constant" and not node.faults:
                _hoist(node, constants)
            if node.op != "Constant" or node.faults:
                nodes.append(node)
        outputs = [(_port(each), each.name) for each in graph.output]
        model = Model(self.label, inputs, outputs, constants, nodes)
        if outer:
            constants |= {name: outer[name] for name in model.captured if name in outer}
        return model

    def _initializer(self, proto: onnx.TensorProto) -> Array | Deferred:
        if prod(proto.dims) <= SHORT:
            return self.tensor(proto)
        return Deferred(
            tuple(proto.dims), partial(self.tensor, proto), numpy_dtype(proto.data_type)
        )

    def _node(self, proto: onnx.NodeProto, constants: Mapping[str, Array | Deferred]) -> Node:
        op = _op(proto.domain, proto.op_type)
        attrs = {each.name: self._attribute(each, constants) for each in proto.attribute}
        inputs, outputs = list(proto.input), list(proto.output)
        for names in (inputs, outputs):
            while names and not names[-1]:
                names.pop()
        node = Node(op, inputs, outputs, attrs, proto.name or next(filter(None, outputs), "?"))
        if op in self.mappings:  # under another name, so that no rewrite takes it for the standard
            node.op, node.mapping = f"ops[{op!r}]", self.mappings[op]
        elif isinstance(op, str) and defs.has(op):
            node.faults = _faults(node, proto, self.opset)
        captured = (name for body in node.bodies.values() for name in body.captured)
        node.captured = tuple(dict.fromkeys(captured))
        node.inputs += node.captured
        return node

    def _attribute(
        self, proto: onnx.AttributeProto, constants: Mapping[str, Array | Deferred]
    ) -> Any:
        if proto.type == proto.TENSOR:
            return self.tensor(proto.t)
        if proto.type == proto.SPARSE_TENSOR:
            return self._dense(proto.sparse_tensor)
        if proto.type == proto.GRAPH:
            return self.graph(proto.g, constants, {})
        if proto.type == proto.STRING:
            return proto.s.decode(errors="replace")
        if proto.type == proto.STRINGS:
            return tuple(each.decode(errors="replace") for each in proto.strings)
        if proto.type in (proto.INTS, proto.FLOATS):
            return (*proto.ints, *proto.floats)
        return {proto.INT: proto.i, proto.FLOAT: proto.f}.get(proto.type)

    def _dense(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices = self.tensor(sparse.values), self.tensor(sparse.indices)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim == 1:
            dense.flat[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense


def _port(info: onnx.ValueInfoProto) -> Port:
    kind = info.type.tensor_type
    dims = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param
        if dim.dim_param not in ("", "?")
        else None
        for dim in kind.shape.dim
    )
    return Port(info.name, numpy_dtype(kind.elem_type), dims if kind.HasField("shape") else None)


def _faults(node: Node, proto: onnx.NodeProto, opset: int) -> list[str]:
    """How a node departs from its schema. This also sets its version."""
    newest = min(NEWEST_OPSET, defs.onnx_opset_version())
    if opset > newest:
        return [f"opset {opset} is past {newest}, the newest that is known"]
    if not defs.has(node.op, opset):
        return [f"opset {opset} has no such op"]
    schema = defs.get_schema(node.op, opset)
    node.version = schema.since_version
    oldest = 9 if node.op == "Scan" else OLDEST_OPSET
    if node.version != defs.get_schema(node.op, max(opset, oldest)).since_version:
        return [f"opset {opset} is too old: convert the model to {oldest} or later"]
    known: dict[str, Any] = schema.attributes
    faults = []
    for each in proto.attribute:
        if each.name not in known:
            faults.append(f"it has no attribute `{each.name}` in opset {opset}")
        elif each.type != int(known[each.name].type):
            faults.append(f"`{each.name}` must be of type {known[each.name].type.name}")
    faults += [f"it lacks `{n}`" for n, a in known.items() if a.required and n not in node.attrs]
    # In opset 11, exporters leave out inputs of Resize that they should give empty.
    formal = schema.inputs[: 1 if node.op == "Resize" else None]
    padded = node.inputs + [""] * (schema.min_input if node.op == "Loop" else 0)
    lacking = any(
        not name and each.option != each.option.Optional
        for index, name in enumerate(node.inputs)
        for each in formal[min(index, len(schema.inputs) - 1) :][:1]
    )
    if lacking or len(padded) < schema.min_input or len(node.inputs) > schema.max_input:
        faults.append("it lacks an input, or has too many")
    if not schema.min_output <= len(node.outputs) <= schema.max_output:
        faults.append("it lacks an output, or has too many")
    return faults


def _hoist(node: Node, constants: Constants) -> None:
    """Make a Constant node an initializer."""
    if len(node.attrs) != 1 or "string" in (name := next(iter(node.attrs))):
        node.faults.append("it must hold one tensor of numbers")
        return
    dtype = np.float32 if "float" in name else np.int64 if "int" in name else None
    constants[node.outputs[0]] = np.asarray(node.attrs[name], dtype)

"""A model as plain Python: nodes that are checked against their schemas, and NumPy constants."""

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

OLDEST_OPSET, NEWEST_OPSET = 11, 29
#: A constant of up to this many elements may be a shape or a setting, and stays on the host.
SHORT = 64
_STANDARD = ("", "ai.onnx")
#: Attributes that later opsets made the second input.
_MOVED = {"Split": "split", "Squeeze": "axes", "Unsqueeze": "axes"} | {
    f"Reduce{kind}": "axes" for kind in ("Sum", "Mean", "Max", "Min", "Prod")
}


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[str]  # "" is an optional one that is left out
    outputs: list[str]
    attrs: dict[str, Any]
    label: str
    version: int = 0  # the opset that last changed the op
    faults: list[str] = field(default_factory=list)  # why it cannot be loaded


@dataclass(frozen=True)
class Port:
    """An input or an output. What the model does not declare is None."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None


@dataclass
class Model:
    label: str
    inputs: list[Port]
    outputs: list[tuple[Port, str]]  # each with the name of the tensor that it gives
    constants: dict[str, Array | Deferred]
    nodes: list[Node]


def read(proto: onnx.ModelProto, label: str, tensor: ReadTensor) -> Model:
    if proto.functions:
        try:
            proto = inliner.inline_local_functions(proto)
        except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
            raise Error(f"{label}: its functions cannot be inlined: {error}") from None
    graph = proto.graph
    opset = max(
        (each.version for each in proto.opset_import if each.domain in _STANDARD), default=0
    )
    constants = {each.name: _initializer(each, tensor) for each in graph.initializer}
    constants |= {each.values.name: _dense(each, tensor) for each in graph.sparse_initializer}
    nodes = []
    for each in graph.node:
        node = _node(each, opset, tensor)
        if node.op == "Constant" and not node.faults:
            _hoist(node, constants)
        if node.op != "Constant" or node.faults:
            nodes.append(node)
        if not node.faults and _MOVED.get(node.op) in node.attrs:
            node.inputs.append(name := f"{node.outputs[0]} ({_MOVED[node.op]})")
            constants[name] = np.array(node.attrs.pop(_MOVED[node.op]), np.int64)
    inputs = [_port(each) for each in graph.input if each.name not in constants]
    return Model(label, inputs, [(_port(o), o.name) for o in graph.output], constants, nodes)


def numpy_dtype(code: int) -> np.dtype[Any] | None:
    known = code in helper.get_all_tensor_dtypes()
    return np.dtype(helper.tensor_dtype_to_np_dtype(code)) if known else None


def _initializer(proto: onnx.TensorProto, tensor: ReadTensor) -> Array | Deferred:
    if prod(proto.dims) <= SHORT:
        return tensor(proto)
    return Deferred(tuple(proto.dims), partial(tensor, proto))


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


def _node(proto: onnx.NodeProto, opset: int, tensor: ReadTensor) -> Node:
    op = proto.op_type if proto.domain in _STANDARD else f"{proto.domain}.{proto.op_type}"
    attrs = {each.name: _attribute(each, tensor) for each in proto.attribute}
    inputs, outputs = list(proto.input), list(proto.output)
    for names in (inputs, outputs):
        while names and not names[-1]:
            names.pop()
    node = Node(op, inputs, outputs, attrs, proto.name or next(iter(outputs), "?"))
    if isinstance(op, str) and defs.has(op):
        node.faults = _faults(node, proto, opset)
    return node


def _faults(node: Node, proto: onnx.NodeProto, opset: int) -> list[str]:
    """How a node departs from its schema. This also sets its version."""
    newest = min(NEWEST_OPSET, defs.onnx_opset_version())
    if opset > newest:
        return [f"opset {opset} is past {newest}, the newest that is known"]
    if not defs.has(node.op, opset):
        return [f"opset {opset} has no such op"]
    schema = defs.get_schema(node.op, opset)
    node.version = schema.since_version
    if node.version != defs.get_schema(node.op, max(opset, OLDEST_OPSET)).since_version:
        return [f"opset {opset} is too old: convert the model to {OLDEST_OPSET} or later"]
    known: dict[str, Any] = schema.attributes
    faults = []
    for each in proto.attribute:
        if each.name not in known:
            faults.append(f"it has no attribute `{each.name}` in opset {opset}")
        elif each.type != int(known[each.name].type):
            faults.append(f"`{each.name}` must be of type {known[each.name].type.name}")
    faults += [f"it lacks `{n}`" for n, a in known.items() if a.required and n not in node.attrs]
    variadic = any(each.option == each.option.Variadic for each in schema.inputs)
    required = node.inputs if variadic else node.inputs[: schema.min_input]
    if node.op == "Resize":  # in opset 11, exporters leave out what they should give empty
        required = required[:1]
    if not schema.min_input <= len(node.inputs) <= schema.max_input or not all(required):
        faults.append("it lacks an input, or has too many")
    if not schema.min_output <= len(node.outputs) <= schema.max_output:
        faults.append("it lacks an output, or has too many")
    return faults


def _attribute(proto: onnx.AttributeProto, tensor: ReadTensor) -> Any:
    if proto.type == proto.TENSOR:
        return tensor(proto.t)
    if proto.type == proto.SPARSE_TENSOR:
        return _dense(proto.sparse_tensor, tensor)
    if proto.type == proto.STRING:
        return proto.s.decode(errors="replace")
    if proto.type in (proto.INTS, proto.FLOATS):
        return (*proto.ints, *proto.floats)
    return {proto.INT: proto.i, proto.FLOAT: proto.f}.get(proto.type)


def _dense(sparse: onnx.SparseTensorProto, tensor: ReadTensor) -> Array:
    values, indices = tensor(sparse.values), tensor(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def _hoist(node: Node, constants: dict[str, Array | Deferred]) -> None:
    """Make a Constant node an initializer."""
    if len(node.attrs) != 1 or "string" in (name := next(iter(node.attrs))):
        node.faults.append("it must hold one tensor of numbers")
        return
    dtype = np.float32 if "float" in name else np.int64 if "int" in name else None
    constants[node.outputs[0]] = np.asarray(node.attrs[name], dtype)

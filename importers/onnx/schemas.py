"""What ONNX's own definition of an op tells: the dtypes of its outputs, and its function body."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, defs, helper, numpy_helper

from shaderloom.runtime.errors import Error

from .model import Model, Node, numpy_dtype, read

Dtype = np.dtype[Any]
#: An input's dtype and shape, with None for what is not fixed.
Type = tuple[Dtype, Sequence[int | None] | None]


def output_dtype(node: Node, index: int, inputs: Sequence[Dtype | None]) -> Dtype | None:
    """An output's dtype, if the op fixes it or takes it from an input."""
    if not node.version:
        return None
    sources, fixed = _dtype_rule(node.op, node.version, index)
    found = (inputs[place] for place in sources if place < len(inputs))
    return next((dtype for dtype in found if dtype is not None), fixed)


@cache
def _dtype_rule(op: str, version: int, index: int) -> tuple[list[int], Dtype | None]:
    schema = defs.get_schema(op, version)
    formal = schema.outputs[min(index, len(schema.outputs) - 1)]
    if not formal.is_homogeneous:
        return [], None
    sources = [i for i, each in enumerate(schema.inputs) if each.type_str == formal.type_str]
    first, *others = formal.types
    if others or not first.startswith("tensor("):
        return sources, None
    return sources, numpy_dtype(getattr(TensorProto, first[len("tensor(") : -1].upper()))


def has_body(node: Node) -> bool:
    return bool(node.version) and not node.bodies and _defining(node.op, node.version) is not None


@cache
def _defining(op: str, version: int) -> Any:
    """The op's schema if that has a body, or else the newest, which may have gained one."""
    schemas: list[Any] = [defs.get_schema(op, version), defs.get_schema(op)]
    return next((s for s in schemas if s.has_function or s.has_context_dependent_function), None)


def body(node: Node, types: Sequence[Type | None]) -> Model:
    """The op's function body for these inputs. It has a port for each one that is not left out."""
    schema = _defining(node.op, node.version)
    inputs = [f"input {i}" if given else "" for i, given in enumerate(types)]
    outputs = [f"output {i}" if name else "" for i, name in enumerate(node.outputs)]
    call = helper.make_node(node.op, inputs, outputs)
    for name, attr in schema.attributes.items():
        if name in node.attrs:
            call.attribute.append(helper.make_attribute(name, node.attrs[name], None, attr.type))
        elif attr.default_value.name:
            call.attribute.append(attr.default_value)
    function = _function(schema, call, [_type(each) for each in types])
    call.domain = function.domain = "body"
    given, asked = (
        [helper.make_empty_tensor_value_info(name) for name in names if name]
        for names in (inputs, outputs)
    )
    graph = helper.make_graph([call], node.op, given, asked)
    opsets = [*function.opset_import, helper.make_opsetid("body", 1)]
    proto = helper.make_model(graph, opset_imports=opsets, functions=[function])
    model = read(proto, node.op, numpy_helper.to_array, {}, {})
    for each in model.walk():
        for inner in each.nodes:
            inner.label = node.label
        if "tensor(float)" in schema.outputs[0].types:
            _without_f64(each)
    return model


def _type(given: Type | None) -> onnx.TypeProto:
    if given is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(given[0]), given[1])


def _function(
    schema: Any, call: onnx.NodeProto, types: Sequence[onnx.TypeProto]
) -> onnx.FunctionProto:
    """The newest body, as later ones are written to overflow less."""
    if schema.has_function:
        data = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    else:
        data = schema.get_context_dependent_function_with_opset_version(
            max(schema.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    if not data:
        raise Error("ONNX gives it no function body for these inputs and attributes")
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(data)
    return function


def _without_f64(model: Model) -> None:
    """A body may keep its steps in f64. Here they are in f32, as those of any kernel are."""
    for node in model.nodes:
        if node.op == "Cast" and node.attrs["to"] == TensorProto.DOUBLE:
            node.attrs["to"] = TensorProto.FLOAT
    for name, array in model.constants.items():
        if isinstance(array, np.ndarray) and array.dtype == np.float64:
            model.constants[name] = array.astype(np.float32)

"""A model with f32 wherever it has f16, for a device that lacks that."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from .files import Deferred
from .model import Model, Node, Port

#: The attributes that name a dtype.
_DTYPES = ("to", "dtype", "output_dtype", "precision", "softmax_precision", "stash_type")


def widened(model: Model) -> Model:
    return replace(
        model,
        inputs=[_port(port) for port in model.inputs],
        outputs=[(_port(port), name) for port, name in model.outputs],
        constants={name: _value(each) for name, each in model.constants.items()},
        nodes=[_node(node) for node in model.nodes],
    )


def _port(port: Port) -> Port:
    return replace(port, dtype=np.dtype(np.float32)) if port.dtype == np.float16 else port


def _node(node: Node) -> Node:
    attrs = {name: _value(value) for name, value in node.attrs.items()}
    halves = [name for name in _DTYPES if attrs.get(name) == TensorProto.FLOAT16]
    return replace(node, attrs=attrs | dict.fromkeys(halves, int(TensorProto.FLOAT)))


def _value(value: Any) -> Any:
    if isinstance(value, Model):
        return widened(value)
    if not isinstance(value, np.ndarray | Deferred) or value.dtype != np.float16:
        return value
    if isinstance(value, np.ndarray):
        return value.astype(np.float32)
    return Deferred(value.shape, lambda: value.read().astype(np.float32), np.dtype(np.float32))

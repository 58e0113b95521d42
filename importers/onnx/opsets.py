"""Nodes of older opsets, rewritten as the newest has them, so that each op needs one mapping.

ONNX's own converter works on a serialized model of at most 2 GB, and stops at the first node that
it cannot convert, where an error here lists them all.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .model import NEWEST_OPSET, Constants, Model, Node

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
#: Attributes that later opsets made inputs, in their order after the first.
_MOVED = {f"Reduce{kind}": ["axes"] for kind in _REDUCTIONS.split()} | {
    "Clip": ["min", "max"],
    "Pad": ["pads", "value"],
    "Slice": ["starts", "ends", "axes"],
    "Split": ["split"],
    "Squeeze": ["axes"],
    "TopK": ["k"],
    "Unsqueeze": ["axes"],
    "Upsample": ["scales"],
}


def upgrade(model: Model) -> Model:
    constants = dict(model.constants)
    nodes = [new for node in model.nodes for new in _upgraded(node, constants)]
    return replace(model, constants=constants, nodes=nodes)


def _upgraded(node: Node, constants: Constants) -> Iterator[Node]:
    node = replace(node, inputs=list(node.inputs), attrs=dict(node.attrs))
    if node.faults:
        yield node
        return
    if node.op in _MOVED:
        node.version = NEWEST_OPSET
    for place, attr in enumerate(_MOVED.get(node.op, ()), 1):
        if attr in node.attrs:
            value, name = node.attrs.pop(attr), f"{node.outputs[0]} ({attr})"
            node.inputs += [*[""] * (place - len(node.inputs)), name]
            if isinstance(value, float):  # it takes the dtype of the data
                constants[f"{name} as given"] = np.asarray(value, np.float32)
                yield _beside(node, "CastLike", [f"{name} as given", node.inputs[0]], name)
            else:
                constants[name] = np.array(
                    value, np.float32 if attr == "scales" else np.int64, ndmin=1
                )
    if node.op == "Upsample" or (node.op == "Resize" and node.version < 11):
        yield from _resizes(node, constants)
        return
    if node.op == "Scatter":
        node.op, node.version = "ScatterElements", NEWEST_OPSET
    elif node.op == "Dropout":
        node.attrs.pop("ratio", None)  # it dropped nothing in inference
    elif node.op == "BatchNormalization" and node.attrs.get("spatial"):
        del node.attrs["spatial"]
    yield node


def _resizes(node: Node, constants: Constants) -> Iterator[Node]:
    """Before opset 11, the nearest element was the one below when growing, and above when not."""
    (x, scales), (y,) = node.inputs, node.outputs
    mode = node.attrs.get("mode", "nearest").replace("bilinear", "linear")
    attrs = {"mode": mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    if node.op == "Resize" and mode == "nearest":
        one, less, more, shrunk = (f"{y} ({part})" for part in ("1", "less", "more", "shrunk"))
        constants[one] = np.ones((), np.float32)
        yield _beside(node, "Min", [scales, one], less)
        yield _beside(node, "Max", [scales, one], more)
        shrink = _beside(node, "Resize", [x, "", less], shrunk)
        yield replace(shrink, attrs=attrs | {"nearest_mode": "ceil"})
        x, scales = shrunk, more
    yield replace(_beside(node, "Resize", [x, "", scales], y), attrs=attrs)


def _beside(node: Node, op: str, inputs: list[str], output: str) -> Node:
    return Node(op, inputs, [output], {}, node.label, NEWEST_OPSET)

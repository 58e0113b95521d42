"""Models of a single ONNX node, from its inputs as arrays."""

import numpy as np
from onnx import helper, numpy_helper


class Weight:
    """An input that the model holds, and that is not fed."""

    def __init__(self, array):
        self.array = np.asarray(array)


def node_model(op, inputs, outputs=("y",), **attrs):
    """The model and its feeds. An input is an array, a `Weight`, or None to leave it out.

    The first axis of a fed matrix or tensor is dynamic.
    """
    domain, _, name = op.rpartition(".")
    names = ["" if given is None else f"x{index}" for index, given in enumerate(inputs)]
    feeds, weights, ports = {}, [], []
    for label, given in zip(names, inputs, strict=True):
        if isinstance(given, Weight):
            weights.append(numpy_helper.from_array(given.array, label))
        elif given is not None:
            feeds[label] = array = np.asarray(given)
            shape = [None, *array.shape[1:]] if array.ndim > 1 else array.shape
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            ports.append(helper.make_tensor_value_info(label, kind, shape))
    node = helper.make_node(name, names, outputs, domain=domain, **attrs)
    results = [helper.make_empty_tensor_value_info(label) for label in outputs if label]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], op, ports, results, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds

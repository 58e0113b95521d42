"""ONNX models with random weights, decomposed as exporters write them. They need no download."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

Array = npt.NDArray[Any]


class Writer:
    """Collects nodes. An input that is not a name becomes an initializer."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self._nodes: list[Any] = []
        self._initializers: list[TensorProto] = []

    def __call__(self, op: str, *inputs: Any, **attrs: Any) -> str:
        name = f"{op}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, list(map(self._name, inputs)), [name], **attrs))
        return name

    def _name(self, given: Any) -> str:
        if isinstance(given, str):
            return given
        array, name = np.asarray(given), f"constant_{len(self._initializers)}"
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._initializers.append(numpy_helper.from_array(array, name))
        return name

    def normal(self, spread: float, *shape: int) -> Array:
        return self.rng.standard_normal(shape, np.float32) * np.float32(spread)

    def model(self, inputs: Sequence[ValueInfoProto], output: str, shape: Any) -> ModelProto:
        """The model whose output is the last node's."""
        self._nodes[-1].output[0] = output
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)
        graph = helper.make_graph(self._nodes, output, inputs, [result], self._initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)


def resnet50(state: Mapping[str, Array] | None = None, *, width: int = 64) -> ModelProto:
    """From "x", as [batch, 3, height, width], to "logits", with batch norm unfolded.

    `state` has weights under torchvision's names. Random ones keep activations near 1.
    """
    node = Writer(seed=0)

    def conv(x: str, name: str, norm: str, shape: tuple[int, int, int], stride: int = 1) -> str:
        outputs, inputs, size = shape
        if state:
            parts = ("weight", "bias", "running_mean", "running_var")
            weight, vectors = state[f"{name}.weight"], [state[f"{norm}.{p}"] for p in parts]
        else:
            weight = node.normal((2 / inputs) ** 0.5 / size, outputs, inputs, size, size)
            scale, variance = node.rng.uniform(0.7, 1.3, (2, outputs))
            gain = 0.25 if name.endswith("conv3") else 0.7 if "downsample" in name else 1
            vectors = [scale * gain, *node.normal(0.1, 2, outputs), variance]
        settings = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        return node("BatchNormalization", node("Conv", x, weight, **settings), *vectors)

    x, channels = node("Relu", conv("x", "conv1", "bn1", (width, 3, 7), 2)), width
    x = node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for stage, blocks in enumerate((3, 4, 6, 3)):
        inner = width << stage
        for index in range(blocks):
            at, stride = f"layer{stage + 1}.{index}", 2 if stage and not index else 1
            y = node("Relu", conv(x, f"{at}.conv1", f"{at}.bn1", (inner, channels, 1)))
            y = node("Relu", conv(y, f"{at}.conv2", f"{at}.bn2", (inner, inner, 3), stride))
            y = conv(y, f"{at}.conv3", f"{at}.bn3", (4 * inner, inner, 1))
            if not index:
                shape = (4 * inner, channels, 1)
                x = conv(x, f"{at}.downsample.0", f"{at}.downsample.1", shape, stride)
            x, channels = node("Relu", node("Add", y, x)), 4 * inner
    weight = state["fc.weight"] if state else node.normal(channels**-0.5, 1000, channels)
    bias = state["fc.bias"] if state else node.normal(0.1, 1000)
    node("Gemm", node("Flatten", node("GlobalAveragePool", x)), weight, bias, transB=1)
    images = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3, "height", "width"])
    return node.model([images], "logits", ["batch", 1000])


def resnet18() -> ModelProto:
    """From "x", as [batch, 3, height, width], to "logits", with batch norm folded."""
    node = Writer(seed=0)

    def conv(x: str, outputs: int, inputs: int, size: int, stride: int, gain: float = 1) -> str:
        weight = node.normal(gain * (2 / inputs) ** 0.5 / size, outputs, inputs, size, size)
        settings = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [stride] * 2}
        return node("Conv", x, weight, node.normal(0.1, outputs), **settings)

    x, channels = node("Relu", conv("x", 64, 3, 7, 2)), 64
    x = node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // channels
        y = node("Relu", conv(x, outputs, channels, 3, stride))
        y = conv(y, outputs, outputs, 3, 1, gain=0.25)
        if stride > 1:
            x = conv(x, outputs, channels, 1, stride, gain=0.7)
        x, channels = node("Relu", node("Add", y, x)), outputs
    weight, bias = node.normal(channels**-0.5, 1000, channels), node.normal(0.1, 1000)
    node("Gemm", node("Flatten", node("GlobalAveragePool", x)), weight, bias, transB=1)
    images = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3, "height", "width"])
    return node.model([images], "logits", ["batch", 1000])


def minilm(*, layers: int = 6, heads: int = 12, words: int = 30522) -> ModelProto:
    """all-MiniLM-L6-v2's BERT, with heads of 32.

    "input_ids", "attention_mask" and "token_type_ids" are int64 [batch, tokens], with up to 512
    tokens. The output is "last_hidden_state".
    """
    node, width = Writer(seed=0), 32 * heads

    def size(x: str, axis: int) -> str:
        return node("Unsqueeze", node("Gather", node("Shape", x), axis), [0])

    def view(x: str, *tail: int) -> str:
        return node("Reshape", x, node("Concat", size(x, 0), size(x, 1), tail, axis=0))

    def linear(x: str, inputs: int = width, outputs: int = width) -> str:
        product = node("MatMul", x, node.normal(inputs**-0.5, inputs, outputs))
        return node("Add", node.normal(0.1, outputs), product)

    def norm(x: str) -> str:
        x = node("Sub", x, node("ReduceMean", x, axes=[-1]))
        variance = node("ReduceMean", node("Pow", x, 2.0), axes=[-1])
        x = node("Div", x, node("Sqrt", node("Add", variance, 1e-12)))
        return node("Add", node("Mul", x, 1 + node.normal(0.1, width)), node.normal(0.1, width))

    def split(x: str, order: Sequence[int] = (0, 2, 1, 3)) -> str:
        return node("Transpose", view(linear(x), heads, 32), perm=order)

    mask = node("Cast", node("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.FLOAT)
    mask = node("Mul", node("Sub", 1.0, mask), np.finfo(np.float32).min)
    places = node("Slice", np.arange(512)[None], [0], size("input_ids", 1), [1], [1])
    x = node("Gather", node.normal(1, words, width), "input_ids")
    x = node("Add", x, node("Gather", node.normal(1, 2, width), "token_type_ids"))
    x = norm(node("Add", x, node("Gather", node.normal(1, 512, width), places)))
    for _ in range(layers):
        scores = node("Div", node("MatMul", split(x), split(x, (0, 2, 3, 1))), 32**0.5)
        y = node("MatMul", node("Softmax", node("Add", scores, mask), axis=-1), split(x))
        y = view(node("Transpose", y, perm=[0, 2, 1, 3]), width)
        x = norm(node("Add", linear(y), x))
        y = linear(x, outputs=4 * width)
        y = node("Mul", node("Mul", y, node("Add", node("Erf", node("Div", y, 2**0.5)), 1.0)), 0.5)
        x = norm(node("Add", linear(y, inputs=4 * width), x))
    names = ("input_ids", "attention_mask", "token_type_ids")
    inputs = [
        helper.make_tensor_value_info(n, TensorProto.INT64, ["batch", "tokens"]) for n in names
    ]
    return node.model(inputs, "last_hidden_state", ["batch", "tokens", width])

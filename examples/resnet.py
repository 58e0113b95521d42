"""A ResNet as one graph that takes any batch and image size.

It is built from a state dict with torchvision's or timm's names, which tell the depth and the kind
of block. Batch norm is folded into the convs here; the graph fuses each residual and ReLU.
"""

from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any

import numpy as np
import numpy.typing as npt

import shaderloom as sl

Array = npt.NDArray[Any]

EPSILON = 1e-5  # of batch norm
#: The blocks in each of the four stages, and whether they are bottlenecks.
DEPTHS = {18: ((2, 2, 2, 2), False), 34: ((3, 4, 6, 3), False), 50: ((3, 4, 6, 3), True)}


def build(device: sl.Device, state: Mapping[str, Array], dtype: str = "f32") -> sl.Graph:
    """A graph from "images", as [N, 3, H, W], to "logits"."""
    graph = sl.Graph(device)

    def conv(x: sl.Value, name: str, norm: str, stride: int = 1) -> sl.Value:
        weight = state[f"{name}.weight"]
        scale = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + EPSILON)
        bias = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * scale
        return sl.ops.conv2d(
            x,
            graph.weight(weight * scale[:, None, None, None], dtype=dtype),
            graph.weight(bias, dtype=dtype),
            stride=stride,
            padding=weight.shape[-1] // 2,
        )

    def block(x: sl.Value, name: str, stride: int) -> sl.Value:
        # Whichever kind of block this is, its first 3x3 conv has the stride.
        strides = (1, stride, 1) if f"{name}.conv3.weight" in state else (stride, 1)
        y = sl.ops.relu(conv(x, f"{name}.conv1", f"{name}.bn1", strides[0]))
        if f"{name}.downsample.0.weight" in state:  # here, it runs beside the first conv
            x = conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        for number, step in enumerate(strides[1:], 2):
            y = conv(y, f"{name}.conv{number}", f"{name}.bn{number}", step)
            y = sl.ops.relu(y if number < len(strides) else sl.ops.add(y, x))
        return y

    x = graph.input("images", ("N", 3, "H", "W"), dtype)
    x = sl.ops.relu(conv(x, "conv1", "bn1", stride=2))
    x = sl.ops.max_pool2d(x, 3, stride=2, padding=1)
    for stage in range(1, 5):
        names = (f"layer{stage}.{index}" for index in count())
        for index, name in enumerate(takewhile(lambda n: f"{n}.conv1.weight" in state, names)):
            x = block(x, name, stride=2 if stage > 1 and index == 0 else 1)
    features = sl.ops.flatten(sl.ops.mean(x, axes=(2, 3), keepdims=True), start=1)
    weight, bias = (graph.weight(state[f"fc.{part}"], dtype=dtype) for part in ("weight", "bias"))
    graph.output("logits", sl.ops.matmul(features, weight, bias, transpose_b=True))
    return graph


def random_state(
    depth: int = 18, *, width: int = 64, classes: int = 1000, seed: int = 0
) -> dict[str, Array]:
    """A state dict of random weights, scaled so that activations stay near 1."""
    rng = np.random.default_rng(seed)
    state: dict[str, Array] = {}

    def conv(name: str, norm: str, inputs: int, outputs: int, size: int, gain: float = 1) -> None:
        shape = (outputs, inputs, size, size)
        state[f"{name}.weight"] = rng.normal(0, np.sqrt(2 / inputs) / size, shape)
        state[f"{norm}.weight"] = rng.uniform(0.7, 1.3, outputs) * gain
        state[f"{norm}.running_var"] = rng.uniform(0.7, 1.3, outputs)
        state[f"{norm}.bias"], state[f"{norm}.running_mean"] = rng.normal(0, 0.1, (2, outputs))

    conv("conv1", "bn1", 3, width, 7)
    blocks, bottleneck = DEPTHS[depth]
    inputs = width
    for stage, length in enumerate(blocks):
        inner = width << stage
        outputs = inner * 4 if bottleneck else inner
        convs = [(inner, 1), (inner, 3), (outputs, 1)] if bottleneck else [(inner, 3)] * 2
        for index in range(length):
            name, had = f"layer{stage + 1}.{index}", inputs
            for number, (channels, size) in enumerate(convs, 1):
                gain = 0.25 if number == len(convs) else 1
                conv(f"{name}.conv{number}", f"{name}.bn{number}", had, channels, size, gain)
                had = channels
            if inputs != outputs:
                conv(f"{name}.downsample.0", f"{name}.downsample.1", inputs, outputs, 1, 0.7)
            inputs = outputs
    state["fc.weight"] = rng.normal(0, inputs**-0.5, (classes, inputs))
    state["fc.bias"] = rng.normal(0, 0.1, classes)
    return {name: array.astype(np.float32) for name, array in state.items()}

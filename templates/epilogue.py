"""The reference for what matmul and conv2d do last."""

import math
from collections.abc import Callable

import numpy as np

from .elementwise.reference import sigmoid


def finish(
    total: np.ndarray,
    bias: np.ndarray | None,
    residual: np.ndarray | None,
    activation: str,
    low: float,
    high: float,
) -> np.ndarray:
    v = total + (0 if bias is None else bias) + (0 if residual is None else residual)
    activations: dict[str, Callable[[], np.ndarray]] = {
        "none": lambda: v,
        "relu": lambda: np.maximum(v, 0),
        "clip": lambda: np.minimum(np.maximum(v, low), high),
        "gelu": lambda: v * (1 + np.vectorize(math.erf, otypes=[float])(v / math.sqrt(2))) / 2,
        "silu": lambda: v * sigmoid(v),
        "sigmoid": lambda: sigmoid(v),
        "tanh": lambda: np.tanh(v),
    }
    return activations[activation]()

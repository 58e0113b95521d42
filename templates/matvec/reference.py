import numpy as np

from shaderloom.templates.gated.reference import swiglu


def normed_matmul(
    a: np.ndarray,
    norm_scale: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    epsilon: float,
    gated: bool,
    gate_scale: float,
) -> np.ndarray:
    normed = a / np.sqrt(np.mean(a * a, axis=-1, keepdims=True) + epsilon) * norm_scale
    product: np.ndarray = normed @ weight.T + (0 if bias is None else bias)
    return swiglu(product, scale=gate_scale) if gated else product

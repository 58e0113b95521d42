import numpy as np

from shaderloom.templates.epilogue import finish


def matmul(
    a: np.ndarray,
    b: np.ndarray,
    bias: np.ndarray | None = None,
    residual: np.ndarray | None = None,
    *,
    transpose_b: bool,
    activation: str,
    **activation_attrs: float,
) -> np.ndarray:
    product = a @ (b.swapaxes(-1, -2) if transpose_b else b)
    return finish(product, bias, residual, activation, **activation_attrs)

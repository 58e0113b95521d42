import numpy as np

from shaderloom.templates.elementwise.reference import silu


def swiglu(x: np.ndarray, *, scale: float = 1.0) -> np.ndarray:
    gate, up = np.split(x, 2, axis=-1)
    y: np.ndarray = silu(gate) * up * scale
    return y

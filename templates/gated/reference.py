import numpy as np

from shaderloom.templates.elementwise.reference import silu


def swiglu(x: np.ndarray) -> np.ndarray:
    gate, up = np.split(x, 2, axis=-1)
    y: np.ndarray = silu(gate) * up
    return y

import numpy as np


def swiglu(x: np.ndarray) -> np.ndarray:
    gate, up = np.split(x, 2, axis=-1)
    y: np.ndarray = gate * (1 + np.tanh(gate / 2)) / 2 * up
    return y

import numpy as np


def to_layout(x: np.ndarray, *, to: str) -> np.ndarray:
    return x

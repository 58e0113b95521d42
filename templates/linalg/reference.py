import numpy as np


def well_conditioned(x: np.ndarray) -> np.ndarray:
    """Near a permutation, so that rows must be swapped and the determinant is near 1 in size."""
    side = x.shape[-1]
    return np.asarray(np.roll(np.eye(side), 2, 0) + 0.2 * x / max(side, 1))


def det(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.det(x))

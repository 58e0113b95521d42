import math

import numpy as np


def reshape(x: np.ndarray, *, shape: tuple[int, ...]) -> np.ndarray:
    return x.reshape(shape)


def flatten(x: np.ndarray, *, start: int, end: int) -> np.ndarray:
    shape = x.shape or (1,)
    start, stop = start % len(shape), end % len(shape) + 1
    return x.reshape((*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def squeeze(x: np.ndarray, *, axes: tuple[int, ...]) -> np.ndarray:
    return np.squeeze(x, axes or None)


def unsqueeze(x: np.ndarray, *, axes: tuple[int, ...]) -> np.ndarray:
    return np.expand_dims(x, axes)

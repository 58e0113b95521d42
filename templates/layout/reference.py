import numpy as np


def to_layout(x: np.ndarray, *, to: str) -> np.ndarray:
    return x


def refit(x: np.ndarray, *, shape: tuple[int, ...]) -> np.ndarray:
    y = np.zeros(shape, x.dtype)
    shared = tuple(slice(min(sizes)) for sizes in zip(x.shape, shape, strict=True))
    y[shared] = x[shared]
    return y

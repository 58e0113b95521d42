import numpy as np


def topk(x: np.ndarray, *, k: int, largest: bool) -> tuple[np.ndarray, np.ndarray]:
    if largest:  # reversed twice, so that NaN comes first and ties keep their order
        order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], -1, kind="stable")[..., ::-1]
    else:
        order = np.argsort(x, -1, kind="stable")
    return np.take_along_axis(x, order[..., :k], -1), order[..., :k]

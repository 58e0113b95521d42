from typing import Any

import numpy as np


def argmax(x: np.ndarray, *, axis: int, keepdims: bool, select_last_index: bool) -> np.ndarray:
    if select_last_index:
        return np.asarray(x.shape[axis] - 1 - np.flip(x, axis).argmax(axis, keepdims=keepdims))
    return np.asarray(x.argmax(axis, keepdims=keepdims))


def argmin(x: np.ndarray, **attrs: Any) -> np.ndarray:
    return argmax(-x.astype(float), **attrs)


def _running(
    join: np.ufunc, x: np.ndarray, *, axis: int, exclusive: bool, reverse: bool
) -> np.ndarray:
    step = -1 if reverse else 1
    lines = np.moveaxis(x, axis, 0)[::step]
    if exclusive:
        lines = np.concatenate([np.full_like(lines[:1], join.identity), lines[:-1]])
    return np.moveaxis(join.accumulate(lines, 0, x.dtype)[::step], 0, axis)


def cumsum(x: np.ndarray, **attrs: Any) -> np.ndarray:
    return _running(np.add, x, **attrs)


def cumprod(x: np.ndarray, **attrs: Any) -> np.ndarray:
    return _running(np.multiply, x, **attrs)

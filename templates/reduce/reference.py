import numpy as np

Axes = tuple[int, ...]


def _limits(x: np.ndarray) -> tuple[float, float]:
    return (-np.inf, np.inf) if x.dtype.kind == "f" else (-(2**31), 2**31 - 1)


def total(x: np.ndarray, *, axes: Axes, keepdims: bool) -> np.ndarray:
    return np.asarray(x.sum(axes or None, x.dtype, keepdims=keepdims))


def mean(x: np.ndarray, *, axes: Axes, keepdims: bool) -> np.ndarray:
    count = total(np.ones_like(x), axes=axes, keepdims=keepdims)
    return np.asarray(total(x, axes=axes, keepdims=keepdims) / count)


def largest(x: np.ndarray, *, axes: Axes, keepdims: bool) -> np.ndarray:
    return np.asarray(x.max(axes or None, keepdims=keepdims, initial=_limits(x)[0]))


def smallest(x: np.ndarray, *, axes: Axes, keepdims: bool) -> np.ndarray:
    return np.asarray(x.min(axes or None, keepdims=keepdims, initial=_limits(x)[1]))


def product(x: np.ndarray, *, axes: Axes, keepdims: bool) -> np.ndarray:
    dtype = x.dtype if x.dtype.kind == "f" else np.int32
    return np.asarray(x.prod(axes or None, dtype, keepdims=keepdims))


def vector_norm(x: np.ndarray, *, axes: Axes, keepdims: bool, kind: str) -> np.ndarray:
    sums = total(abs(x) if kind == "l1" else x * x, axes=axes, keepdims=keepdims)
    return np.asarray(np.sqrt(sums) if kind == "l2" else sums)

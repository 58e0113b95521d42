import math

import numpy as np

Array = np.ndarray


def log_softmax(x: Array, *, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def softmax(x: Array, *, axis: int) -> Array:
    return np.asarray(np.exp(log_softmax(x, axis=axis)))


def _normalise(x: Array, length: int, epsilon: float, *, centred: bool = True) -> Array:
    """Each run of `length` elements, in row-major order."""
    rows = x.reshape(-1, max(length, 1))
    if centred:
        rows = rows - rows.mean(1, keepdims=True)
    return np.reshape(rows / np.sqrt((rows**2).mean(1, keepdims=True) + epsilon), x.shape)


def _affine(x: Array, scale: Array | None, bias: Array | None, shape: tuple[int, ...]) -> Array:
    x = x if scale is None else x * scale.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def layer_norm(
    x: Array, scale: Array | None = None, bias: Array | None = None, *, axis: int, epsilon: float
) -> Array:
    shape = x.shape[axis:]
    return _affine(_normalise(x, math.prod(shape), epsilon), scale, bias, shape)


def rms_norm(
    x: Array, scale: Array | None = None, bias: Array | None = None, *, axis: int, epsilon: float
) -> Array:
    shape = x.shape[axis:]
    return _affine(_normalise(x, math.prod(shape), epsilon, centred=False), scale, bias, shape)


def group_norm(
    x: Array, scale: Array | None = None, bias: Array | None = None, *, groups: int, epsilon: float
) -> Array:
    normal = _normalise(x, math.prod(x.shape[1:]) // groups, epsilon)
    return _affine(normal, scale, bias, (x.shape[1], *[1] * (x.ndim - 2)))


def instance_norm(
    x: Array, scale: Array | None = None, bias: Array | None = None, *, epsilon: float
) -> Array:
    return group_norm(x, scale, bias, groups=max(x.shape[1], 1), epsilon=epsilon)

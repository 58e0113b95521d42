from typing import Any

import numpy as np

Ints = tuple[int, ...]


def permute(x: np.ndarray, *, axes: Ints) -> np.ndarray:
    return x.transpose(axes or None)


def sliced(x: np.ndarray, *, starts: Ints, ends: Ints, axes: Ints, steps: Ints) -> np.ndarray:
    index = [slice(None)] * x.ndim
    for k, axis in enumerate(axes or range(len(starts))):
        index[axis] = slice(starts[k], ends[k], steps[k] if steps else 1)
    return np.asarray(x[tuple(index)])


def expand(x: np.ndarray, *, shape: Ints) -> np.ndarray:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, shape))


def as_strided(x: np.ndarray, *, shape: Ints, steps: Ints, offset: int) -> np.ndarray:
    places = offset + np.tensordot(np.array(steps, np.int64), np.indices(shape, np.int64), 1)
    return np.asarray(x.ravel()[places])


def gather(x: np.ndarray, indices: np.ndarray, *, axis: int) -> np.ndarray:
    length = x.shape[axis]
    zeros = np.zeros_like(x, shape=[1 if i == axis % x.ndim else n for i, n in enumerate(x.shape)])
    rows = np.where(indices < 0, indices + length, indices)
    rows = np.where((rows >= 0) & (rows < length), rows, length)
    return np.asarray(np.concatenate([x, zeros], axis).take(rows, axis))


def concat(tensors: list[np.ndarray], *, axis: int) -> np.ndarray:
    return np.concatenate(tensors, axis)


def pad(x: np.ndarray, *, pads: Ints, mode: Any, value: float) -> np.ndarray:
    if not x.ndim:
        return x
    pairs = np.reshape(pads, (2, -1)).T
    shape = x.shape + pairs.sum(1)
    x = x[tuple(slice(before, -after or None) for before, after in np.maximum(-pairs, 0))]
    if not x.size:
        return np.full(shape, value).astype(x.dtype)
    options = {"constant_values": x.dtype.type(value)} if mode == "constant" else {}
    return np.asarray(np.pad(x, np.maximum(pairs, 0), mode, **options))


def trilu(x: np.ndarray, *, k: int, upper: bool) -> np.ndarray:
    return np.triu(x, k) if upper else np.tril(x, k)

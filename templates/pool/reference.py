from typing import Any

import numpy as np

Sizes = tuple[int, ...]


def _taps(
    size: int,
    axis: int,
    *,
    window: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> np.ndarray:
    """Along one axis, the index in the input of each tap of each window."""
    taps = np.arange(window[axis]) * dilation[axis]
    end = size + padding[axis + len(window)] - taps[-1] + (stride[axis] - 1) * ceil_mode
    starts = np.arange(-padding[axis], end, stride[axis])
    if ceil_mode and starts[-1] >= size:
        starts = starts[:-1]
    return np.asarray(starts[:, None] + taps)


def _windows(x: np.ndarray, fill: float, attrs: dict[str, Any]) -> np.ndarray:
    """As [N, C, OH, taps down, OW, taps across], with `fill` outside the input."""
    padded = np.pad(x, ((0, 0), (0, 0), (0, 1), (0, 1)), constant_values=fill)
    for axis in (1, 0):
        size = x.shape[2 + axis]
        taps = _taps(size, axis, **attrs)
        padded = padded.take(np.where((taps >= 0) & (taps < size), taps, size), 2 + axis)
    return padded


def max_pool2d(x: np.ndarray, **attrs: Any) -> np.ndarray:
    return np.asarray(_windows(x, -np.inf, attrs).max((3, 5)))


def avg_pool2d(x: np.ndarray, *, count_include_pad: bool, divisor: int, **attrs: Any) -> np.ndarray:
    counts = []
    for axis, size in enumerate(x.shape[2:]):
        taps = _taps(size, axis, **attrs)
        before, after = attrs["padding"][axis::2] if count_include_pad else (0, 0)
        counts.append(((taps >= -before) & (taps < size + after)).sum(1))
    return np.asarray(_windows(x, 0, attrs).sum((3, 5)) / (divisor or np.outer(*counts)))


def _volume_windows(sides: Sizes, attrs: dict[str, Any]) -> np.ndarray:
    """As [D, H, W of the windows, taps], each tap's index in the volume, or -1 outside it."""
    indices = np.pad(np.arange(np.prod(sides)).reshape(sides), (0, 1), constant_values=-1)
    for axis in (2, 1, 0):
        taps = _taps(sides[axis], axis, **attrs)
        indices = indices.take(np.where((taps >= 0) & (taps < sides[axis]), taps, -1), axis)
    return indices.transpose(0, 2, 4, 1, 3, 5).reshape(*indices.shape[::2], -1)


def max_pool_indices(x: np.ndarray, **attrs: Any) -> np.ndarray:
    windows, volume = _volume_windows(x.shape[2:], attrs), np.prod(x.shape[2:])
    values = np.where(windows < 0, -np.inf, x.reshape(*x.shape[:2], volume)[..., windows])
    best = windows[(*np.indices(windows.shape[:3]), values.argmax(-1))]
    starts = volume * np.arange(len(x) * x.shape[1]).reshape(*x.shape[:2], 1, 1, 1)
    return np.where(best < 0, -1, starts + best)


def col2im(x: np.ndarray, *, size: Sizes, **attrs: Any) -> np.ndarray:
    windows = _volume_windows(size, attrs | {"ceil_mode": False})
    y = np.zeros((*x.shape[:2], np.prod(size) + 1))
    places: Any = ..., windows.reshape(-1, x.shape[2]).T
    np.add.at(y, places, x)
    return y[..., :-1].reshape(*x.shape[:2], *size)

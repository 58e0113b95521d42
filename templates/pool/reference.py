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
    end = size + padding[axis + 2] - taps[-1] + (stride[axis] - 1) * ceil_mode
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


def avg_pool2d(x: np.ndarray, *, count_include_pad: bool, **attrs: Any) -> np.ndarray:
    counts = []
    for axis, size in enumerate(x.shape[2:]):
        taps = _taps(size, axis, **attrs)
        before, after = attrs["padding"][axis::2] if count_include_pad else (0, 0)
        counts.append(((taps >= -before) & (taps < size + after)).sum(1))
    return np.asarray(_windows(x, 0, attrs).sum((3, 5)) / np.outer(*counts))

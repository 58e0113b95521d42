from math import prod

import numpy as np

Shape = tuple[int, ...]

_TURNS = (17, 29, 16, 24), (13, 15, 26, 6)


def threefry(seed: np.ndarray, counters: np.ndarray) -> np.ndarray:
    """Two words for each row of `counters`."""
    keys = np.array([*seed, seed[0] ^ seed[1] ^ 0x1BD11BDA], np.uint32)
    a, b = (counters.astype(np.uint32) + keys[:2]).T
    for block in range(1, 6):
        for turn in _TURNS[block % 2]:
            a = a + b
            b = (b << turn | b >> 32 - turn) ^ a
        a, b = a + keys[block % 3], b + keys[(block + 1) % 3] + np.uint32(block)
    return np.stack([a, b], -1)


def _pairs(state: np.ndarray, shape: Shape) -> np.ndarray:
    indices = np.arange((prod(shape) + 1) // 2)
    counters = np.stack([indices, np.full_like(indices, state[2])], -1)
    return np.asarray((threefry(state[:2], counters) >> 8) / 2**24)


def _drawn(pairs: np.ndarray, state: np.ndarray, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    return pairs.ravel()[: prod(shape)].reshape(shape), state + np.array([0, 0, 1])


def uniform(
    state: np.ndarray, *, shape: Shape, low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    return _drawn(low + (high - low) * _pairs(state, shape), state, shape)


def normal(
    state: np.ndarray, *, shape: Shape, mean: float, scale: float
) -> tuple[np.ndarray, np.ndarray]:
    first, second = _pairs(state, shape).T
    radius, angle = np.sqrt(-2 * np.log1p(-first)), 2 * np.pi * (second - 0.5)
    pairs = np.stack([radius * np.cos(angle), radius * np.sin(angle)], -1)
    return _drawn(mean + scale * pairs, state, shape)

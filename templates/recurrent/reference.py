from collections.abc import Callable
from typing import Any

import numpy as np

Pair = tuple[np.ndarray, np.ndarray]

_ACTIVATIONS: dict[str, Callable[[np.ndarray, float, float], np.ndarray]] = {
    "sigmoid": lambda x, a, b: 0.5 + 0.5 * np.tanh(x / 2),
    "tanh": lambda x, a, b: np.tanh(x),
    "relu": lambda x, a, b: np.maximum(x, 0),
    "affine": lambda x, a, b: a * x + b,
    "leaky_relu": lambda x, a, b: np.where(x < 0, a * x, x),
    "thresholded_relu": lambda x, a, b: np.where(x <= np.float32(a), 0, x),
    "scaled_tanh": lambda x, a, b: a * np.tanh(b * x),
    "hard_sigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "elu": lambda x, a, b: np.where(x < 0, a * np.expm1(np.minimum(x, 0)), x),
    "softsign": lambda x, a, b: x / (1 + abs(x)),
    "softplus": lambda x, a, b: np.logaddexp(x, 0),
}


def _activate(role: str, x: np.ndarray, attrs: dict[str, Any]) -> np.ndarray:
    if attrs["clip"] and role != "output":
        x = np.clip(x, -attrs["clip"], attrs["clip"])
    index = ["gate", "candidate", "output"].index(role)
    return _ACTIVATIONS[attrs[role]](x, attrs["alpha"][index], attrs["beta"][index])


def _run(
    cell: Callable[[int, np.ndarray, np.ndarray], list[np.ndarray]],
    shape: tuple[int, int],
    x: np.ndarray,
    lengths: np.ndarray | None,
    initial: np.ndarray | None,
    reverse: bool,
) -> Pair:
    """`cell` takes a direction, a step's input and the state. `shape` is the state's S and H."""
    (steps, batch, directions, _), (parts, size) = x.shape, shape
    y = np.zeros((steps, directions, batch, size))
    state = np.zeros((parts, *y.shape[1:])) if initial is None else initial.copy()
    ends = np.full((batch, 1), steps) if lengths is None else lengths[:, None]
    for d in range(directions):
        for t in range(steps)[:: 1 if d == reverse else -1]:
            state[:, d] = np.where(t < ends, cell(d, x[t, :, d], state[:, d]), state[:, d])
            y[t, d] = np.where(t < ends, state[0, d], 0)
    return y, state if lengths is None else np.where(ends > 0, state, 0)


def lstm(
    x: np.ndarray,
    recurrence: np.ndarray,
    lengths: np.ndarray | None,
    initial: np.ndarray | None,
    peepholes: np.ndarray | None,
    **attrs: Any,
) -> Pair:
    def cell(d: int, given: np.ndarray, state: np.ndarray) -> list[np.ndarray]:
        (h, c), p = state, np.zeros(3) if peepholes is None else peepholes[d]
        i, o, f, g = np.split(given + h @ recurrence[d].T, 4, -1)
        admit = _activate("gate", i + p[0] * c, attrs)
        keep = 1 - admit if attrs["coupled"] else _activate("gate", f + p[2] * c, attrs)
        c = keep * c + admit * _activate("candidate", g, attrs)
        return [_activate("gate", o + p[1] * c, attrs) * _activate("output", c, attrs), c]

    return _run(cell, (2, recurrence.shape[2]), x, lengths, initial, attrs["reverse"])


def gru(
    x: np.ndarray,
    recurrence: np.ndarray,
    lengths: np.ndarray | None,
    initial: np.ndarray | None,
    bias: np.ndarray | None,
    **attrs: Any,
) -> Pair:
    def cell(d: int, given: np.ndarray, state: np.ndarray) -> list[np.ndarray]:
        h, b = state[0], 0 if bias is None else bias[d]
        (z, r, n), (wz, wr, wn) = np.split(given, 3, -1), np.split(recurrence[d].T, 3, -1)
        keep, reset = _activate("gate", z + h @ wz, attrs), _activate("gate", r + h @ wr, attrs)
        carried = reset * (h @ wn + b) if attrs["reset_after"] else (reset * h) @ wn + b
        return [(1 - keep) * _activate("candidate", n + carried, attrs) + keep * h]

    return _run(cell, (1, recurrence.shape[2]), x, lengths, initial, attrs["reverse"])


def rnn(
    x: np.ndarray,
    recurrence: np.ndarray,
    lengths: np.ndarray | None,
    initial: np.ndarray | None,
    **attrs: Any,
) -> Pair:
    def cell(d: int, given: np.ndarray, state: np.ndarray) -> list[np.ndarray]:
        return [_activate("candidate", given + state[0] @ recurrence[d].T, attrs)]

    return _run(cell, (1, recurrence.shape[2]), x, lengths, initial, attrs["reverse"])

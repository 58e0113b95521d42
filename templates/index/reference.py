from typing import Any

import numpy as np

_JOINS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _places(indices: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    places: list[Any] = list(np.indices(indices.shape))
    places[axis] = indices
    return tuple(places)


def gather_elements(x: np.ndarray, indices: np.ndarray, *, axis: int) -> np.ndarray:
    return np.asarray(x[_places(indices, axis)])


def ravel_indices(
    coordinates: np.ndarray, *, sizes: tuple[int, ...], batch_dims: int
) -> np.ndarray:
    lead = coordinates.shape[:-1]
    places = (*np.indices(lead)[:batch_dims], *np.moveaxis(coordinates, -1, 0))
    if not places or not np.prod(lead):
        return np.zeros(lead, int)
    return np.asarray(np.ravel_multi_index(places, (*lead[:batch_dims], *sizes), "wrap"))


def _scattered(x: np.ndarray, places: Any, updates: np.ndarray, reduction: str) -> np.ndarray:
    y = x.copy()
    if reduction == "none":
        winners = np.full(x.shape, -1)
        np.maximum.at(winners, places, np.arange(updates.size).reshape(updates.shape))
        y[winners >= 0] = updates.ravel()[winners[winners >= 0]]
    else:
        _JOINS[reduction].at(y, places, updates)
    return y


def scatter(
    x: np.ndarray, indices: np.ndarray, updates: np.ndarray, *, axis: int, reduction: str, **_: bool
) -> np.ndarray:
    return _scattered(x, (slice(None),) * (axis % x.ndim) + (indices,), updates, reduction)


def scatter_elements(
    x: np.ndarray, indices: np.ndarray, updates: np.ndarray, *, axis: int, reduction: str, **_: bool
) -> np.ndarray:
    return _scattered(x, _places(indices, axis), updates, reduction)

"""The cases' inputs. Each is the start of a long random array, which is made and uploaded once."""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from shaderloom.runtime.formats import DTYPES

from .case import Case, Input

#: A pool repeats after this many values. A prime never falls in step with a shape.
PERIOD = 1_000_003
_SLOTS = 4


class Pool(NamedTuple):
    dtype: str
    between: tuple[float, float] | None
    slot: int  # so that the inputs of one call differ


def each_input(case: Case, function: Callable[[Pool, Input], Any]) -> list[Any]:
    """The function's result for each tensor of a case, arranged as the op takes them."""

    def apply(given: Any, slot: int) -> Any:
        if isinstance(given, list):
            return [apply(item, index) for index, item in enumerate(given)]
        return given and function(Pool(given.dtype, given.between, slot % _SLOTS), given)

    return [apply(given, slot) for slot, given in enumerate(case.inputs)]


def stored_shape(given: Input) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape in storage order, and the axes that permute it back."""
    if given.layout == "channels_last":
        n, c, h, w = given.shape
        return (n, h, w, c), (0, 3, 1, 2)
    return given.shape, tuple(range(len(given.shape)))


class Pools:
    def __init__(self, cases: Iterable[Case], seed: int) -> None:
        self._seed = seed
        self._periods: dict[Pool, np.ndarray] = {}
        #: The most elements that any case takes from each pool.
        self.lengths: dict[Pool, int] = {}
        for case in cases:
            each_input(case, self._reserve)

    def period(self, pool: Pool) -> np.ndarray:
        if pool not in self._periods:
            random = np.random.default_rng([self._seed, pool.slot])
            count, dtype = min(self.lengths[pool], PERIOD), DTYPES[pool.dtype]
            if dtype.kind != "float":
                low, high = pool.between or ((0, 1) if dtype.kind == "bool" else (-3, 3))
                values = random.integers(int(low), int(high), count, endpoint=True)
            elif pool.between:
                values = random.uniform(*pool.between, count)
            else:
                values = random.standard_normal(count, np.float32)
            self._periods[pool] = values.astype(dtype.numpy)
        return self._periods[pool]

    def whole(self, pool: Pool) -> np.ndarray:
        return np.resize(self.period(pool), self.lengths[pool])

    def array(self, pool: Pool, given: Input) -> np.ndarray:
        shape, axes = stored_shape(given)
        return np.resize(self.period(pool), shape).transpose(axes)

    def _reserve(self, pool: Pool, given: Input) -> None:
        self.lengths[pool] = max(self.lengths.get(pool, 1), prod(given.shape))

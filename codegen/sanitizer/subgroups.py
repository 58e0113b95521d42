"""Subgroup operations at any width. A subgroup is that many threads in a row of one workgroup."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from shaderloom.runtime.formats import Array

from .machine import Machine
from .threads import Mask

Scan = Literal["reduce", "inclusive", "exclusive"]

#: The lane that each thread reads, from its own and the operand.
SOURCES: dict[str, Callable[[Array, Array], Array]] = {
    "lane": lambda own, operand: operand,
    "xor": np.bitwise_xor,
    "up": np.subtract,
    "down": np.add,
    "quad": lambda own, operand: np.where(operand < 4, own // 4 * 4 + operand, -1),
}
_COST = 10  # in operations


class Lanes:
    """The subgroups of a machine, at one operation."""

    def __init__(self, machine: Machine, mask: Mask, line: int) -> None:
        machine.spend(_COST)
        grid, self.machine, self.mask = machine.grid, machine, mask
        self.site, self.width = machine.site(line), grid.lanes
        machine.run.subgroup_sites[self.site] = None
        threads = np.arange(machine.count)
        self.own = threads % grid.size % grid.lanes
        self.subgroup = grid.subgroup_of(threads)
        self.seats = self.subgroup * grid.lanes + self.own
        self.shape = machine.groups * grid.subgroups, grid.lanes

    def seated(self, value: Array, absent: Any) -> Array:
        """With an axis of subgroups and one of lanes, and `absent` in the inactive lanes."""
        rows = value.shape[:-1]
        table = np.full((*rows, self.shape[0] * self.width), absent, value.dtype)
        table[..., self.mask.active(self.seats)] = self.mask.active(value)
        return table.reshape(*rows, *self.shape)

    def unseated(self, table: Array) -> Array:
        found: Array = table.reshape(*table.shape[:-2], -1).take(self.seats, -1)
        return found

    def combine(self, how: np.ufunc, value: Array, scan: Scan, cluster: int = 0) -> Array:
        identity = _identity(how, value.dtype)
        table = self.seated(value, identity)
        if cluster > self.width:
            self.machine.run.absent_lanes[self.site] = None
            return np.full_like(value, self._poison(value))
        if scan == "reduce":
            size = cluster or self.width
            totals = how.reduce(table.reshape(*table.shape[:-1], -1, size), -1, value.dtype)
            return self.unseated(totals.repeat(size, -1))
        if scan == "exclusive":
            table = np.roll(table, 1, -1)
            table[..., 0] = identity
        return self.unseated(how.accumulate(table, -1, value.dtype))

    def shuffle(self, source: str, value: Array, operand: Array) -> Array:
        """What comes from a lane that is inactive, or past the last, is undefined."""
        lane = SOURCES[source](self.own, operand.astype(np.int64))
        inside = (lane >= 0) & (lane < self.width)
        seats = self.subgroup * self.width + np.where(inside, lane, 0)
        present = inside & self.seated(self.mask.bits, False).reshape(-1)[seats]
        if (self.mask.bits & ~present).any():
            self.machine.run.absent_lanes[self.site] = None
        found = self.seated(value, 0).reshape(*value.shape[:-1], -1).take(seats, -1)
        return np.where(present, found, self._poison(value))

    def first(self) -> Array:
        """The lowest active lane of each thread's subgroup."""
        lanes: Array = self.seated(self.mask.bits, False).argmax(-1)[self.subgroup]
        return lanes

    def elect(self) -> Array:
        elected: Array = self.own == self.first()
        return elected

    def ballot(self, condition: Array) -> Array:
        return ballot_of(self.seated(condition, False)).take(self.subgroup, -1)

    def _poison(self, like: Array) -> Array:
        data = np.full(like.itemsize, self.machine.launch.poison, np.uint8)
        return data != 0 if like.dtype.kind == "b" else data.view(like.dtype)


def ballot_of(bits: Array) -> Array:
    """Rows of up to 128 bits, as vectors of four words."""
    padded = np.zeros((len(bits), 128), np.bool_)
    padded[:, : bits.shape[1]] = bits
    return np.packbits(padded, -1, bitorder="little").view(np.uint32).T


def bits_of(ballot: Array) -> Array:
    """The reverse of `ballot_of`."""
    data = np.ascontiguousarray(ballot.T).view(np.uint8)
    return np.unpackbits(data, -1, bitorder="little").astype(np.bool_)


def _identity(how: np.ufunc, dtype: np.dtype[Any]) -> Any:
    if how not in (np.fmin, np.fmax):
        return np.array(how.identity).astype(dtype)
    if dtype.kind == "f":
        return np.inf if how is np.fmin else -np.inf
    return np.iinfo(dtype).max if how is np.fmin else np.iinfo(dtype).min

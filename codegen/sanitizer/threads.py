"""The threads that run together, and masks of those that take a branch."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from shaderloom.runtime.formats import Array, Extent


@dataclass(frozen=True)
class Grid:
    """The threads of a dispatch, which are numbered workgroup by workgroup."""

    groups: Extent
    workgroup: Extent
    lanes: int  # in a subgroup

    @cached_property
    def size(self) -> int:
        return prod(self.workgroup)

    @cached_property
    def subgroups(self) -> int:
        """In a workgroup. The last may be partly empty."""
        return -(-self.size // self.lanes)

    def group_of(self, threads: Array) -> Array:
        return threads // self.size

    def subgroup_of(self, threads: Array) -> Array:
        found: Array = threads // self.size * self.subgroups + threads % self.size // self.lanes
        return found

    def name(self, thread: int) -> str:
        group, local = divmod(thread, self.size)
        place = tuple(int(side[0]) for side in _unravel(np.array([group]), self.groups))
        return f"thread {local} of workgroup {place}"

    def built_in(self, name: str, threads: Array) -> Array:
        """One of an entry point's inputs, by its name in WGSL."""
        local = threads % self.size
        found: Array
        match name:
            case "local_invocation_index":
                found = local
            case "local_invocation_id":
                found = _unravel(local, self.workgroup)
            case "workgroup_id":
                groups = self.group_of(threads)
                found = _unravel(groups[:1] if groups[0] == groups[-1] else groups, self.groups)
            case "global_invocation_id":
                corner = self.built_in("workgroup_id", threads) * np.c_[list(self.workgroup)]
                found = corner + _unravel(local, self.workgroup)
            case "num_workgroups":
                found = np.c_[list(self.groups)]
            case "subgroup_invocation_id":
                found = local % self.lanes
            case "subgroup_id":
                found = local // self.lanes
            case _:
                counts = {"subgroup_size": self.lanes, "num_subgroups": self.subgroups}
                found = np.array([counts[name]])
        return found.astype(np.uint32)


def _unravel(index: Array, extent: Extent) -> Array:
    x, y, _ = extent
    return np.stack([index % x, index // x % y, index // (x * y)])


class Mask:
    """Some of the threads that run together. None stands for a mask that has none."""

    __slots__ = ("_indices", "bits", "count", "full")

    def __init__(self, bits: Array, count: int) -> None:
        self.bits, self.count, self.full = bits, count, count == len(bits)
        self._indices: Array | None = None

    @property
    def indices(self) -> Array:
        if self._indices is None:
            self._indices = np.flatnonzero(self.bits)
        return self._indices

    def active(self, value: Array) -> Array:
        """A value for each of its threads, and for no other."""
        if value.shape[-1] == 1:
            return value.repeat(self.count, -1)
        return value if self.full else value.take(self.indices, -1)

    def split(self, condition: Array) -> "tuple[Mask | None, Mask | None]":
        """The threads for which it holds, and the rest."""
        if len(condition) == 1:
            return (self, None) if condition[0] else (None, self)
        bits = condition if self.full else condition & self.bits
        count = int(np.count_nonzero(bits))
        if count == self.count:
            return self, None
        if not count:
            return None, self
        return Mask(bits, count), Mask(bits ^ self.bits, self.count - count)


def join(a: Mask | None, b: Mask | None) -> Mask | None:
    """Of two that share no thread."""
    if a is None or b is None:
        return a or b
    return Mask(a.bits | b.bits, a.count + b.count)

"""Finding races among the accesses that no barrier parts.

Two accesses race if they touch the same bytes, come from different threads, and are not both
reads or both atomic. Stores that all write the same bits are let pass, as any order gives the same
result. Nothing here depends on the order in which the threads ran.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import gcd
from typing import Literal, NamedTuple

import numpy as np

from shaderloom.runtime.formats import Array

from .findings import Site

Kind = Literal["reads", "writes", "atomically reads", "atomically changes"]
#: Each kind of write, and the other kinds that race with it.
_CONFLICTS: dict[Kind, tuple[Kind, ...]] = {
    "writes": ("reads", "atomically reads", "atomically changes"),
    "atomically changes": ("reads",),
}
_NOBODY, _SEVERAL = -1, -2


@dataclass(slots=True)
class Access:
    """One load or store, by many threads."""

    kind: Kind
    site: Site
    threads: Array
    offsets: Array  # in bytes, for each of them
    size: int
    value: Array | None = None  # what a store wrote, if that is all of the bytes
    collective: bool = False  # a subgroup does it together, and `threads` has the first of each

    def only(self, kept: Array) -> "Access":
        value = None if self.value is None else self.value[..., kept]
        return replace(self, threads=self.threads[kept], offsets=self.offsets[kept], value=value)


class Side(NamedTuple):
    access: Access
    thread: int


class Race(NamedTuple):
    """The `second` access ran after the `first`, here."""

    first: Side
    second: Side
    offset: int


#: Who makes each of an access's touches. Those by one owner do not race with each other.
Owners = Callable[[Access], Array]


def find(accesses: Sequence[Access], owners: Owners) -> Race | None:
    kinds = {access.kind for access in accesses}
    if "writes" not in kinds and not {"reads", "atomically changes"} <= kinds:
        return None
    bits = (int(np.bitwise_or.reduce(access.offsets)) for access in accesses)
    unit = gcd(*(access.size for access in accesses), *(each & -each for each in bits))
    touched = {
        kind: _Touches([access for access in accesses if access.kind == kind], owners, unit)
        for kind in sorted(kinds)
    }
    count = 1 + max(int(touches.cells.max()) for touches in touched.values())
    for kind, others in _CONFLICTS.items():
        if (writes := touched.get(kind)) is None:
            continue
        shadow = writes.shadow(count)
        clash = writes.disagreement(shadow) if kind == "writes" else None
        if clash:
            return _race(accesses, writes, clash[0], writes, clash[1])
        for other in (touched[name] for name in others if name in touched):
            writer = shadow[other.cells]
            if (racing := (writer != _NOBODY) & (writer != other.owners)).any():
                at = int(racing.argmax())
                rival = (writes.cells == other.cells[at]) & (writes.owners != other.owners[at])
                return _race(accesses, writes, int(rival.argmax()), other, at)
    return None


class _Touches:
    """Accesses of one kind, cut into cells of `unit` bytes."""

    def __init__(self, accesses: list[Access], owners: Owners, unit: int) -> None:
        self.accesses, self.unit = accesses, unit
        cells, who = [], []
        for access in accesses:
            first, own = access.offsets // unit, owners(access)
            for step in range(access.size // unit):
                cells.append(first + step if step else first)
                who.append(own)
        self.cells, self.owners = np.concatenate(cells), np.concatenate(who)

    def shadow(self, count: int) -> Array:
        """The owner that touched each cell."""
        shadow = np.full(count, _NOBODY, np.int64)
        shadow[self.cells] = self.owners
        shadow[self.cells[shadow[self.cells] != self.owners]] = _SEVERAL
        return shadow

    def disagreement(self, shadow: Array) -> tuple[int, int] | None:
        """Two stores to one cell, by different owners, of different bits."""
        shared = np.flatnonzero(shadow[self.cells] == _SEVERAL)
        if not shared.size:
            return None
        data = np.concatenate([self._bytes(access) for access in self.accesses])[shared]
        cells, owners = self.cells[shared], self.owners[shared]
        _, first, inverse = np.unique(cells, return_index=True, return_inverse=True)
        differs = (data != data[first[inverse]]).any(1)
        if not differs.any():
            return None
        # The cell has several owners and several values, so some pair differs in both.
        here = np.flatnonzero(cells == cells[differs.argmax()])
        pairs = (
            (a, here[(owners[here] != owners[a]) & (data[here] != data[a]).any(1)]) for a in here
        )
        a, others = next(pair for pair in pairs if pair[1].size)
        return int(shared[a]), int(shared[others[0]])

    def _bytes(self, access: Access) -> Array:
        """What a store wrote in each cell. Where that is unknown, no two threads' are alike."""
        steps = access.size // self.unit
        if access.value is None:
            return np.tile(-1 - access.threads, steps)[:, None].repeat(self.unit, 1)
        data = np.ascontiguousarray(access.value.T).view(np.uint8)
        return data.reshape(-1, steps, self.unit).transpose(1, 0, 2).reshape(-1, self.unit)

    def side(self, at: int) -> Side:
        for access in self.accesses:
            if at < (count := len(access.threads) * (access.size // self.unit)):
                break
            at -= count
        return Side(access, int(access.threads[at % len(access.threads)]))


def _race(order: Sequence[Access], a: _Touches, at: int, b: _Touches, other: int) -> Race:
    turns = {id(access): turn for turn, access in enumerate(order)}
    first, second = sorted((a.side(at), b.side(other)), key=lambda side: turns[id(side.access)])
    return Race(first, second, int(a.cells[at]) * a.unit)

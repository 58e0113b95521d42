"""Whether a loop is getting anywhere, from what its threads compare over some of its turns.

The turns are taken in two halves. A comparison that sees nothing new in the second half will never
end the loop, whatever else the body adds up. Nor will a counter that moves steadily, and has to go
most of the way round 32 bits before it changes an answer. Anything else counts as progress, so a
loop that is only long is never taken for an endless one.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from math import inf
from typing import Literal

import numpy as np

from shaderloom.runtime.formats import Array

#: Beside the comparisons, the operations on integers that can hide a counter's steps for a while.
Role = Literal["compares", "divides", "wraps"]

_FAR = 1 << 30
_MANY_TURNS = 1 << 16


@dataclass
class _Values:
    """Digests of some arrays."""

    early: set[int] = field(default_factory=set)
    novel: bool = False

    def add(self, value: Array, *, late: bool) -> None:
        digest = hash(value.tobytes())
        if late:
            self.novel |= digest not in self.early
        else:
            self.early.add(digest)


@dataclass
class _Operation:
    role: Role
    dtype: np.dtype[np.generic]
    given: _Values = field(default_factory=_Values)  # for compared integers, the gap between them
    results: _Values = field(default_factory=_Values)
    turn: int = -1
    sides: Array | None = None  # as they first were in that turn
    steps: Array | None = None  # how they move from one turn to the next
    steady: bool = True

    def follow(self, turn: int, sides: Array) -> None:
        if self.sides is not None and self.steady:
            steps = sides - self.sides if sides.shape == self.sides.shape else None
            self.steady = steps is not None and (self.steps is None or (steps == self.steps).all())
            self.steps = steps
        self.turn, self.sides = turn, sides

    @property
    def turns_left(self) -> float:
        """The fewest turns until it may give another answer."""
        if not self.given.novel:
            return inf
        if self.role != "compares":
            return 0 if self.results.novel == (self.role == "wraps") else inf
        if self.results.novel or not self.steady or self.dtype.kind == "f" or self.steps is None:
            return 0
        assert self.sides is not None
        limits = np.iinfo(self.dtype.name)
        room = np.where(self.steps > 0, limits.max - self.sides, self.sides - limits.min)
        gap, closing = self.sides[0] - self.sides[1], self.steps[0] - self.steps[1]
        return min(_turns(abs(gap), closing * (gap * closing <= 0)), _turns(room, self.steps))


def _turns(distances: Array, steps: Array) -> float:
    """To cover the nearest of some distances that is within reach."""
    near = (steps != 0) & (distances < np.maximum(_FAR, _MANY_TURNS * abs(steps)))
    return float((distances[near] / abs(steps[near])).min(initial=inf))


class Watch:
    """Some turns of one loop, which `threads` threads are in."""

    def __init__(self, turns: int, threads: int) -> None:
        self.turn, self.turns, self.threads = 0, turns, threads
        self.atomics = False  # it used one, so it may be waiting for another workgroup
        self._operations: dict[Hashable, _Operation] = {}

    def observe(self, key: Hashable, role: Role, a: Array, b: Array, result: Array) -> None:
        """The arrays have the active threads alone."""
        if (operation := self._operations.get(key)) is None:
            operation = self._operations[key] = _Operation(role, a.dtype)
        late, given = 2 * self.turn >= self.turns, a
        if role == "compares":
            sides = np.array(np.broadcast_arrays(a, b), np.float64)
            given = sides if a.dtype.kind == "f" else sides[0] - sides[1]
            if operation.turn != self.turn:
                operation.follow(self.turn, sides)
        operation.given.add(given, late=late)
        operation.results.add(result, late=late)

    def turns_left(self, threads: int) -> float:
        """At least, given how many threads are still in the loop. Infinite if it has stalled."""
        left = (each.turns_left for each in self._operations.values())
        return min(left, default=inf) if threads == self.threads else 0

"""Local search for a point that meets some constraints.

Each round takes a constraint that fails, and moves one variable that it reads to where it holds,
guided by its distance. That may break another constraint, which a later round mends.
"""

from collections.abc import Collection, Iterator, Sequence
from math import inf, isfinite
from operator import truediv
from random import Random
from typing import Any, NamedTuple

from .rules import RULE_ERRORS
from .space import Constraint, Point, Space

_LARGEST = 1 << 24
_FUEL = 100
_ROUNDS = 10

#: A variable, and which of its items if it holds a tuple.
Slot = tuple[str, int | None]


class Cap(NamedTuple):
    elements: float
    work: float
    threads: float  # a software driver pays for each, idle or not
    side: float  # one thread may loop over all of it


def slots(point: Point, name: str) -> list[Slot]:
    value = point[name]
    return [(name, i) for i in range(len(value))] if isinstance(value, tuple) else [(name, None)]


def value_at(point: Point, slot: Slot) -> int:
    name, index = slot
    value: int = point[name] if index is None else point[name][index]
    return value


def moved(point: Point, slot: Slot, value: int) -> Point:
    name, index = slot
    if index is None:
        return point | {name: value}
    return point | {name: (*point[name][:index], value, *point[name][index + 1 :])}


class Solver:
    def __init__(self, space: Space, random: Random, cap: Cap) -> None:
        self.space, self.random, self.cap = space, random, cap
        self.obstacle = ""  # the constraint that last could not be met
        self._fuel = 0

    def solve(
        self,
        point: Point,
        constraints: Sequence[Constraint],
        frozen: Collection[str] = (),
        *,
        least: int = 1,
        trim: bool = True,
        patience: int = 1,
    ) -> Point | None:
        """A point near this one that fits, with no size under `least`.

        One that is over the cap is cut down. Without `trim`, no cut may break a constraint. The
        search ends after a count of evaluations, not of seconds, so it is the same everywhere.
        """
        last: Slot | None = None
        self._fuel = _FUEL * patience
        for _ in range(_ROUNDS * patience):
            env = self.space.env(point)
            failing = next((c for c in constraints if _gap(c, env)), None)
            if failing:
                self.obstacle = failing.text or self.obstacle
                free = [name for name in failing.reads if name not in frozen]
                if not free or self._fuel <= 0:
                    return None
                point, last = self._mend(point, failing, constraints, free, last, least)
                continue
            excess = max(map(truediv, self.space.cost(env), self.cap))
            if excess <= 1:
                return point
            self.obstacle = "the call is small enough to check"
            cuts = list(self._cuts(point, frozen, excess))
            harmless = (cut for cut in cuts if not self._broken(constraints, cut[0]))
            if not (cut := next(harmless, cuts[0] if cuts and trim else None)):
                return None
            point, last = cut
        return None

    def meets(self, point: Point, constraint: Constraint) -> bool:
        return not _gap(constraint, self.space.env(point))

    def _cuts(
        self, point: Point, frozen: Collection[str], excess: float
    ) -> Iterator[tuple[Point, Slot]]:
        large = [
            slot
            for name, variable in self.space.variables.items()
            if variable.kind == "size" and name not in frozen
            for slot in slots(point, name)
            if value_at(point, slot) > 1
        ]
        for slot in self.random.sample(large, len(large)):
            yield moved(point, slot, max(int(value_at(point, slot) / max(excess, 2)), 1)), slot

    def _mend(
        self,
        point: Point,
        failing: Constraint,
        constraints: Sequence[Constraint],
        free: list[str],
        last: Slot | None,
        least: int,
    ) -> tuple[Point, Slot | None]:
        """The best single move. The slot that moved last may break nothing, so it is not undone."""
        start = self._measure(failing, point)
        before = self._broken(constraints, point)
        best: tuple[tuple[float, float], Point, Slot] | None = None
        self.random.shuffle(free)
        for slot, gap, candidate in self._moves(point, failing, start, free, least):
            if gap < start:
                after = None if gap else self._broken(constraints, candidate)
                if after is not None and after < before:
                    return candidate, slot
                rank = (gap, inf if after is None else len(after))
                if slot != last and (best is None or rank < best[0]):
                    best = rank, candidate, slot
            if self._fuel <= 0:
                break
        if best:
            return best[1], best[2]
        name = self.random.choice(free)
        return point | {name: self.space.variables[name].sample(self.random, point)}, None

    def _moves(
        self,
        point: Point,
        failing: Constraint,
        start: float,
        free: list[str],
        least: int,
    ) -> Iterator[tuple[Slot, float, Point]]:
        # Numbers move first: dropping an input or resetting an attr would make duller cases.
        variables = self.space.variables
        for name in sorted(free, key=lambda name: variables[name].kind != "size"):
            variable = variables[name]
            if variable.kind != "choice":
                low = least if variable.kind == "size" else max(variable.low, -_LARGEST)
                bounds = int(low), int(min(variable.high, _LARGEST))
                for slot in self.random.sample(own := slots(point, name), len(own)):
                    gap, value = self._line_search(point, failing, start, slot, bounds)
                    yield slot, gap, moved(point, slot, value)
        for name in free:
            variable = variables[name]
            if variable.kind == "choice" or isinstance(point[name], tuple):
                values = [variable.sample(self.random, point) for _ in range(4)]
                for value in dict.fromkeys([*values, variable.simplest]):
                    if value != point[name]:
                        candidate = point | {name: value}
                        yield (name, None), self._measure(failing, candidate), candidate

    def _line_search(
        self, point: Point, failing: Constraint, start: float, slot: Slot, bounds: tuple[int, int]
    ) -> tuple[float, int]:
        """The value of one slot that comes nearest, by secants, and how near it comes."""
        origin = value_at(point, slot)
        gaps = {origin: start}

        def probe(value: float) -> int:
            whole = min(max(round(value), bounds[0]), bounds[1])
            if whole not in gaps:
                gaps[whole] = self._measure(failing, moved(point, slot, whole))
            return whole

        far = abs(origin) + 1
        for step in (1, 16 * far, -far, 512 * far, -1):
            value = probe(origin + step)
            if gaps[value] and gaps[value] != start and isfinite(gaps[value] + start):
                root = origin + start * (value - origin) / (start - gaps[value])
                for nudge in (0, 1, -1):
                    if not gaps[value := probe(root + nudge)]:
                        if step == 1:  # the slope was exact, so nothing nearer holds
                            return 0, value
                        break
            if not gaps[value]:
                # Go no further than is needed.
                near = min(max(origin, bounds[0]), bounds[1])  # as no probe leaves the bounds
                while abs(value - near) > max(abs(value) // 16, 1):
                    middle = probe((near + value) // 2)
                    near, value = (middle, value) if gaps[middle] else (near, middle)
                return 0, value
        value = min(gaps, key=gaps.__getitem__)
        return gaps[value], value

    def _measure(self, constraint: Constraint, point: Point) -> float:
        self._fuel -= 1
        return _gap(constraint, self.space.env(point))

    def _broken(self, constraints: Sequence[Constraint], point: Point) -> set[int]:
        env = self.space.env(point)
        return {index for index, constraint in enumerate(constraints) if _gap(constraint, env)}


def _gap(constraint: Constraint, env: Any) -> float:
    try:
        return constraint.distance(env)
    except RULE_ERRORS:
        return inf

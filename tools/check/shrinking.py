"""From a failing case to the smallest that still fails."""

from collections.abc import Callable, Iterator
from math import prod

from shaderloom.runtime.dispatch.launches import Choice

from .failures import Failure
from .plans import CasePlanner, Planned
from .solver import moved, slots, value_at
from .space import Case, Point, Space

MOST_TRIALS = 150


def shrink(
    planner: CasePlanner,
    failing: Planned,
    failure: Failure,
    trial: Callable[[Choice], Failure | None],
) -> Failure:
    """Simplify one variable at a time, mending the others, for as long as the fault stays."""
    space, point = planner.space, failing.point
    tried: set[Case] = set()
    rules = planner.rules[int(bool(point) and _least(space, point or {}) > 0)]
    progress = point is not None
    while progress and point is not None:
        progress = False
        for name in space.variables:
            if name in planner.fixed:
                continue
            options = list(_simpler(space, point, name))
            while options and len(tried) < MOST_TRIALS:
                option = options.pop(0)
                found = planner.solver.solve(option, rules, {*planner.fixed, name})
                found = found or planner.solver.solve(option, rules, planner.fixed)
                if not found or _weight(space, found) >= _weight(space, point):
                    continue
                if (case := space.case(found)) in tried:
                    continue
                tried.add(case)
                if (smaller := planner.choice(case)) and (still := trial(smaller)):
                    point, failure, progress = found, still, True
                    options = list(_simpler(space, point, name))
    return failure


def _least(space: Space, point: Point) -> int:
    return min(map(prod, space.shapes(space.env(point))))


def _weight(space: Space, point: Point) -> tuple[int, int, int]:
    shapes = space.shapes(space.env(point))
    unusual = sum(point[name] != variable.simplest for name, variable in space.variables.items())
    return sum(map(prod, shapes)), sum(len(shape) + sum(shape) for shape in shapes), unusual


def _simpler(space: Space, point: Point, name: str) -> Iterator[Point]:
    """Points with one variable simplified, the boldest first."""
    variable, value = space.variables[name], point[name]
    if value != variable.simplest:
        yield point | {name: variable.simplest}
    if variable.kind == "choice":
        return
    if variable.kind == "size" and isinstance(value, tuple) and len(value) > 1:
        yield from (point | {name: value[:i] + value[i + 1 :]} for i in range(len(value)))
    for slot in slots(point, name):
        size = value_at(point, slot)
        for less in sorted({1, 2, 3, 4, size // 4, size // 2, size * 3 // 4, size - 2, size - 1}):
            if max(variable.low, 1) <= less < size:
                yield moved(point, slot, less)

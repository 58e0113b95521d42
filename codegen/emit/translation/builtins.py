"""Python's built-in functions, in the Python that is translated. Hosts supply only `NATIVE`."""

import itertools
import math
from collections.abc import Callable
from typing import Any

#: The functions that each host's support code has, by their names there.
NATIVE: dict[Callable[..., Any], str] = {
    float: "to_float",
    int: "to_int",
    len: "length",
    math.floor: "floor",
    math.isfinite: "is_finite",
    math.log: "log",
    math.pow: "pow",
    math.sqrt: "sqrt",
    str: "text",
}


def _absolute(number: Any) -> Any:
    return -number if number < 0 else number + 0


def _accumulate(items: Any) -> Any:
    return [sum(items[: end + 1]) for end in range(len(items))]


def index_of(items: Any, wanted: Any) -> Any:
    return next(place for place, item in enumerate(items) if item == wanted)


def _all(items: Any) -> bool:
    return not [item for item in items if not item]


def _any(items: Any) -> bool:
    return _bool([item for item in items if item])


def _bool(value: Any) -> bool:
    return not not value  # noqa: SIM208


def contains(items: Any, wanted: Any) -> bool:
    return _bool([item for item in items if item == wanted])


def copy(items: Any = ()) -> Any:
    return items[:]


def _enumerate(items: Any, start: int = 0) -> Any:
    return [(start + index, items[index]) for index in range(len(items))]


def _largest(*given: Any, default: Any = None) -> Any:
    items = given[0] if len(given) == 1 else given
    found = items[0] if items or default is None else default
    for item in items:
        found = item if item > found else found
    return found


def _smallest(*given: Any, default: Any = None) -> Any:
    items = given[0] if len(given) == 1 else given
    found = items[0] if items or default is None else default
    for item in items:
        found = item if item < found else found
    return found


def _lcm(first: int, second: int) -> int:
    a, b = first, second
    while b:
        a, b = b, a % b
    return first // a * second if a else 0


def _map(function: Any, items: Any) -> Any:
    return [function(item) for item in items]


def _next(items: Any, *default: Any) -> Any:
    return items[0] if items or not default else default[0]


def power(base: Any, exponent: Any) -> Any:
    if not (isinstance(base, int) and isinstance(exponent, int)) or exponent < 0:
        return math.pow(base, exponent)
    if exponent == 0:
        return 1
    half = power(base, exponent // 2)
    return half * half * (base if exponent % 2 else 1)


def _product(items: Any) -> Any:
    total = 0 if contains(items, 0) else 1  # however large the others are
    for item in items:
        total *= item
    return total


def _range(first: int, stop: Any = None, step: int = 1) -> Any:
    at, end = (0, first) if stop is None else (first, stop)
    count = -((at - end) // step)
    numbers: list[int] = []
    while len(numbers) < count:
        numbers.append(at)
        at += step
    return numbers


def _reversed(items: Any) -> Any:
    return items[::-1]


def span(length: int, start: Any, stop: Any, step: Any) -> Any:
    """The indices that a slice takes."""
    step = 1 if step is None else step
    low, high = (0, length) if step > 0 else (-1, length - 1)
    ends = [low, high] if step > 0 else [high, low]
    for side, bound in enumerate((start, stop)):
        if bound is not None:
            ends[side] = max(low, min(bound + length if bound < 0 else bound, high))
    return range(ends[0], ends[1], max(-length - 1, min(step, length + 1)))


def part(items: Any, start: Any, stop: Any, step: Any) -> Any:
    return [items[index] for index in span(len(items), start, stop, step)]


def _sorted(items: Any, reverse: bool = False) -> Any:
    done = copy(items)
    for end in range(1, len(done)):
        item, at = done[end], end
        while at and (done[at - 1] < item if reverse else item < done[at - 1]):
            done[at] = done[at - 1]
            at -= 1
        done[at] = item
    return done


def _sum(items: Any) -> Any:
    total = 0
    for item in items:
        total += item
    return total


def starred(items: Any, count: int, star: int) -> Any:
    """A value for each of an assignment's `count` targets. The one at `star` takes a list."""
    if len(items) < count - 1:
        raise ValueError("a list is too short")
    end = len(items) - (count - star - 1)
    return [*items[:star], items[star:end], *items[end:]]


def _zip(*lists: Any, strict: bool = False) -> Any:
    lengths = [len(items) for items in lists]
    if strict and lists and min(lengths) != max(lengths):
        raise ValueError(f"lists of the lengths {lengths} do not pair up")
    return [[items[index] for items in lists] for index in range(min(lengths, default=0))]


#: What is translated in place of each built-in function.
WRITTEN: dict[Callable[..., Any], Callable[..., Any]] = {
    abs: _absolute,
    all: _all,
    any: _any,
    bool: _bool,
    enumerate: _enumerate,
    itertools.accumulate: _accumulate,
    list: copy,
    map: _map,
    math.lcm: _lcm,
    math.prod: _product,
    max: _largest,
    min: _smallest,
    next: _next,
    range: _range,
    reversed: _reversed,
    sorted: _sorted,
    sum: _sum,
    tuple: copy,
    zip: _zip,
}

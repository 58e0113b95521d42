"""What a variable holds, for all threads at once.

A number is an array with an item for each thread, or with one item if all agree. A vector has a row
for each component. An array, a struct or a matrix is a list. None of them is ever changed in place.
What a value holds for a thread outside the current mask means nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shaderloom.runtime.formats import Array

from .findings import Stray
from .machine import Machine
from .threads import Mask

Value = Any
Index = int | Array


def blend(where: Array, new: Value, old: Value) -> Value:
    if new is old:
        return old
    if isinstance(new, list):
        return [blend(where, *pair) for pair in zip(new, old, strict=True)]
    return np.where(where, new, old)


def vector(parts: Sequence[Array]) -> Array:
    """The components of some numbers and vectors, one after another."""
    rows = [row for part in parts for row in (part if part.ndim == 2 else (part,))]
    made = np.empty((len(rows), max(map(len, rows))), rows[0].dtype)
    for at, row in enumerate(rows):
        made[at] = row
    return made


def splat(value: Array, count: int) -> Array:
    return value[None].repeat(count, 0)


def checked(machine: Machine, index: Index, count: int, mask: Mask, line: int) -> Index:
    """An index into a variable. It is an `int` if the threads agree on it."""
    if isinstance(index, int):
        low = high = index
    elif len(index) == 1:
        low = high = int(index[0])
    else:
        used = mask.active(index)
        low, high = int(used.min()), int(used.max())
    if (low < 0 or high >= count) and machine.launch.contained:
        low, high = (min(max(each, 0), count - 1) for each in (low, high))
        return low if low == high else np.asarray(index).clip(low, high)
    if low < 0 or high >= count:
        cause = f"the index {low if low < 0 else high} is out of bounds: there are {count} items"
        raise Stray(machine.site(line), cause, "guard it with `if`, or clamp it")
    return low if low == high else index


def item(whole: Value, index: Index, mask: Mask) -> Value:
    """The index has been `checked`."""
    if isinstance(index, int):
        return whole[index]
    if all(isinstance(each, np.ndarray) and each.shape[-1] == 1 for each in whole):
        return np.concatenate(list(whole), -1).take(index, -1, mode="clip")
    first, *others = np.unique(mask.active(index)).tolist()
    found = whole[first]
    for other in others:
        found = blend(index == other, whole[other], found)
    return found


def replaced(whole: Value, path: Sequence[Index], new: Value, where: Array | None) -> Value:
    """A value with one part changed, for the threads in `where`, or else for all."""
    if not path:
        return new if where is None else blend(where, new, whole)
    index, rest, parts = path[0], path[1:], list(whole)
    if isinstance(index, int):
        parts[index] = replaced(parts[index], rest, new, where)
    else:
        for each in np.unique(index if where is None else index[where]).tolist():
            if 0 <= each < len(parts):
                chosen = index == each if where is None else (index == each) & where
                parts[each] = replaced(parts[each], rest, new, chosen)
    return parts if isinstance(whole, list) else vector(parts)


class Variable:
    """One of which each thread has its own. It also serves as a pointer to itself."""

    __slots__ = ("threads", "value")

    def __init__(self, value: Value, mask: Mask) -> None:
        self.value, self.threads = value, mask.count

    def part(self, index: Index) -> "Part":
        return Part(self, (index,))

    def load(self, machine: Machine, mask: Mask, line: int) -> Value:
        return self.value

    def store(self, machine: Machine, mask: Mask, line: int, value: Value) -> None:
        # Where every thread that can see it takes part, a value that they agree on stays one item.
        self.value = value if mask.count == self.threads else blend(mask.bits, value, self.value)


class Part:
    """A pointer into a `Variable`."""

    __slots__ = ("path", "variable")

    def __init__(self, variable: Variable, path: tuple[Index, ...]) -> None:
        self.variable, self.path = variable, path

    def part(self, index: Index) -> "Part":
        return Part(self.variable, (*self.path, index))

    def load(self, machine: Machine, mask: Mask, line: int) -> Value:
        value = self.variable.value
        for index in self.path:
            value = item(value, checked(machine, index, len(value), mask, line), mask)
        return value

    def store(self, machine: Machine, mask: Mask, line: int, value: Value) -> None:
        variable, path = self.variable, []
        inner = variable.value
        for index in self.path:
            path.append(index := checked(machine, index, len(inner), mask, line))
            inner = inner[index if isinstance(index, int) else 0]
        where = None if mask.count == variable.threads else mask.bits
        variable.value = replaced(variable.value, path, value, where)

"""Atomics, as if the threads took their turns one after another."""

from collections.abc import Callable

import numpy as np

from shaderloom.runtime.formats import Array

from .machine import Machine
from .memory import Pointer
from .threads import Mask

#: The new value, from the old one and the operand. It is associative.
Combine = Callable[[Array, Array], Array]

_COST = 100  # in operations


def exchange(old: Array, new: Array) -> Array:
    return new


def update(
    machine: Machine, mask: Mask, line: int, pointer: Pointer, combine: Combine, operand: Array
) -> Array:
    """Gives what each thread found there."""
    memory, items = _items(machine, mask, line, pointer, operand)
    order = np.argsort(items, kind="stable")
    items, values = items[order], mask.active(operand)[order]
    first = np.r_[True, items[1:] != items[:-1]]
    found = memory[items]
    values[first] = combine(found[first], values[first])
    step = 1
    while (same := np.flatnonzero(items[step:] == items[:-step])).size:
        values[same + step] = combine(values[same], values[same + step])
        step *= 2
    found[~first] = values[:-1][~first[1:]]
    last = np.r_[first[1:], True]
    memory[items[last]] = values[last]
    result = np.zeros(machine.count, operand.dtype)
    result[mask.indices[order]] = found
    return result


def compare_exchange(
    machine: Machine, mask: Mask, line: int, pointer: Pointer, expected: Array, new: Array
) -> Array:
    """The threads that would change nothing go first. Then one changes each place."""
    memory, items = _items(machine, mask, line, pointer, new)
    found, values = memory[items], mask.active(new)
    changing = np.flatnonzero((found == mask.active(expected)) & (found != values))
    _, first = np.unique(items[changing], return_index=True)
    memory[items[changing[first]]] = values[changing[first]]
    late = np.delete(changing, first)
    found[late] = memory[items[late]]
    result = np.zeros(machine.count, new.dtype)
    result[mask.indices] = found
    return result


def _items(
    machine: Machine, mask: Mask, line: int, pointer: Pointer, operand: Array
) -> tuple[Array, Array]:
    """The memory as numbers of the operand's type, and each active thread's place there."""
    machine.spend(_COST)
    offset = pointer.reach(machine, mask, line, "atomically changes")
    pointer.note(machine, mask, line, "atomically changes", offset)
    return pointer.region.view(operand.dtype), mask.active(offset) // operand.itemsize

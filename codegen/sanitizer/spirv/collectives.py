"""SPIR-V's subgroup operations, and its cooperative matrices.

Each lane holds every `lanes`-th element of a matrix, in row-major order. A driver may share them
out in any other way, so a correct shader does not depend on that.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from shaderloom.codegen.sanitizer.arithmetic import signed, unsigned
from shaderloom.codegen.sanitizer.findings import Finding, Unchecked
from shaderloom.codegen.sanitizer.memory import Pointer
from shaderloom.codegen.sanitizer.races import Access, Kind
from shaderloom.codegen.sanitizer.subgroups import Lanes, Scan, bits_of
from shaderloom.runtime.formats import Array

_SCANS: tuple[Scan, ...] = ("reduce", "inclusive", "exclusive", "reduce")
_VIEWS: tuple[Callable[[Array], Array], ...] = (signed, unsigned, np.asarray)
#: The operations that are followed by the number of a scan, and how each views its operand.
COMBINING: dict[int, tuple[np.ufunc, Callable[[Array], Array]]] = {
    **dict.fromkeys((349, 350), (np.add, np.asarray)),
    **dict.fromkeys((351, 352), (np.multiply, np.asarray)),
    **{353 + n: (np.fmin, view) for n, view in enumerate(_VIEWS)},
    **{356 + n: (np.fmax, view) for n, view in enumerate(_VIEWS)},
    **{
        359 + n: (getattr(np, f"bitwise_{op}"), np.asarray)
        for n, op in enumerate(["and", "or", "xor"])
    },
    **{
        362 + n: (getattr(np, f"logical_{op}"), np.asarray)
        for n, op in enumerate(["and", "or", "xor"])
    },
}
BIT_COUNT = 342  # which is also followed by a scan


def combine(op: int, scan: int, lanes: Lanes, value: Array, *cluster: Array) -> Array:
    if op == BIT_COUNT:
        ends = (lanes.width, lanes.own[:, None] + 1, lanes.own[:, None])[scan]
        counted: Array = (bits_of(value) & (np.arange(128) < ends)).sum(-1, np.uint32)
        return counted
    how, view = COMBINING[op]
    size = int(cluster[0][0]) if cluster else 0
    return lanes.combine(how, view(value), _SCANS[scan], size).view(value.dtype)


def _all_equal(lanes: Lanes, value: Array) -> Array:
    same = np.atleast_2d(lanes.shuffle("lane", value, lanes.first()) == value).all(0)
    return lanes.combine(np.logical_and, np.asarray(same), "reduce")


def _bit(lanes: Lanes, ballot: Array, index: Array) -> Array:
    found: Array = (bits_of(ballot) & (np.arange(128) == index[:, None])).any(-1)
    return found


def _highest_bit(lanes: Lanes, ballot: Array) -> Array:
    reversed_ = bits_of(ballot)[:, lanes.width - 1 :: -1]
    found: Array = (lanes.width - 1 - reversed_.argmax(-1)).astype(np.uint32)
    return found


def _shuffling(source: str) -> Callable[..., Array]:
    return lambda lanes, value, operand: lanes.shuffle(source, value, operand)


#: The others. Each takes the lanes, and then its operands.
OTHERS: dict[int, Callable[..., Array]] = {
    333: Lanes.elect,
    334: lambda lanes, value: lanes.combine(np.logical_and, value, "reduce"),
    335: lambda lanes, value: lanes.combine(np.logical_or, value, "reduce"),
    336: _all_equal,
    338: lambda lanes, value: lanes.shuffle("lane", value, lanes.first()),
    339: Lanes.ballot,
    340: lambda lanes, ballot: _bit(lanes, ballot, lanes.own),
    341: _bit,
    343: lambda lanes, ballot: bits_of(ballot).argmax(-1).astype(np.uint32),
    344: _highest_bit,
    **{337: _shuffling("lane"), 365: _shuffling("quad")},
    **{345 + n: _shuffling(source) for n, source in enumerate(("lane", "xor", "up", "down"))},
    366: lambda lanes, value, direction: lanes.shuffle("xor", value, direction + 1),
}


class Matrices:
    """The subgroups that take part in one operation on matrices."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self.machine, self.line = lanes, lanes.machine, lanes.site[0]
        active = lanes.seated(lanes.mask.bits, False)
        self.subgroups = np.flatnonzero(active.any(-1))
        if not active[self.subgroups].all():
            cause = "only some lanes of a subgroup reach this operation on a cooperative matrix"
            raise Finding(lanes.site, cause, "give it whole subgroups, in uniform control flow")
        self.leaders = self.subgroups * lanes.width

    def load(
        self, shape: tuple[int, int], dtype: np.dtype[Any], at: Pointer, order: Array, stride: Array
    ) -> Array:
        by_columns = bool(order[0])
        items = self._items(shape[::-1] if by_columns else shape, dtype, at, stride, "reads", None)
        found = at.region.view(dtype)[items]
        return self._shared_out(found.swapaxes(1, 2) if by_columns else found)

    def store(
        self, shape: tuple[int, int], at: Pointer, value: Array, order: Array, stride: Array
    ) -> None:
        whole = self._gathered(value, shape)
        whole = whole.swapaxes(1, 2) if order[0] else whole
        items = self._items(whole.shape[1:], value.dtype, at, stride, "writes", whole)
        at.region.view(value.dtype)[items] = whole

    def multiply_add(self, sizes: tuple[int, int, int], a: Array, b: Array, c: Array) -> Array:
        m, n, k = sizes
        wide: Any = np.float32 if c.dtype.kind == "f" else np.int64
        pairs = (a, (m, k)), (b, (k, n)), (c, (m, n))
        left, right, added = (self._gathered(*pair).astype(wide) for pair in pairs)
        return self._shared_out((left @ right + added).astype(c.dtype))

    def _gathered(self, value: Array, shape: tuple[int, int]) -> Array:
        """Each subgroup's matrix."""
        held = np.broadcast_to(value, (len(value), self.machine.count))
        held = held.reshape(len(value), -1, self.lanes.width)[:, self.subgroups]
        return held.swapaxes(0, 1).reshape(-1, *shape)

    def _shared_out(self, matrices: Array) -> Array:
        held = matrices.reshape(len(matrices), -1, self.lanes.width).swapaxes(0, 1)
        value = np.zeros((len(held), *self.lanes.shape), matrices.dtype)
        value[:, self.subgroups] = held
        return value.reshape(len(held), -1)

    def _items(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        at: Pointer,
        stride: Array,
        kind: Kind,
        value: Array | None,
    ) -> Array:
        """Check and note an access to some lines of memory, and give the place of each number."""
        machine, mask, array = self.machine, self.lanes.mask, at.parent
        if array is None:
            raise Unchecked("it has a cooperative matrix in memory that is no array")
        lines, length = shape[0], shape[1] * dtype.itemsize
        step = stride.astype(np.int64) * array.layout.stride
        last = (at.offset - array.offset + (lines - 1) * step + length - 1) // array.layout.stride
        first = at.reach(machine, mask, self.line, kind)
        array.part(last).reach(machine, mask, self.line, kind)
        first, step = (np.broadcast_to(x, machine.count)[self.leaders] for x in (first, step))
        starts = first[:, None] + step[:, None] * np.arange(lines)
        if shadow := at.region.shadow:
            threads = machine.threads[self.leaders].repeat(lines)
            written = None if value is None else value.reshape(-1, shape[1]).T
            shadow.note(
                Access(kind, self.lanes.site, threads, starts.ravel(), length, written, True)
            )
        found: Array = starts[..., None] // dtype.itemsize + np.arange(shape[1])
        if machine.launch.contained:
            found = found.clip(0, len(at.region.view(dtype)) - 1)
        if machine.launch.traced and kind == "reads":
            at.region.trace(machine, self.lanes.site, found, dtype)
        return found

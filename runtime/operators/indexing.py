"""NumPy's basic indexing, as the attrs of one slice and the shape of one view."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import MAX_ELEMENTS
from shaderloom.runtime.graph.symbols import Symbol, natural

# Bounds that lie past the two ends of any axis.
_AFTER, _BEFORE = MAX_ELEMENTS, -MAX_ELEMENTS - 1


@dataclass
class Selection:
    """What an index picks. Each number may be a symbol."""

    axes: list[int] = field(default_factory=list)  # those that are cut
    starts: list[Any] = field(default_factory=list)
    ends: list[Any] = field(default_factory=list)
    steps: list[Any] = field(default_factory=list)
    kept: list[int | None] = field(default_factory=list)  # the result's axes; None is a new one

    def cut(self, axis: int, start: Any, end: Any, step: Any) -> None:
        self.axes.append(axis)
        self.starts.append(start)
        self.ends.append(end)
        self.steps.append(step)

    def shape(self, before: Any, after: Any) -> list[Any]:
        """The result's, from the shapes on the two sides of the slice."""
        sizes = {axis: after[axis] for axis in self.axes}
        return [1 if axis is None else sizes.get(axis, before[axis]) for axis in self.kept]


def select(shape: Any, index: Any) -> Selection:
    if isinstance(shape, Symbol):
        raise Error("its rank can change between runs: fix that with ops.reshape, or use ops.slice")
    selection, axes = Selection(), iter(range(len(shape)))
    for item in _items(index, len(shape)):
        if item is None:
            selection.kept.append(None)
            continue
        axis = next(axes)
        if isinstance(item, slice):
            selection.kept.append(axis)
            if any(part is not None for part in (item.start, item.stop, item.step)):
                selection.cut(axis, *_bounds(item))
        else:
            position = _position(_whole(item), shape[axis], axis)
            selection.cut(axis, position, position + 1, 1)
    return selection


def _items(index: Any, rank: int) -> list[Any]:
    """One for each axis, and a None for each new one."""
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [place for place, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise Error("an index can have only one `...`")
    count = sum(item is not None and item is not Ellipsis for item in items)
    if count > rank:
        raise Error(f"it has {rank} dimensions, and the index is for {count}")
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * (rank - count)
    return items


def _whole(item: Any) -> Any:
    if isinstance(item, Symbol) and item._kind is not float:
        return item if item._kind else item._scope.apply(_whole, item, kind=int, text=repr(item))
    if isinstance(item, Integral) and not isinstance(item, bool):
        return int(item)
    fix = "use whole numbers, slices, None and `...`"
    if isinstance(item, list | tuple) or hasattr(item, "shape"):
        fix += "; ops.gather picks by indices, and ops.where by a mask"
    raise Error(f"{item!r:.60} cannot be an index: {fix}")


def _position(index: Any, size: Any, axis: int) -> Any:
    """An index from the start of its axis. One that is dynamic is checked at each resize."""
    for item in (index, size):
        if isinstance(item, Symbol):
            symbol = item._scope.apply(_position, index, size, axis, kind=int)
            symbol._natural = True
            return symbol
    if not -size <= index < size:
        raise Error(f"the index {index} is out of range for axis {axis}, whose size is {size}")
    return index % size


def _bounds(item: slice) -> tuple[Any, Any, Any]:
    step = _bound(item.step, 1)
    if not isinstance(step, Symbol) and step == 0:
        raise Error("a slice's step cannot be 0")
    if isinstance(step, Symbol) and not natural(step) and (item.start is None or item.stop is None):
        raise Error(f"the sign of the step `{step}` is not known: give the slice both its bounds")
    first, last = (0, _AFTER) if natural(step) else (_AFTER, _BEFORE)
    return _bound(item.start, first), _bound(item.stop, last), step


def _bound(given: Any, default: int) -> Any:
    number = default if given is None else _whole(given)
    return number if isinstance(number, Symbol) else max(_BEFORE, min(number, _AFTER))

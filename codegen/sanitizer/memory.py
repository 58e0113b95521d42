"""Buffers, textures and workgroup variables, and the checked accesses to them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from shaderloom.runtime.formats import DTYPES, Array, Bytes, Form

from .findings import Finding, Site, Stray, Unchecked
from .machine import TRACER, Machine
from .races import Access, Kind
from .shadow import Shadow
from .threads import Mask
from .values import Index, Value

_PADDING = 16
_MOST_PARTS = 4096  # of an array that is loaded or stored whole
_ACCESS_COST = 12  # in operations
_GUARD = "guard it with `if`, or clamp the index; `select` evaluates both of its sides"
_FOLLOW = "ask the view for the place of each element"
_STOP = "compare the index with the size, or rule such shapes out under `when`"
_FILL = "write it first, or keep it out of the result"


@dataclass(frozen=True, eq=False)
class Layout:
    """How a type lies in memory. A matrix is an array of its columns."""

    size: int
    dtype: np.dtype[Any] | None = None  # of a number or a vector
    element: "Layout | None" = None  # of a vector or an array
    count: int = 1  # 0 for an array that takes the rest of its buffer
    stride: int = 0
    members: tuple[tuple[str, int, "Layout"], ...] = ()  # with the offset of each
    indivisible: bool = False  # a vector, all of which a store to one component may write

    def path(self, offset: int) -> str:
        """The indices and members that lead to a byte."""
        if self.members:
            name, start, member = max((m for m in self.members if m[1] <= offset), key=_start)
            return f".{name}{member.path(offset - start)}"
        if self.element and self.dtype is None:
            return f"[{offset // self.stride}]{self.element.path(offset % self.stride)}"
        return ""


def _start(member: tuple[str, int, Layout]) -> int:
    return member[1]


def number_layout(dtype: np.dtype[Any]) -> Layout:
    return Layout(_stored(dtype).itemsize, dtype)


def vector_layout(component: Layout, count: int, *, indivisible: bool = False) -> Layout:
    size = component.size
    return Layout(count * size, component.dtype, component, count, size, indivisible=indivisible)


def _stored(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.uint32) if dtype.kind == "b" else dtype


def _allocated(form: Form) -> tuple[int, ...]:
    """A texture's extent on a device, where even an empty one has a texel along each side."""
    return tuple(max(side, 1) for side in form.extent or ())


@dataclass(eq=False)
class Tensor:
    """A buffer or a texture. A buffer's padding may be reached, unless it is `strict`."""

    name: str
    form: Form
    data: Bytes
    strict: bool = False
    absent: bool = False  # it stands for an input that was left out
    gaps: Array | None = None  # if it holds a view, a mask of the elements that are not the view's

    @classmethod
    def of(cls, name: str, form: Form, data: Bytes | None, fill: int, **kind: Any) -> "Tensor":
        """A copy of the data. All that it leaves out is full of one byte."""
        nbytes = (
            prod(_allocated(form)) * DTYPES[form.dtype].texel.nbytes if form.extent else form.nbytes
        )
        whole = np.full(max(nbytes + -nbytes % _PADDING, _PADDING), fill, np.uint8)
        if data is not None:
            whole[: form.nbytes] = data[: form.nbytes]
        return cls(name, form, whole, **kind)

    def describe(self, offset: int) -> str:
        if extent := _allocated(self.form):
            at = np.unravel_index(offset // DTYPES[self.form.dtype].texel.nbytes, extent[::-1])
            return f"texel {tuple(map(int, at[::-1]))} of `{self.name}`"
        return f"element {offset // DTYPES[self.form.dtype].nbytes} of `{self.name}`"


@dataclass(eq=False, slots=True)
class Region:
    """The bytes that a variable names."""

    name: str
    data: Bytes
    shadow: Shadow | None
    tensor: Tensor | None = None
    base: Array | None = None  # where each thread's workgroup has its own copy
    describe: Callable[[int], str] | None = None  # names the place at an offset, if no tensor does
    _views: dict[np.dtype[Any], Array] = field(default_factory=dict)

    def view(self, dtype: np.dtype[Any]) -> Array:
        if dtype not in self._views:
            self._views[dtype] = self.data.view(dtype)
        return self._views[dtype]

    def trace(self, machine: Machine, site: Site, items: Array, dtype: np.dtype[Any]) -> None:
        """Note if any of some numbers that are read is still the poison."""
        describe = self.tensor.describe if self.tensor else self.describe
        if machine.run.unwritten or not describe:
            return
        items = items.ravel()
        held = self.view(dtype)[items].view(np.uint8).reshape(len(items), -1)
        if (poisoned := (held == TRACER).all(1)).any():
            offset, tensor = int(items[poisoned.argmax()]) * dtype.itemsize, self.tensor
            cause, fix = "nothing has written", _FILL
            if tensor and tensor.gaps is not None:
                cause, fix = "is not part of its view", _FOLLOW
            elif (
                tensor
                and not (tensor.form.extent or tensor.absent)
                and offset >= tensor.form.nbytes
            ):
                cause, fix = "is past its end", _STOP
            machine.run.unwritten = Finding(
                site, f"this reads {describe(offset)}, which {cause}", fix
            )


_ORIGIN = np.zeros(1, np.int64)


def buffer(machine: Machine, binding: int, layout: Layout) -> "Pointer":
    tensor = machine.launch.tensors[binding]
    return Pointer(
        Region(tensor.name, tensor.data, machine.storage.get(id(tensor)), tensor), layout
    )


def workgroup_variable(machine: Machine, name: str, layout: Layout, *, zeroed: bool) -> "Pointer":
    size, launch = layout.size + -layout.size % _PADDING, machine.launch
    fill = launch.poison if launch.leftover is None else launch.leftover
    data = np.full(machine.groups * size, 0 if zeroed else fill, np.uint8)
    if fill and not zeroed and not launch.traced:
        # Every other workgroup gets the other sign, as `min` or `max` would hide either one.
        data.reshape(-1, size)[1::2] ^= 0x80

    def describe(offset: int) -> str:
        return f"`{name}{layout.path(offset % size)}`"

    base = np.arange(machine.count) // machine.grid.size * size if machine.groups > 1 else None
    return Pointer(Region(name, data, machine.shadow(describe), None, base, describe), layout)


def params(machine: Machine, layout: Layout) -> Value:
    """The whole of the uniform block."""
    size = layout.size + -layout.size % _PADDING
    data = np.frombuffer(machine.launch.params.ljust(size, b"\0")[:size], np.uint8)
    return Pointer(Region("params", data, None), layout).load(machine, machine.everyone, 0)


@dataclass(slots=True)
class Pointer:
    """It may point anywhere. Only an access through it is checked."""

    region: Region
    layout: Layout
    offset: Array = field(default_factory=lambda: _ORIGIN)
    indices: tuple[tuple[Array, int], ...] = ()  # each with the length of its array
    parent: "Pointer | None" = None  # the vector or array that it is an item of

    def part(self, index: Index) -> "Pointer":
        layout = self.layout
        if layout.members:
            _, start, member = layout.members[index if isinstance(index, int) else int(index[0])]
            return Pointer(self.region, member, self.offset + start, self.indices)
        assert layout.element
        wide = np.array([index]) if isinstance(index, int) else index.astype(np.int64)
        indices = (*self.indices, (wide, layout.count)) if layout.count else self.indices
        offset = wide * layout.stride
        if self.offset is not _ORIGIN:
            offset = offset + self.offset
        return Pointer(self.region, layout.element, offset, indices, self)

    def length(self) -> Array:
        """Of a runtime-sized array. A last number or vector counts even if it is partly padding."""
        assert self.region.tensor and self.layout.element
        room, stride = self.region.tensor.form.nbytes - int(self.offset[0]), self.layout.stride
        count = room // stride if self.layout.element.dtype is None else -(-room // stride)
        return np.array([max(count, 0)], np.uint32)

    def load(self, machine: Machine, mask: Mask, line: int, kind: Kind = "reads") -> Value:
        layout = self.layout
        if layout.dtype is None:
            return [part.load(machine, mask, line, kind) for part in self._parts()]
        offset = self.reach(machine, mask, line, kind)
        self.note(machine, mask, line, kind, offset)
        stored = _stored(layout.dtype)
        found = self.region.view(stored).take(self._items(offset), mode="clip")
        return found if stored is layout.dtype else found != 0

    def store(self, machine: Machine, mask: Mask, line: int, value: Value) -> None:
        layout = self.layout
        if layout.dtype is None:
            for part, item in zip(self._parts(), value, strict=True):
                part.store(machine, mask, line, item)
            return
        offset = self.reach(machine, mask, line, "writes")
        value = mask.active(value).astype(_stored(layout.dtype), copy=False)
        if self.parent and self.parent.layout.indivisible:
            self.parent.note(machine, mask, line, "writes", self.parent._absolute())
        else:
            self.note(machine, mask, line, "writes", offset, value)
        self.region.view(value.dtype)[self._items(mask.active(offset))] = value

    def reach(self, machine: Machine, mask: Mask, line: int, kind: Kind) -> Array:
        """Each thread's offset in the region's data, provided that none is out of bounds."""
        machine.spend(_ACCESS_COST)
        if machine.launch.contained:
            last = max(len(self.region.data) - self.layout.size, 0)
            clamped: Array = np.minimum(self._absolute().view(np.uint64), last).view(np.int64)
            return clamped
        for index, count in self.indices:
            if (at := _outside(index, count, mask)) is not None:
                what = f"`{self.region.name}` at index {index[at % len(index)]}"
                raise stray(machine, line, at, f"{kind} {what}, where there are {count} items")
        if tensor := self.region.tensor:
            nbytes = tensor.form.nbytes
            starts = len(tensor.data) - self.layout.size + 1
            at = _outside(self.offset, min(starts, nbytes) if tensor.strict else starts, mask)
            if at is not None:
                offset, width = int(self.offset[at % len(self.offset)]), tensor.form.dtype
                count = nbytes // DTYPES[width].nbytes
                ending = "was left out" if tensor.absent else f"has {count}"
                what = f"{kind} {tensor.describe(offset)}, which {ending}"
                raise stray(machine, line, at, what)
            if tensor.gaps is not None and kind == "writes":
                self._spare_gaps(machine, mask, line, tensor, tensor.gaps)
        return self._absolute()

    def _spare_gaps(
        self, machine: Machine, mask: Mask, line: int, tensor: Tensor, gaps: Array
    ) -> None:
        """What lies between a view's elements belongs to other tensors."""
        width = DTYPES[tensor.form.dtype].nbytes
        items = mask.active(self.offset)[:, None] // width + np.arange(
            -(-self.layout.size // width)
        )
        if (outside := gaps[items]).any():
            thread = machine.grid.name(int(machine.threads[mask.indices[outside.any(1).argmax()]]))
            what = tensor.describe(int(items.flat[outside.argmax()]) * width)
            cause = f"out of bounds: {thread} writes {what}, which is not part of its view"
            raise Stray(machine.site(line), cause, _FOLLOW)

    def note(
        self,
        machine: Machine,
        mask: Mask,
        line: int,
        kind: Kind,
        offset: Array,
        value: Array | None = None,
    ) -> None:
        for watch in machine.watches:
            watch.atomics |= kind not in ("reads", "writes")
        if machine.launch.traced and kind != "writes" and self.layout.dtype is not None:
            items = self._items(mask.active(offset))
            self.region.trace(machine, machine.site(line), items, _stored(self.layout.dtype))
        if shadow := self.region.shadow:
            machine.spend(_ACCESS_COST)
            threads, offsets = mask.active(machine.threads), mask.active(offset)
            shadow.note(Access(kind, machine.site(line), threads, offsets, self.layout.size, value))

    def _absolute(self) -> Array:
        return self.offset if self.region.base is None else self.offset + self.region.base

    def _items(self, offset: Array) -> Array:
        """Where a number, or each component of a vector, is among the region's numbers."""
        layout = self.layout
        first = offset >> (layout.stride or layout.size).bit_length() - 1
        return first + np.arange(layout.count)[:, None] if layout.element else first

    def _parts(self) -> list["Pointer"]:
        count = len(self.layout.members) or self.layout.count
        if not 0 < count <= _MOST_PARTS:
            raise Unchecked(f"it copies an array of over {_MOST_PARTS} items")
        return [self.part(index) for index in range(count)]


def _outside(values: Array, limit: int, mask: Mask) -> int | None:
    """The first active thread whose value is not from 0 up to the limit."""
    unsigned = values.view(np.uint64)
    if limit > 0 and unsigned.max() < limit:
        return None
    outside = (unsigned >= max(limit, 0)) & mask.bits
    return int(outside.argmax()) if outside.any() else None


def stray(machine: Machine, line: int, at: int, what: str) -> Finding:
    thread = machine.grid.name(int(machine.threads[at]))
    return Stray(machine.site(line), f"out of bounds: {thread} {what}", _GUARD)


class Texture:
    """A texture, whose texels a shader sees as vectors of `dtype`."""

    def __init__(self, machine: Machine, binding: int, dtype: np.dtype[Any]) -> None:
        tensor: Tensor = machine.launch.tensors[binding]
        assert tensor.form.extent and tensor.form.texture
        texel = DTYPES[tensor.form.dtype].texel
        channel = np.dtype(f"{'i' if texel.kind == 'sint' else texel.kind[0]}{texel.bits // 8}")
        shadow = machine.storage.get(id(tensor))
        region = Region(tensor.name, tensor.data, shadow, describe=tensor.describe)
        self._first = Pointer(region, vector_layout(number_layout(channel), 4))
        self._dtype, self._extent = dtype, tensor.form.extent[: tensor.form.texture.dimensions]

    def size(self) -> Array:
        return np.array(self._extent, np.uint32)[:, None]

    def load(self, machine: Machine, mask: Mask, line: int, at: Array, level: Array) -> Array:
        thread = _outside(level.astype(np.int64), 1, mask)
        if thread is not None and not machine.launch.contained:
            what = f"reads `{self._first.region.name}` at a level other than 0"
            raise stray(machine, line, thread, what)
        texel: Array = self._texel(machine, mask, line, "reads", at).load(machine, mask, line)
        return texel.astype(self._dtype, copy=False)

    def store(self, machine: Machine, mask: Mask, line: int, at: Array, value: Array) -> None:
        self._texel(machine, mask, line, "writes", at).store(machine, mask, line, value)

    def _texel(self, machine: Machine, mask: Mask, line: int, kind: Kind, at: Array) -> Pointer:
        at, first = at.astype(np.int64), self._first
        offset, stride = _ORIGIN, first.layout.size
        for coordinate, side in zip(at, self._extent, strict=False):
            side = max(side, 1)
            thread = _outside(coordinate, side, mask)
            if thread is not None and not machine.launch.contained:
                place = tuple(at[:, thread % at.shape[1]].tolist())
                what = f"texel {place} of `{first.region.name}`, whose extent is"
                raise stray(machine, line, thread, f"{kind} {what} {self._extent}")
            offset, stride = offset + coordinate * stride, stride * side
        return Pointer(first.region, first.layout, offset)

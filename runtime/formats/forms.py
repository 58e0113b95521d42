"""A tensor's shape, dtype and layout together, and the limits on them."""

import operator
from collections.abc import Collection
from math import prod
from typing import Any, NamedTuple

from shaderloom.runtime.errors import Error

from .dtypes import DTYPES
from .layouts import LAYOUTS, TEXTURES, Extent, Shape, nchw

MAX_RANK = 6
MAX_ELEMENTS = 2**31 - 1
#: In workgroup memory, an array whose length is zero or less counts as this many bytes.
EMPTY_ARRAY = 1 << 40


class TextureType(NamedTuple):
    """What two textures have in common if one can stand in for the other, but for their size."""

    dtype: str
    dimensions: int


class Form(NamedTuple):
    """All that the dispatcher knows of a tensor."""

    shape: Shape
    dtype: str
    layout: str

    @property
    def extent(self) -> Extent | None:
        """The texels that it covers, or None for a buffer."""
        return LAYOUTS[self.layout].extent(self.shape) if self.layout in TEXTURES else None

    @property
    def texture(self) -> TextureType | None:
        if self.layout in TEXTURES:
            return TextureType(self.dtype, LAYOUTS[self.layout].dimensions)
        return None

    @property
    def nbytes(self) -> int:
        if self.layout in TEXTURES:
            return prod(LAYOUTS[self.layout].extent(self.shape)) * DTYPES[self.dtype].texel.nbytes
        return prod(self.shape) * DTYPES[self.dtype].nbytes


def check_shape(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise Error(f"the shape {shape} is past the limit of {MAX_RANK} dimensions")
    for size in shape:
        if size < 0:
            raise Error(f"the shape {shape} has a negative dimension")
    if (prod(shape) or max(shape)) > MAX_ELEMENTS:
        raise Error(f"the shape {shape} is past the limit of {MAX_ELEMENTS} elements: split it")


def check_choice(what: str, given: object, known: Collection[str]) -> None:
    if not isinstance(given, str) or given not in known:
        raise Error(f"{given!r} is not a {what}: use one of {', '.join(known)}")


def as_shape(given: Any) -> Shape:
    try:
        shape = tuple(map(operator.index, given))
    except TypeError:
        raise Error(f"{given!r} is not a shape: give a tuple of whole numbers") from None
    check_shape(shape)
    return shape


def too_large(shape: Shape, layout: str, device: object) -> bool:
    """Whether this is a texture layout, and a side would pass the limit of a `DeviceInfo`."""
    record = LAYOUTS[layout]
    return record.texture and max(record.extent(shape)) > getattr(device, record.limit)


def settle(shape: Shape, dtype: str, layout: str, device: object) -> Form:
    """The form of a tensor that asks for `layout`, which its rank or size may rule out."""
    record = LAYOUTS[layout]
    if len(shape) < record.min_rank:
        layout = "row_major"
    elif record.fallback and too_large(shape, layout, device):
        layout = record.fallback
    return Form(shape, dtype, layout)


def plain(form: Form) -> Form:
    """A buffer whose rank is too low for its layout is row_major."""
    record = LAYOUTS[form.layout]
    if len(form.shape) < record.min_rank and not record.texture:
        return form._replace(layout="row_major")
    return form


def same_bytes(shape: Shape, a: str, b: str) -> bool:
    """Whether two layouts put this shape's elements in the same places."""
    if a == b:
        return True
    if a in TEXTURES or b in TEXTURES:
        return False
    sizes = nchw(shape)
    first = [axis for axis in LAYOUTS[a].order if sizes[axis] != 1]
    return first == [axis for axis in LAYOUTS[b].order if sizes[axis] != 1]
